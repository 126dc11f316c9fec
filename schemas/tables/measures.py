"""What a totals table can keep. Each measure is stored as cells that merge in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal, localcontext
from functools import reduce
from operator import add
from typing import Any, ClassVar, Literal

from inorder.schemas.columns import NUMBERS, Column, Columns, Kind, find
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import quote
from inorder.schemas.tables.filters import COMPARABLE, condition, constant

Merge = Literal["sum", "min", "max"]

_ORDERED = NUMBERS | {Kind.TEXT, Kind.DATE, Kind.TIME}


@dataclass(frozen=True, eq=False)
class Cell:
    """One stored value of a group. Each row gives a value, and the values merge by `merge`."""

    column: Column
    merge: Merge
    source: Column | None
    sql: str
    """What a row gives."""
    given: Callable[[Any], Any]
    """The same for a frame, from the Polars expression for `source`."""
    meaning: Sequence[Any]
    """The same as JSON. Cells that mean the same hold the same."""

    def describe(self) -> list[Any]:
        what, *details = self.meaning
        return [self.merge, what, self.source and self.source.name, *details]


def counted(name: str, source: Column | None = None) -> Cell:
    """The number of rows, or of those in which `source` is not null."""
    sql = f"({quote(source.name)} IS NOT NULL)::integer" if source else "1"
    column = Column(name, Kind.INTEGER)
    return Cell(column, "sum", source, sql, lambda value: value.is_not_null().cast(int), ["count"])


def summed(name: str, source: Column) -> Cell:
    sql = quote(source.name) + "::numeric" * (source.kind is Kind.FLOAT)
    return Cell(Column(name, Kind.DECIMAL), "sum", source, sql, lambda value: value, ["value"])


class Measure(ABC):
    """A column of a totals table. By default it shows its one cell."""

    can_retract: ClassVar[bool] = True
    """Whether a row can be taken out again, as `over=` needs."""

    @abstractmethod
    def cells(self, name: str, source: Columns) -> list[Cell]:
        """Raises `DeclarationError` for a mistake."""

    def column(self, name: str, cells: Sequence[Cell]) -> Column:
        return cells[0].column

    def sql(self, *cells: str) -> str:
        """What readers see, from the merged cells."""
        return cells[0]

    def value(self, *cells: Any) -> Any:
        """The same in Python, for `replay`."""
        return cells[0]


@dataclass(frozen=True)
class Count(Measure):
    """The number of events, or of rows with `over=`."""

    def cells(self, name: str, source: Columns) -> list[Cell]:
        return [counted(name)]


@dataclass(frozen=True)
class Sum(Measure):
    """The exact sum of a number, or of what `values` gives for each value of the field."""

    field: str
    _: KW_ONLY
    values: Mapping[Any, int] | None = None

    def cells(self, name: str, source: Columns) -> list[Cell]:
        if self.values is None:
            return [summed(name, find(source, self.field, "Sum", NUMBERS))]
        label = find(source, self.field, "Sum", COMPARABLE)
        if not self.values or not all(
            type(n) is int and abs(n) < 2**31 for n in self.values.values()
        ):
            raise DeclarationError("Sum's values must be whole numbers below 2**31.")
        weights = sorted(((constant(label, v, "Sum"), n) for v, n in self.values.items()), key=repr)
        cases = " ".join(f"WHEN {condition({label.name: (v,)})} THEN {n}" for v, n in weights)

        def given(value: Any) -> Any:
            return reduce(add, (value.eq_missing(v).cast(int) * n for v, n in weights))

        column, sql = Column(name, Kind.INTEGER), f"CASE {cases} ELSE 0 END"
        return [Cell(column, "sum", label, sql, given, ["weight", *weights])]


@dataclass(frozen=True)
class Mean(Measure):
    field: str

    def cells(self, name: str, source: Columns) -> list[Cell]:
        number = find(source, self.field, "Mean", NUMBERS)
        return [summed(f"_{name}_sum", number), counted(f"_{name}_count", number)]

    def column(self, name: str, cells: Sequence[Cell]) -> Column:
        return Column(name, Kind.DECIMAL, optional=True)

    def sql(self, *cells: str) -> str:
        return "{} / nullif({}, 0)".format(*cells)

    def value(self, *cells: Any) -> Any:
        total, count = cells
        with localcontext(prec=34):
            return Decimal(total) / count if count else None


@dataclass(frozen=True)
class _Extreme(Measure):
    field: str

    can_retract = False
    merge: ClassVar[Merge]

    def cells(self, name: str, source: Columns) -> list[Cell]:
        value = find(source, self.field, type(self).__name__, _ORDERED, ordered=True)
        column = Column(name, value.kind, optional=True)
        return [Cell(column, self.merge, value, quote(value.name), lambda v: v, ["value"])]


class Min(_Extreme):
    merge = "min"


class Max(_Extreme):
    merge = "max"
