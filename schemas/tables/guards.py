"""Guarded transitions, and what a guard gets to see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from inorder.schemas.columns import Columns, Kind
from inorder.schemas.tables.keyed import KeyedTable, Refuse, Row
from inorder.schemas.values import from_stored

if TYPE_CHECKING:
    import polars as pl

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class If:
    """A guarded transition: to `then` when `guard(event, row)` holds, else to `otherwise`.

    `row` has the state table's columns, and is None until the key has a row. A guard must depend
    on its arguments alone, since a repair calls it again. With no `otherwise`, an event that fails
    the guard is an anomaly.
    """

    guard: Callable[[Any, Any], object]
    then: str
    otherwise: "str | If | None" = None

    def chain(self) -> Iterator["If"]:
        yield self
        if isinstance(self.otherwise, If):
            yield from self.otherwise.chain()


class Guards:
    """Shows a frame's events to guards. A column becomes Python values once a guard reads it."""

    def __init__(self, table: KeyedTable, events: "pl.DataFrame") -> None:
        self._table, self._events = table, events
        self._places = {column.name: place for place, column in enumerate(table.row)}
        self._values: dict[str, list[Any]] = {}

    def decide(self, move: str | If | None, row: Row | None, index: int) -> str | None:
        event, seen = _View(self._field, index), row and _View(self._column, (row, index))
        while isinstance(move, If):
            try:
                move = move.then if move.guard(event, seen) else move.otherwise
            except Exception as error:  # a guard's bug must not stall the partition
                raise Refuse(f"the guard raised {error!r}") from None
        return move

    def _field(self, name: str, index: int) -> Any:
        if name not in self._values:
            kind = _kind(self._table.sources[0].stream.columns, name)
            self._values[name] = from_stored(kind, self._events[name].to_list())
        return self._values[name][index]

    def _column(self, name: str, at: tuple[Row, int]) -> Any:
        kind, (row, index) = _kind(self._table.columns, name), at
        if name not in self._places:  # part of the key
            return self._field(name, index)
        value = row[self._places[name]]
        if value is not None and kind is Kind.TIME:
            return _EPOCH + timedelta(microseconds=value)
        if value is not None and kind is Kind.DATE:
            return date(1970, 1, 1) + timedelta(days=value)
        return from_stored(kind, [value])[0]


def _kind(columns: Columns, name: str) -> Kind:
    if name not in columns:
        raise AttributeError(f"{name!r} is not among {', '.join(columns)}")
    return columns[name].kind


class _View:
    def __init__(self, read: Callable[[str, Any], Any], at: Any) -> None:
        self._read, self._at = read, at

    def __getattr__(self, name: str) -> Any:
        return self._read(name, self._at)
