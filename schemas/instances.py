"""Instances of a user's model from stored values, and back. No validator runs a second time."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import repeat
from typing import Any, Generic

import polars as pl
from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

from inorder.schemas import frames
from inorder.schemas.columns import Column, Kind, columns_of
from inorder.schemas.errors import InvalidEventError
from inorder.schemas.restoring import builder, restorer
from inorder.schemas.rows import printable
from inorder.schemas.source import E, Source
from inorder.schemas.times import SECONDS
from inorder.schemas.values import MAX_DECIMAL_DIGITS, MAX_INTEGER, Convert, to_stored

Stored = tuple[Any, ...]
"""A row's values as frames hold them, in the order of its model's fields."""

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)

_uuid = SchemaValidator(core_schema.uuid_schema()).validate_python  # quicker than `UUID`
_FROM_TEXT: dict[Kind, Convert] = {Kind.DECIMAL: Decimal, Kind.UUID: _uuid}
_FROM_NUMBER: dict[Kind, Convert] = {
    Kind.TIME: lambda number: _EPOCH + timedelta(0, 0, number),
    Kind.DATE: lambda number: _EPOCH.date() + timedelta(number),
}


def events(source: Source[Any], frame: pl.DataFrame) -> list[Any]:
    """An instance for each row of a history. Of a union, that of the row's own model."""
    if len(source.models) == 1:
        return instances(source.models[0], frame)
    assert source.tag
    built: list[Any] = [None] * frame.height
    for model in source.models:
        own = frame[source.tag].is_in([tag for tag, m in source.tagged.items() if m is model])
        for index, event in zip(own.arg_true(), instances(model, frame.filter(own)), strict=True):
            built[index] = event
    return built


def instances(model: type[E], frame: pl.DataFrame) -> list[E]:
    """An instance for each row. The frame has a column for each field, and may have others."""
    columns = []
    for name, restore in _restorers(model).items():
        values = _listed(frame[name])
        columns.append([v if v is None else restore(v) for v in values] if restore else values)
    rows = zip(*columns, strict=True) if columns else repeat((), frame.height)
    return list(map(builder(model), map(dict, map(zip, repeat(list(model.model_fields)), rows))))


class Rows(Generic[E]):
    """The rows of a table whose columns are a model's fields. A fold calls both for each event."""

    def __init__(self, model: type[E]) -> None:
        self.columns = columns_of(model)
        self._model, self._build, self._names = model, builder(model), tuple(self.columns)
        self._store = [(name, _to_frame(column)) for name, column in self.columns.items()]
        self._restore = [
            (name, convert)
            for name, restore in _restorers(model).items()
            if (convert := _then(_FROM_NUMBER.get(self.columns[name].kind), restore))
        ]

    def stored(self, row: E) -> Stored:
        """Raises `InvalidEventError` for a row that cannot be stored."""
        if type(row) is not self._model and not isinstance(row, self._model):
            raise InvalidEventError(f"is a {type(row).__name__}, not a {self._model.__name__}")
        values, fields = [], row.__dict__
        try:
            for name, store in self._store:
                values.append(store(fields[name]))
        except Exception as error:  # a step may have put anything there
            raise InvalidEventError(printable(str(error)), self._names[len(values)]) from None
        return tuple(values)

    def restored(self, stored: Stored) -> E:
        """A new instance, which shares nothing that can be changed with any other."""
        fields = dict(zip(self._names, stored, strict=False))
        for name, restore in self._restore:
            if (value := fields[name]) is not None:
                fields[name] = restore(value)
        row: E = self._build(fields)
        return row


def _to_frame(column: Column) -> Convert:
    """As `to_stored`, but with dates and times as numbers. The usual value is told at a glance."""
    store = to_stored(column)

    def time(value: Any) -> Any:
        if type(value) is not datetime or value.tzinfo is not UTC:
            value = (text := store(value)) and datetime.fromisoformat(text)
        return value and (value - _EPOCH) // _MICROSECOND

    def day(value: Any) -> Any:
        return (text := store(value)) and (date.fromisoformat(text) - _EPOCH.date()).days

    def decimal(value: Any) -> Any:
        is_usual = type(value) is Decimal and value.is_finite() and "E" not in (text := str(value))
        return text if is_usual and len(text) <= MAX_DECIMAL_DIGITS else store(value)

    def integer(value: Any) -> Any:
        return value if type(value) is int and abs(value) <= MAX_INTEGER else store(value)

    special = {Kind.TIME: time, Kind.DATE: day, Kind.DECIMAL: decimal, Kind.INTEGER: integer}
    return special.get(column.kind, store)


def series(name: str, stored: Sequence[Any], kind: Kind) -> pl.Series:
    """Stored values as a frame's column. A time may be as `quick.TIME` leaves it."""
    if kind not in _FROM_NUMBER:
        return pl.Series(name, stored, frames.dtype(kind))
    text = pl.Series(name, stored, pl.String)
    if kind is Kind.DATE:
        return text.str.to_date("%F")
    epoch = text.cast(pl.Int64, strict=False)
    if epoch.null_count() == len(text):
        return _spelled_times(text)
    times = (epoch * 1_000).zip_with(epoch >= SECONDS.stop, epoch * 1_000_000).cast(frames.TIME)
    mixed = times.null_count() > text.null_count()
    return times.fill_null(_spelled_times(text)) if mixed else times


def _spelled_times(text: pl.Series) -> pl.Series:
    return text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False, cache=False)


def _listed(column: pl.Series) -> list[Any]:
    if column.dtype != frames.TIME:
        return column.to_list()
    naive = column.to_numpy().tolist()  # several times quicker than Polars with a zone
    return [time and datetime.combine(time, time.time(), UTC) for time in naive]


@cache
def _restorers(model: type[BaseModel]) -> dict[str, Convert | None]:
    return {
        name: _then(_FROM_TEXT.get(column.kind), restorer(model, name, column.kind))
        for name, column in columns_of(model).items()
    }


def _then(first: Convert | None, second: Convert | None) -> Callable[[Any], Any] | None:
    return (lambda value: second(first(value))) if first and second else first or second
