"""`State`: the status that each key's events, in order, lead to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from inorder.schemas.code import digest
from inorder.schemas.columns import Column, Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.tables.base import Declaration, Description, Fields, Inheritance, Inputs
from inorder.schemas.tables.filters import COMPARABLE, Filter, Where, constant
from inorder.schemas.tables.guards import Guards, If
from inorder.schemas.tables.keyed import (
    KeyedInput,
    KeyedTable,
    Refuse,
    Row,
    Step,
    copied,
    plain_rows,
)
from inorder.schemas.windows import MAX_SIZE, micros

if TYPE_CHECKING:
    import polars as pl

Transitions = Mapping[str, Mapping[Any, str | If]]


@dataclass(frozen=True)
class After:
    """A timeout: to the status `then` once a key has had its status for `delay`."""

    delay: timedelta
    then: str


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Declaration):
    """One row a key: the status that its events, in order, lead to.

    `transitions` maps a status and a value of the field `on` to the next status. An event with no
    transition changes nothing and is listed in `anomalies` until a late event makes it legal.
    """

    on: str
    initial: str
    transitions: Transitions
    keep: Fields = ()
    """Fields that hold their last accepted value that was not null."""
    key: Fields | None = None
    """The stream's key, unless given."""
    where: Where = field(default_factory=dict)
    timeouts: Mapping[str, After] = field(default_factory=dict)
    """By status. The time counts from the event that entered it."""
    unmatched: Literal["anomaly", "ignore"] = "anomaly"
    expects: Any = None
    """A value of `on` that every key should get sooner or later; `audit` lists those without."""
    feed: bool = False
    """Whether each change of status is recorded in `changes`."""
    version: int | str | None = None
    """If given, it alone says whether the guards' code has changed."""

    def build(self, name: str, inputs: Inputs) -> "StateTable":
        history = inputs.own("declare it in that stream's tables, or use a Fold")
        assert history.stream
        source = KeyedInput.of(history.stream, self.key, self.where)
        on = find(history.stream.columns, self.on, "on", COMPARABLE)
        if self.unmatched not in ("anomaly", "ignore"):
            raise DeclarationError("unmatched is 'anomaly' or 'ignore'.")
        status = Column("status", Kind.TEXT, choices=self._states())
        return StateTable(
            name=name,
            inputs=(history,),
            sources=(source,),
            row=(status, *copied(source, self.keep)),
            feed=self.feed,
            declared=self,
            on=on,
            transitions={
                state: {constant(on, event, "transitions"): move for event, move in row.items()}
                for state, row in self.transitions.items()
            },
            expected=None if self.expects is None else constant(on, self.expects, "expects"),
        )

    def _states(self) -> tuple[str, ...]:
        """The statuses that can be reached, which must be all that are named."""
        if not isinstance(self.transitions, Mapping) or not all(
            isinstance(row, Mapping) for row in self.transitions.values()
        ):
            raise DeclarationError('transitions is written as {"new": {"placed": "open"}}.')
        if not isinstance(self.timeouts, Mapping) or not all(
            map(_is_timeout, self.timeouts.values())
        ):
            raise DeclarationError(
                'timeouts is written as {"held": After(timedelta(minutes=15), "expired")}, '
                "with a delay above zero and of at most ten years."
            )
        if not self.transitions.get(self.initial):
            raise DeclarationError(
                f"no transition leaves the initial state {self.initial!r}"
                + suggest(self.initial, self.transitions)
            )
        reached, waiting = set(), [self.initial]
        while waiting:
            reached.add(state := waiting.pop())
            moves = [*self.transitions.get(state, {}).values()]
            moves += [self.timeouts[state].then] if state in self.timeouts else []
            waiting += {target for move in moves for target in _targets(move)} - reached
        for state in sorted({*self.transitions, *self.timeouts} - reached):
            raise DeclarationError(f"no transition reaches {state!r}; add one or remove the state.")
        return tuple(sorted(reached))


@dataclass(frozen=True, eq=False, kw_only=True)
class StateTable(KeyedTable):
    declared: State
    on: Column
    transitions: Transitions
    """With each event named by its stored value."""
    expected: Any

    has_status = has_anomalies = True

    @cached_property
    def _guards(self) -> list[Callable[..., object]]:
        moves = (move for row in self.transitions.values() for move in row.values())
        return [step.guard for move in moves if isinstance(move, If) for step in move.chain()]

    @cached_property
    def newest_wins(self) -> bool:
        """So it is where every event is legal and leads to one status, whatever came before."""
        first = self.transitions[self.declared.initial]
        return (
            not (self._guards or self.has_timeouts or self.on.optional)
            and not any(column.optional for column in self.row)
            and first.keys() == set(self.on.choices or ())
            and all(self.transitions.get(state) == first for state in self.row[0].choices or ())
        )

    def newest_rows(self, events: "pl.DataFrame") -> "pl.DataFrame":
        moves = self.transitions[self.declared.initial]
        return events.with_columns(status=events[self.on.name].replace_strict(moves, default=None))

    def reads(self, source: KeyedInput) -> Sequence[Column]:
        return [self.on, *self.row[1:], *(source.stream.columns.values() if self._guards else ())]

    def stepper(self, events: Sequence["pl.DataFrame"], inputs: Sequence[int]) -> Step:
        kinds, copies = events[0][self.on.name].to_list(), plain_rows(events[0], self.row[1:])
        moves = {state: self.transitions.get(state, {}) for state in self.row[0].choices or ()}
        first, ignores = moves[self.declared.initial], self.declared.unmatched == "ignore"
        guards, none = Guards(self, events[0]), dict[Any, str | If]()

        def step(row: Row | None, index: int) -> Row | None:
            move = (moves.get(row[0], none) if row else first).get(kinds[index])
            status = guards.decide(move, row, index) if isinstance(move, If) else move
            if status is None:
                if ignores:
                    return row
                raise Refuse("no transition" if move is None else "the guard is false")
            new = (status, *copies[index])
            if row and None in new:
                return tuple(
                    [was if now is None else now for was, now in zip(row, new, strict=True)]
                )
            return new

        return step

    @property
    def has_timeouts(self) -> bool:
        return bool(self.declared.timeouts)

    def next_due(self, old: Row | None, new: Row | None, time: int, due: int | None) -> int | None:
        if new is old or (old and new and old[0] == new[0] and due is not None):
            return due
        timeout = self.declared.timeouts.get(new[0]) if new else None
        return time + micros(timeout.delay) if timeout else None

    def time_out(self, row: Row, time: int) -> Row | None:
        changed = {"status": self.declared.timeouts[row[0]].then, "event_time": time}
        return tuple(changed.get(c.name, value) for c, value in zip(self.row, row, strict=True))

    @property
    def label(self) -> str | None:
        return self.on.name

    def status_of(self, row: Row | None) -> str | None:
        return str(row[0]) if row else self.declared.initial

    @property
    def expects(self) -> Filter:
        return {} if self.expected is None else {self.on.name: (self.expected,)}

    def rules(self) -> Description:
        declared = self.declared
        machine: Description = {
            "on": self.on.name,
            "initial": declared.initial,
            "transitions": {
                state: {str(event): _described(move) for event, move in row.items()}
                for state, row in self.transitions.items()
            },
        }
        if timeouts := declared.timeouts.items():
            machine["timeouts"] = {state: [micros(t.delay), t.then] for state, t in timeouts}
        moves = {
            f"{state} {event}": [digest(step.guard) for step in move.chain()]
            for state, row in self.transitions.items()
            for event, move in row.items()
            if isinstance(move, If) and declared.version is None
        }
        code = moves if declared.version is None else declared.version
        return {"machine": machine, "code": code, "unmatched": declared.unmatched}

    def inherit(self, old: Description) -> Inheritance:
        """A row that pruning left is not due under a timeout that has changed."""
        found = super().inherit(old)
        if (old.get("machine") or {}).get("timeouts") == self.description["machine"].get(
            "timeouts"
        ):
            return found
        return replace(found, sources={**found.sources, "_due": None})


def _is_timeout(timeout: object) -> bool:
    return (
        isinstance(timeout, After)
        and isinstance(timeout.delay, timedelta)
        and timedelta(0) < timeout.delay <= MAX_SIZE
        and isinstance(timeout.then, str)
    )


def _targets(move: object) -> Iterator[str]:
    if isinstance(move, If) and callable(move.guard) and isinstance(move.then, str):
        yield from _targets(move.then)
        if move.otherwise is not None:
            yield from _targets(move.otherwise)
    elif isinstance(move, str) and move.isprintable():
        yield move
    else:
        raise DeclarationError(
            f"a transition leads to {move!r}; give a state's name, or If(guard, then)."
        )


def _described(move: str | If | None) -> Any:
    if not isinstance(move, If):
        return move
    return {"if": True, "then": move.then, "otherwise": _described(move.otherwise)}
