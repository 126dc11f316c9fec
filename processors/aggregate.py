"""Partial aggregates: a batch's contribution to a totals table, as rows of deltas."""

from collections.abc import Iterable
from decimal import Context, Decimal, localcontext
from typing import Any

import polars as pl

from inorder.schemas.columns import Kind
from inorder.schemas.frames import TIME, matching
from inorder.schemas.rows import MAX_KEY_BYTES as MAX_BYTES
from inorder.schemas.tables.measures import Cell
from inorder.schemas.tables.totals import TotalsTable
from inorder.schemas.values import MAX_DECIMAL_DIGITS

__all__ = ["EXACT", "MAX_BYTES", "TOO_LONG", "TotalsTable", "aggregate", "merge", "too_long"]

EXACT = Context(prec=4 * MAX_DECIMAL_DIGITS)
"""Wide enough that no sum of storable numbers is ever rounded."""
TOO_LONG = f"its group and value would take more than {MAX_BYTES:,} bytes"


def aggregate(table: TotalsTable, rows: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """The deltas that add `rows` to the table, for each value of the columns `apart`.

    Where the window has a zone, `rows` must also have their time on its wall clock, as `_wall`.
    """
    rows, starts = matching(rows, table.where), []
    if table.has_size_limit and (is_long := _is_too_long(table, rows)).any():
        rows = rows.filter(~is_long)
    if table.window and (time := table.time_source):
        rows = rows.drop_nulls(time.name) if time.optional else rows
        first, last = table.window.starts(pl.col("_wall" if table.window.zone else time.name))
        starts = [first.cast(TIME).alias("_first_start"), last.cast(TIME).alias("_last_start")]
    by = (pl.col(source.name).alias(name) for name, source in table.sources.items())
    cells = (_given(cell).alias(cell.column.name) for cell in (*table.tallies, *table.cells))
    return merge(table, rows.select(*apart, *by, *starts, *cells), *apart)


def merge(table: TotalsTable, deltas: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """The same contribution in one delta for each group."""
    group: list[Any] = [*apart, *table.key, *(tally.column.name for tally in table.tallies)]
    windows: list[pl.Expr] = []
    starts: list[pl.Expr] = []
    if table.window:
        windows, starts = table.window.merging(pl.col("_first_start"), pl.col("_last_start"))
    grouped = deltas.group_by([*group, *windows] or [pl.lit(0).alias("_all")])
    merged = grouped.agg(*starts, *map(_merged, table.cells))
    exact = (_merge_column(c, merged[c.column.name]) for c in table.cells if _needs_python(c))
    merged = merged.with_columns(exact)
    return pl.DataFrame([merged[name] for name in (*apart, *table.delta_columns)])


def too_long(table: TotalsTable, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that `aggregate` leaves out because no index could hold them."""
    return matching(rows.filter(_is_too_long(table, rows)), table.where)


def _is_too_long(table: TotalsTable, rows: pl.DataFrame) -> pl.Series:
    group = [pl.col(c.name) for c in table.sources.values() if c.kind is Kind.TEXT]
    values = [_given(tally) for tally in table.tallies if tally.column.kind is Kind.TEXT]
    nothing = pl.repeat(0, pl.len())
    longest = pl.max_horizontal(nothing, *(value.str.len_bytes() for value in values))
    size = pl.sum_horizontal(longest, *(text.str.len_bytes() for text in group))
    return rows.select(size > MAX_BYTES).to_series()


def _given(cell: Cell) -> pl.Expr:
    value: pl.Expr = cell.given(pl.col(cell.source.name) if cell.source else pl.int_range(pl.len()))
    if cell.where:
        tests = (pl.any_horizontal(map(pl.col(n).eq_missing, vs)) for n, vs in cell.where.items())
        value = pl.when(*tests).then(value)
    is_wide = cell.merge == "sum" and cell.column.kind is Kind.DECIMAL and not _needs_python(cell)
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


def _merge_column(cell: Cell, lists: pl.Series) -> pl.Series:
    """From each group's list of values. A lone number that is text already stays as it is."""
    is_lone = (lists.list.len() == 1) & (lists.dtype == pl.List(pl.String))
    with localcontext(EXACT):
        totals = [_merge_exactly(cell, values) for values in lists.filter(~is_lone).to_list()]
    merged = pl.Series(lists.name, totals, pl.String)
    return lists.list.first().scatter((~is_lone).arg_true(), merged) if is_lone.any() else merged


def _merge_exactly(cell: Cell, values: list[Any]) -> str | None:
    numbers: Iterable[Decimal] = map(Decimal, values)
    if values and isinstance(values[0], float):
        numbers = (Decimal(f"{value:.15g}") for value in values)  # as PostgreSQL casts a float
    if cell.merge == "sum":
        return f"{sum(numbers, Decimal(0)):f}"
    return f"{(min if cell.merge == 'min' else max)(numbers):f}" if values else None
