"""`Totals` tables, checked against their stream and broken into cells that merge in any order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from inorder.schemas.columns import GROUPABLE, NUMBERS, Column, Columns, Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.filters import COMPARABLE, Filter, build_filter, constant
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.tables import (
    Count,
    Max,
    Mean,
    Measure,
    Min,
    Strategy,
    Sum,
    Totals,
    field_names,
)
from inorder.schemas.windows import Hopping, Tumbling, Window

MAX_BY = 16
SIZE = "_size"
"""The cell that counts a group's members. A group without members has no row."""

_ORDERED = NUMBERS | {Kind.TEXT, Kind.DATE, Kind.TIME}


@dataclass(frozen=True)
class Cell:
    """One stored number of a group. Each member gives a value, and the values merge by `merge`.

    `gives` says what a member gives: 1 if `source` is absent or not null (`count`), the value of
    `source` (`value`), or the number that `weights` has for that value (`weight`).
    """

    column: Column
    merge: Literal["sum", "min", "max"]
    gives: Literal["count", "value", "weight"]
    source: Column | None = None
    weights: tuple[tuple[Any, int], ...] = ()


@dataclass(frozen=True, eq=False)
class TotalsTable:
    name: str
    by: tuple[Column, ...]
    where: Filter
    window: Window | None
    over: KeyedTable | None
    measures: Mapping[str, Measure]
    cells: tuple[Cell, ...]
    strategy: Strategy

    @property
    def takes_deltas(self) -> bool:
        return self.strategy in ("deltas", "materialized")

    @cached_property
    def group(self) -> tuple[Column, ...]:
        """The columns that identify a row of the view."""
        return self.by + (_times("window_start", "window_end") if self.window else ())

    @cached_property
    def delta_group(self) -> tuple[Column, ...]:
        """The columns that identify a delta: one delta serves every window that holds its events.

        The two starts are on the zone's wall clock, if there is a zone, but written as UTC.
        """
        return self.by + (_times("_first_start", "_last_start") if self.window else ())

    @cached_property
    def delta_columns(self) -> Columns:
        return {c.name: c for c in (*self.delta_group, *(cell.column for cell in self.cells))}

    @cached_property
    def columns(self) -> Columns:
        """The columns of the view."""
        cells = {cell.column.name: cell.column for cell in self.cells}
        means = {name: Column(name, Kind.DECIMAL, optional=True) for name in self.measures}
        group = {column.name: column for column in self.group}
        return group | {name: cells.get(name, means[name]) for name in self.measures}


def mean_cells(name: str) -> tuple[str, str]:
    """The names of the sum and the count behind the mean called `name`."""
    return f"_{name}_sum", f"_{name}_count"


def build_totals(
    name: str, table: Totals, columns: Columns, keyed: Mapping[str, KeyedTable]
) -> TotalsTable:
    if table.over is not None and table.over not in keyed:
        raise DeclarationError(
            f"over names {table.over!r}, which is no State or Latest table of this stream"
            + (suggest(table.over, keyed) if keyed else "; declare one.")
        )
    over = None if table.over is None else keyed[table.over]
    source = over.columns if over else columns
    by = tuple(find(source, field, "by", GROUPABLE) for field in field_names(table.by))
    if len(by) > MAX_BY:
        raise DeclarationError(f"by has {len(by)} fields; use at most {MAX_BY}.")
    if not isinstance(table.window, Tumbling | Hopping | None):
        raise DeclarationError("window takes Tumbling(size) or Hopping(size, hop).")
    if table.strategy not in get_args(Strategy):
        raise DeclarationError(
            f"{table.strategy!r} is no strategy{suggest(table.strategy, get_args(Strategy))}"
        )
    if over and table.strategy == "trigger":
        raise DeclarationError(
            "a trigger totals events, not rows; use another strategy with over=."
        )
    if not table.columns:
        raise DeclarationError('it has no columns; add one, such as {"events": Count()}.')
    cells = [Cell(Column(SIZE, Kind.INTEGER), "sum", "count")]
    for column, measure in table.columns.items():
        if over and isinstance(measure, Min | Max):
            raise DeclarationError(
                f"{column!r} is a {type(measure).__name__}, which cannot be taken back when a row "
                f"of {over.name!r} changes; query that table instead."
            )
        cells += _cells(column, measure, source)
    where = build_filter(source, table.where)
    built = TotalsTable(
        name, by, where, table.window, over, dict(table.columns), tuple(cells), table.strategy
    )
    names = [column.name for column in built.group] + list(table.columns)
    for twice in (name for name in names if names.count(name) > 1):
        raise DeclarationError(f"two columns are called {twice!r}; rename one.")
    return built


def _cells(name: str, measure: Measure, source: Columns) -> list[Cell]:
    match measure:
        case Count():
            return [Cell(Column(name, Kind.INTEGER), "sum", "count")]
        case Sum(field, values=None):
            number = find(source, field, "Sum", NUMBERS)
            return [Cell(Column(name, Kind.DECIMAL), "sum", "value", number)]
        case Sum(field, values=Mapping() as values):
            label = find(source, field, "Sum", COMPARABLE)
            if not values or not all(type(n) is int and abs(n) < 2**31 for n in values.values()):
                raise DeclarationError("Sum's values must be whole numbers below 2**31.")
            weights = tuple((constant(label, value, "Sum"), n) for value, n in values.items())
            return [Cell(Column(name, Kind.INTEGER), "sum", "weight", label, weights)]
        case Mean(field):
            number, (total, count) = find(source, field, "Mean", NUMBERS), mean_cells(name)
            return [
                Cell(Column(total, Kind.DECIMAL), "sum", "value", number),
                Cell(Column(count, Kind.INTEGER), "sum", "count", number),
            ]
        case Min(field) | Max(field):
            value = find(source, field, type(measure).__name__, _ORDERED)
            column = Column(name, value.kind, optional=True)
            return [Cell(column, "min" if isinstance(measure, Min) else "max", "value", value)]
    raise DeclarationError(f"{name!r} is {measure!r}; use Count(), Sum, Mean, Min or Max.")


def _times(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, Kind.TIME) for name in names)
