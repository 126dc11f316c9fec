"""Partial aggregates: a batch's contribution to a totals table, as rows of deltas."""

from collections.abc import Iterable
from decimal import Context, Decimal, localcontext
from typing import Any

import polars as pl

from inorder.schemas.columns import Kind
from inorder.schemas.frames import TIME, matching, names
from inorder.schemas.tables.measures import Cell
from inorder.schemas.tables.totals import TotalsTable
from inorder.schemas.values import MAX_DECIMAL_DIGITS

__all__ = ["EXACT", "TotalsTable", "aggregate", "merge"]

EXACT = Context(prec=4 * MAX_DECIMAL_DIGITS)
"""Wide enough that no sum of storable numbers is ever rounded."""


def aggregate(table: TotalsTable, rows: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """The deltas that add `rows` to the table, for each value of the columns `apart`."""
    starts = _window_starts(table)
    cells = (_given(cell).alias(cell.column.name) for cell in table.cells)
    given = matching(rows, table.where).select(*apart, *names(table.by), *starts, *cells)
    return merge(table, given, *apart)


def merge(table: TotalsTable, deltas: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """The same contribution in one delta for each group."""
    group: list[Any] = [*apart, *names(table.delta_group)] or [pl.lit(0).alias("_all")]
    merged = deltas.group_by(group).agg(map(_merged, table.cells)).drop("_all", strict=False)
    for cell in filter(_needs_python, table.cells):
        with localcontext(EXACT):
            totals = [_merge_exactly(cell, values) for values in merged[cell.column.name].to_list()]
        merged = merged.with_columns(pl.Series(cell.column.name, totals, pl.String))
    return merged


def _window_starts(table: TotalsTable) -> list[pl.Expr]:
    """Where the window has a zone, `event_time` must be on its wall clock already."""
    if table.window is None:
        return []
    first, last = table.window.starts(pl.col("event_time").to_physical())
    return [first.cast(TIME).alias("_first_start"), last.cast(TIME).alias("_last_start")]


def _given(cell: Cell) -> pl.Expr:
    value: pl.Expr = cell.given(pl.col(cell.source.name) if cell.source else pl.int_range(pl.len()))
    is_wide = cell.column.kind is Kind.DECIMAL and not _needs_python(cell)
    return value.cast(pl.Int128) if is_wide else value


def _merged(cell: Cell) -> pl.Expr:
    value = pl.col(cell.column.name)
    if _needs_python(cell):
        return value.drop_nulls()
    return {"sum": value.sum(), "min": value.min(), "max": value.max()}[cell.merge]


def _needs_python(cell: Cell) -> bool:
    """Polars' decimals have 38 digits and one scale, and its float sums depend on order."""
    return cell.column.kind is Kind.DECIMAL and not (
        cell.source and cell.source.kind is Kind.INTEGER
    )


def _merge_exactly(cell: Cell, values: list[Any]) -> str | None:
    numbers: Iterable[Decimal] = map(Decimal, values)
    if values and isinstance(values[0], float):
        numbers = (Decimal(f"{value:.15g}") for value in values)  # as PostgreSQL casts a float
    if cell.merge == "sum":
        return f"{sum(numbers, Decimal(0)):f}"
    return f"{(min if cell.merge == 'min' else max)(numbers):f}" if values else None
