"""`Fold`: a plain function from a key's row and its next event to its next row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from inorder.schemas import names
from inorder.schemas.code import digest
from inorder.schemas.columns import Column, Kind, columns_of, find
from inorder.schemas.errors import DeclarationError, InvalidEventError
from inorder.schemas.rows import MAX_KEY_BYTES
from inorder.schemas.source import Source
from inorder.schemas.tables.base import Declaration, Description, Fields, Inheritance, Inputs
from inorder.schemas.tables.filters import Where
from inorder.schemas.tables.keyed import KeyedInput, KeyedTable, Refuse, Row, Step

if TYPE_CHECKING:
    import polars as pl

    from inorder.schemas.instances import Rows
    from inorder.schemas.stream import Stream

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BESIDE_KEY_BYTES = 600


@dataclass(frozen=True)
class Timeout:
    """What a fold's step gets once the row's `due` field has passed."""

    event_time: datetime


@dataclass(frozen=True, eq=False)
class Fold(Declaration):
    """One row a key: what `step(row, event)` makes of the key's events, in order.

    `row` is None before the first, and `step` returns None for no row. It must depend on its
    arguments alone, since a repair calls it again. If it raises, the event is an anomaly.
    """

    step: Callable[[Any, Any], Any]
    _: KW_ONLY
    row: type[BaseModel]
    inputs: Mapping["Stream[Any]", Fields] = field(default_factory=dict)
    """For a module's `Table`: its streams, each with its key. The first names the key's columns."""
    key: Fields | None = None
    where: Where = field(default_factory=dict)
    due: str | None = None
    """A field of `row` with the time at which `step` gets a `Timeout`."""
    feed: bool = False
    version: int | str | None = None
    """If given, it alone says whether the step's code has changed."""

    def build(self, name: str, inputs: Inputs) -> "FoldTable":
        if not callable(self.step):
            raise DeclarationError("its first argument is a function, step(row, event).")
        if not (
            isinstance(self.row, type) and issubclass(self.row, BaseModel) and self.row.model_fields
        ):
            raise DeclarationError("row is a pydantic model with at least one field.")
        if not isinstance(self.inputs, Mapping) or not all(
            isinstance(s, Source) for s in self.inputs
        ):
            raise DeclarationError('inputs maps streams to their keys, as in {orders: "order_id"}.')
        if self.inputs and self.key:
            raise DeclarationError("inputs gives each stream's key; leave out key=.")
        keys = {inputs.find(stream.history, "inputs"): key for stream, key in self.inputs.items()}
        keys = keys or {inputs.own("give it inputs={stream: key}"): self.key or ()}
        sources = [KeyedInput.of(h.stream, key, self.where) for h, key in keys.items() if h.stream]
        for other in sources[1:]:
            if [c.kind for c in other.key] != [c.kind for c in sources[0].key]:
                raise DeclarationError(
                    f"the keys of {sources[0].stream.name} and {other.stream.name} differ in type; "
                    "declare their fields alike."
                )
        columns = columns_of(self.row)
        for column in columns:
            names.check_field(column)
        if self.due is not None:
            find(columns, self.due, "due", {Kind.TIME})
        return FoldTable(
            name=name,
            inputs=tuple(keys),
            sources=tuple(sources),
            row=tuple(columns.values()),
            feed=self.feed,
            declared=self,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldTable(KeyedTable):
    declared: Fold

    has_anomalies = True

    def reads(self, source: KeyedInput) -> Sequence[Column]:
        return list(source.stream.columns.values())

    def stepper(self, events: Sequence["pl.DataFrame"], inputs: Sequence[int]) -> Step:
        from inorder.schemas import instances

        each = []
        for number, (source, frame) in enumerate(zip(self.sources, events, strict=True)):
            own = frame.filter([n == number for n in inputs]) if events[1:] else frame
            each.append(iter(instances.events(source.stream, own)))
        built = [next(each[number]) for number in inputs]
        return lambda row, index: self._step(row, built[index])

    @property
    def has_timeouts(self) -> bool:
        return self.declared.due is not None

    def next_due(self, old: Row | None, new: Row | None, time: int, due: int | None) -> int | None:
        """A time that a step leaves as it was is due once only."""
        wanted: int | None = new and new[self._due_at]  # type: ignore[assignment]
        if wanted is not None and old and old[self._due_at] == wanted:
            return due
        if wanted is not None and wanted <= time:
            raise Refuse(f"{self.declared.due} is not after the event that set it")
        return wanted

    def time_out(self, row: Row, time: int) -> Row | None:
        return self._step(row, Timeout(_EPOCH + timedelta(microseconds=time)))

    def rules(self) -> Description:
        declared = self.declared
        models = (model for source in self.sources for model in source.stream.models)
        code = (
            declared.version
            if declared.version is not None
            else digest((declared.step, declared.row, *models))
        )
        return {"machine": {"due": declared.due}, "code": code}

    def inherit(self, old: Description) -> Inheritance:
        found = super().inherit(old)
        if old.get("machine") == self.description["machine"]:
            return found
        return replace(found, sources={**found.sources, "_due": None})

    def _step(self, row: Row | None, event: object) -> Row | None:
        """The step works on an instance of its own, and its result is as it would be stored."""
        try:
            new = self.declared.step(row and self._rows.restored(row), event)
        except Refuse:
            raise
        except Exception as error:  # a step's bug must not stall the partition
            raise Refuse(f"the step raised {error!r}") from None
        try:
            stored = None if new is None else self._rows.stored(new)
        except InvalidEventError as error:
            raise Refuse(f"the row cannot be stored: {error}") from None
        for index, limit in self._indexed if stored else ():
            if sum(len(str(stored and stored[at]).encode()) for at in index.values()) > limit:
                names = ", ".join(index)
                raise Refuse(f"{names} is too long for an index; {limit:,} bytes is the limit")
        return stored

    @cached_property
    def _indexed(self) -> list[tuple[dict[str, int], int]]:
        """For each index, the places in a row of its columns of any size, and their limit."""
        long = {c.name: at for at, c in enumerate(self.row) if c.kind in (Kind.TEXT, Kind.DECIMAL)}
        return [
            (places, _BESIDE_KEY_BYTES if {*index} & {*self.key} else MAX_KEY_BYTES)
            for index in (*self.indexes, *self.read_by)
            if (places := {name: long[name] for name in index if name in long})
        ]

    @cached_property
    def _rows(self) -> "Rows[Any]":
        from inorder.schemas.instances import Rows

        return Rows(self.declared.row)

    @cached_property
    def _due_at(self) -> int:
        return [column.name for column in self.row].index(self.declared.due or "")
