"""`Fold`: a plain function from a key's row and its next event to its next row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from inorder.schemas import names
from inorder.schemas.code import digest
from inorder.schemas.columns import Column, Kind, columns_of, find
from inorder.schemas.errors import DeclarationError, InvalidEventError
from inorder.schemas.source import Source
from inorder.schemas.tables.base import Declaration, Description, Fields, Inheritance, Inputs
from inorder.schemas.tables.filters import Where
from inorder.schemas.tables.keyed import KeyedInput, KeyedTable, Refuse, Row, Step

if TYPE_CHECKING:
    import polars as pl

    from inorder.schemas.instances import Rows
    from inorder.schemas.stream import Stream

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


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

        built: list[Any] = [None] * len(inputs)
        for number, (source, frame) in enumerate(zip(self.sources, events, strict=True)):
            own = [index for index, each in enumerate(inputs) if each == number]
            some = frame if len(own) == len(inputs) else frame[own]
            for index, event in zip(own, instances.events(source.stream, some), strict=True):
                built[index] = event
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
        return self._step(row, Timeout(_EPOCH + time * _MICROSECOND))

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
            new = self.declared.step(row and self._rows.restored(self._spelled(row)), event)
        except Refuse:
            raise
        except Exception as error:  # a step's bug must not stall the partition
            raise Refuse(f"the step raised {error!r}") from None
        try:
            return None if new is None else self._plain(self._rows.stored(new))
        except InvalidEventError as error:
            raise Refuse(f"the row cannot be stored: {error}") from None

    def _spelled(self, row: Row) -> Row:
        return _converted(row, self._times, _spell)

    def _plain(self, stored: Row) -> Row:
        return _converted(stored, self._times, _count)

    @cached_property
    def _rows(self) -> "Rows[Any]":
        from inorder.schemas.instances import Rows

        return Rows(self.declared.row)

    @cached_property
    def _times(self) -> dict[int, Kind]:
        return {at: c.kind for at, c in enumerate(self.row) if c.kind in (Kind.TIME, Kind.DATE)}

    @cached_property
    def _due_at(self) -> int:
        return [column.name for column in self.row].index(self.declared.due or "")


def _converted(row: Row, places: Mapping[int, Kind], convert: Callable[[Any, Kind], Any]) -> Row:
    if not places:
        return row
    values = list(row)
    for at, kind in places.items():
        if values[at] is not None:
            values[at] = convert(values[at], kind)
    return tuple(values)


def _spell(number: int, kind: Kind) -> str:
    if kind is Kind.DATE:
        return (_EPOCH.date() + timedelta(days=number)).isoformat()
    return (_EPOCH + number * _MICROSECOND).isoformat()


def _count(text: str, kind: Kind) -> int:
    if kind is Kind.DATE:
        return (date.fromisoformat(text) - _EPOCH.date()).days
    return (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND
