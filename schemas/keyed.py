"""`State` and `Latest` tables, checked against their stream."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from inorder.schemas.columns import KEY_KINDS, Column, Columns, Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.filters import COMPARABLE, Filter, build_filter, constant
from inorder.schemas.tables import If, Latest, State, field_names

Transitions = Mapping[str, Mapping[Any, str | If]]


@dataclass(frozen=True)
class Machine:
    """A state machine whose events are named by their stored values."""

    on: Column
    initial: str
    transitions: Transitions = field(hash=False)
    expects: Any

    @cached_property
    def states(self) -> tuple[str, ...]:
        moves = (move for row in self.transitions.values() for move in row.values())
        return tuple(sorted({self.initial, *(state for m in moves for state in _targets(m))}))

    @cached_property
    def is_guarded(self) -> bool:
        return any(isinstance(m, If) for row in self.transitions.values() for m in row.values())

    @cached_property
    def is_forgetful(self) -> bool:
        """Whether every event is legal and leads to the same status, whatever came before."""
        first = self.transitions[self.initial]
        return (
            not self.is_guarded
            and not self.on.optional
            and first.keys() == set(self.on.choices or ())
            and all(self.transitions.get(state) == first for state in self.states)
        )


@dataclass(frozen=True, eq=False)
class KeyedTable:
    """A table with one row a key. Without a `machine` it is a `Latest`."""

    name: str
    key: Column
    order: tuple[Column, ...]
    """The columns by which events sort."""
    kept: tuple[Column, ...]
    where: Filter
    machine: Machine | None
    feed: bool

    @cached_property
    def columns(self) -> Columns:
        status = [Column("status", Kind.TEXT, choices=self.machine.states)] if self.machine else []
        return {column.name: column for column in (self.key, *status, *self.kept, *self.order)}

    @property
    def newest_wins(self) -> bool:
        """Whether a key's last event alone decides its row."""
        return self.machine is None or self.machine.is_forgetful


def build_keyed(
    name: str, table: State | Latest, columns: Columns, key: str | None, order: tuple[Column, ...]
) -> KeyedTable:
    key = table.key or key
    if key is None:
        raise DeclarationError("it needs a key; give key= to the table, or one to the stream.")
    if key == "event_id":
        raise DeclarationError("each event would be a key of its own; use a field that they share.")
    kept = tuple(find(columns, kept, "keep") for kept in field_names(table.keep))
    own = {"updated_at", "status"} if isinstance(table, State) else {"updated_at"}
    for clash in own & {key, *(column.name for column in kept + order)}:
        raise DeclarationError(
            f"the field {clash!r} clashes with the table's own column of that name; "
            "leave it out, or rename it and give it the old name as its alias."
        )
    return KeyedTable(
        name,
        replace(find(columns, key, "key", KEY_KINDS), optional=False),
        order,
        kept,
        build_filter(columns, table.where),
        _build_machine(table, columns) if isinstance(table, State) else None,
        feed=isinstance(table, State) and table.feed,
    )


def _build_machine(table: State, columns: Columns) -> Machine:
    on = find(columns, table.on, "on", COMPARABLE)
    if not table.transitions.get(table.initial):
        raise DeclarationError(
            f"no transition leaves the initial state {table.initial!r}"
            + suggest(table.initial, table.transitions)
        )
    reached, waiting = set(), [table.initial]
    while waiting:
        reached.add(state := waiting.pop())
        moves = table.transitions.get(state, {}).values()
        waiting += {target for move in moves for target in _targets(move)} - reached
    for state in sorted(table.transitions.keys() - reached):
        raise DeclarationError(f"no transition reaches {state!r}; add one or remove the state.")
    transitions = {
        state: {constant(on, event, "transitions"): move for event, move in row.items()}
        for state, row in table.transitions.items()
    }
    expects = None if table.expects is None else constant(on, table.expects, "expects")
    return Machine(on, table.initial, transitions, expects)


def _targets(move: object) -> Iterator[str]:
    if isinstance(move, If) and callable(move.guard):
        yield from _targets(move.then)
        if move.otherwise is not None:
            yield from _targets(move.otherwise)
    elif isinstance(move, str) and move.isprintable():
        yield move
    else:
        raise DeclarationError(
            f"a transition leads to {move!r}; give a state's name, or If(guard, then)."
        )
