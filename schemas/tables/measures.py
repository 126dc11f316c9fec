"""What a totals table can keep. Each measure is stored as cells that merge in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from decimal import Decimal, localcontext
from functools import reduce
from itertools import accumulate
from math import ceil
from operator import add
from typing import Any, ClassVar, Literal

from inorder.schemas.columns import NUMBERS, Column, Kind
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import quote
from inorder.schemas.tables.filters import COMPARABLE, Filter, Where, condition, constant
from inorder.schemas.tables.terms import INTERVAL, OTHER_TYPES, Terms, type_of

Merge = Literal["sum", "min", "max", "tally"]
Tally = Sequence[tuple[Any, int]]
"""A group's values in order, each with the number of rows that have it."""

_ADDABLE = {*NUMBERS, INTERVAL}
_ORDERED = {*NUMBERS, Kind.TEXT, Kind.DATE, Kind.TIME, *OTHER_TYPES}


@dataclass(frozen=True, eq=False)
class Cell:
    """One stored value of a group. Each row gives a value, and the values merge by `merge`.

    Those of a `tally` stay apart: a companion table counts how many rows gave each.
    """

    column: Column
    merge: Merge
    source: Column | None
    sql: str
    """What a row gives."""
    given: Callable[[Any], Any]
    """The same for a frame, from the Polars expression for `source`."""
    meaning: Sequence[Any]
    """The same as JSON. Cells that mean the same hold the same."""
    where: Filter = field(default_factory=dict)
    """A row that does not pass gives null instead."""

    @property
    def filtered_sql(self) -> str:
        return f"CASE WHEN {condition(self.where)} THEN {self.sql} END" if self.where else self.sql

    def describe(self, spell: Callable[[str], str]) -> list[Any]:
        what, *details = self.meaning
        details += [{spell(name): self.where[name] for name in self.where}] * bool(self.where)
        return [self.merge, what, self.source and spell(self.source.name), *details]


def counted(name: str, source: Column | None = None) -> Cell:
    """The number of rows, or of those in which `source` is not null."""
    sql = f"({quote(source.name)} IS NOT NULL)::integer" if source else "1"
    column = Column(name, Kind.INTEGER)
    return Cell(column, "sum", source, sql, lambda value: value.is_not_null().cast(int), ["count"])


def summed(name: str, source: Column) -> Cell:
    sql = quote(source.name) + "::numeric" * (source.kind is Kind.FLOAT)
    column = Column(name, Kind.DECIMAL)
    if type_of(source) == INTERVAL:
        column = replace(source, name=name, optional=False)
    return Cell(column, "sum", source, sql, lambda value: value, ["value"])


def copied(name: str, source: Column, merge: Merge) -> Cell:
    column = replace(source, name=f"_{name}_value" if merge == "tally" else name)
    column = replace(column, optional=True, choices=None)
    return Cell(column, merge, source, quote(source.name), lambda value: value, ["value"])


@dataclass(frozen=True)
class Measure(ABC):
    """A column of a totals table. By default it shows its one cell."""

    _: KW_ONLY
    where: Where | str | None = None
    """Which rows it takes in: a mapping of fields to values, or a condition in SQL."""

    needs_ranks: ClassVar[bool] = False
    without_values: ClassVar[int | None] = None
    """What it shows for an empty tally."""

    def cells(self, name: str, terms: Terms) -> list[Cell]:
        """Raises `DeclarationError` for a mistake."""
        where = terms.filter(self.where)
        return [replace(cell, where=where) for cell in self._cells(name, terms, where)]

    @abstractmethod
    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]: ...

    def column(self, name: str, cells: Sequence[Cell]) -> Column:
        return replace(cells[0].column, name=name)

    def sql(self, *cells: str) -> str:
        """What readers see, from the merged cells."""
        return cells[0]

    def value(self, *cells: Any) -> Any:
        """The same in Python, for `replay`."""
        return cells[0]

    def tally_sql(self, value: str, rank: str, count: str) -> str:
        """What readers see, as an aggregate over a tally.

        With `needs_ranks`, `rank` rows have this value or a lower one, of `count` that have any.
        """
        raise NotImplementedError

    def tally_value(self, tally: Tally) -> Any:
        """The same in Python, for a tally that is not empty."""
        raise NotImplementedError


@dataclass(frozen=True)
class Count(Measure):
    """The number of events, or of rows with `over=`."""

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        return [counted(name)]


@dataclass(frozen=True)
class Sum(Measure):
    """The exact sum of a number, or of what `values` gives for each value of the field."""

    field: str
    _: KW_ONLY
    values: Mapping[Any, int] | None = None

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        if self.values is None:
            return [summed(name, terms.column(self.field, "Sum", _ADDABLE, where=where))]
        label = terms.column(self.field, "Sum", COMPARABLE, where=where)
        numbers = list(self.values.values()) if isinstance(self.values, Mapping) else []
        if not numbers or not all(type(n) is int and abs(n) < 2**31 for n in numbers):
            raise DeclarationError("Sum's values must be whole numbers below 2**31.")
        weights = [(constant(label, v, "Sum", self.field), n) for v, n in self.values.items()]
        weights.sort(key=repr)
        cases = " ".join(f"WHEN {condition({label.name: (v,)})} THEN {n}" for v, n in weights)

        def given(value: Any) -> Any:
            return reduce(add, (value.eq_missing(v).cast(int) * n for v, n in weights))

        column, sql = Column(name, Kind.INTEGER), f"CASE {cases} ELSE 0 END"
        return [Cell(column, "sum", label, sql, given, ["weight", *weights])]


@dataclass(frozen=True)
class Mean(Measure):
    field: str

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        number = terms.column(self.field, "Mean", _ADDABLE, where=where)
        return [summed(f"_{name}_sum", number), counted(f"_{name}_count", number)]

    def column(self, name: str, cells: Sequence[Cell]) -> Column:
        return replace(cells[0].column, name=name, optional=True)

    def sql(self, *cells: str) -> str:
        return "{} / nullif({}, 0)".format(*cells)

    def value(self, *cells: Any) -> Any:
        total, count = cells
        with localcontext(prec=34):
            return Decimal(total) / count if count else None


@dataclass(frozen=True)
class _Extreme(Measure):
    """Where a row can be taken out, the next value must be at hand, so all are tallied."""

    field: str

    merge: ClassVar[Merge]

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        value = terms.column(self.field, type(self).__name__, _ORDERED, where=where, ordered=True)
        return [copied(name, value, "tally" if terms.can_change else self.merge)]

    def tally_sql(self, value: str, rank: str, count: str) -> str:
        return f"{self.merge}({value})"

    def tally_value(self, tally: Tally) -> Any:
        return tally[0 if self.merge == "min" else -1][0]


class Min(_Extreme):
    merge = "min"


class Max(_Extreme):
    merge = "max"


@dataclass(frozen=True)
class Distinct(Measure):
    """The exact number of different values, as `count(DISTINCT field)` gives it."""

    field: str

    without_values = 0

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        types = {*_ORDERED, Kind.BOOLEAN, Kind.UUID}
        return [copied(name, terms.column(self.field, "Distinct", types, where=where), "tally")]

    def column(self, name: str, cells: Sequence[Cell]) -> Column:
        return Column(name, Kind.INTEGER)

    def tally_sql(self, value: str, rank: str, count: str) -> str:
        return f"count({value})"

    def tally_value(self, tally: Tally) -> Any:
        return len(tally)


@dataclass(frozen=True)
class Percentile(Measure):
    """The lowest value that `fraction` of all do not exceed, as `percentile_disc` gives it."""

    field: str
    fraction: float

    needs_ranks = True

    def _cells(self, name: str, terms: Terms, where: Filter) -> list[Cell]:
        if not (isinstance(self.fraction, int | float) and 0 <= self.fraction <= 1):
            raise DeclarationError(
                f"Percentile takes a fraction from 0 to 1, such as 0.95, not {self.fraction!r}."
            )
        value = terms.column(self.field, "Percentile", _ORDERED, where=where, ordered=True)
        return [copied(name, value, "tally")]

    def tally_sql(self, value: str, rank: str, count: str) -> str:
        wanted = f"ceil({float(self.fraction)!r}::float8 * {count})"  # as PostgreSQL rounds it
        return f"min({value}) FILTER (WHERE {rank} >= {wanted})"

    def tally_value(self, tally: Tally) -> Any:
        ranks = list(accumulate(rows for _, rows in tally))
        wanted = ceil(self.fraction * ranks[-1])
        return next(value for (value, _), rank in zip(tally, ranks, strict=True) if rank >= wanted)
