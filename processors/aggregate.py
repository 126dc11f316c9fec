"""Partial aggregates: a batch's contribution to a totals table, as rows of deltas."""

from collections.abc import Iterable
from decimal import Context, Decimal, localcontext
from typing import Any

import polars as pl

from inorder.schemas.columns import Kind
from inorder.schemas.frames import TIME, matching, names
from inorder.schemas.totals import Cell, TotalsTable
from inorder.schemas.values import MAX_DECIMAL_DIGITS
from inorder.schemas.windows import Window, micros

__all__ = ["EXACT", "TotalsTable", "aggregate", "difference", "merge"]

EXACT = Context(prec=4 * MAX_DECIMAL_DIGITS)
"""Wide enough that no sum of storable numbers is ever rounded."""


def aggregate(table: TotalsTable, rows: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """The deltas that add `rows` to the table, for each value of the columns `apart`."""
    starts = _window_starts(table.window) if table.window else []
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


def difference(table: TotalsTable, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """The deltas that take the rows `before` out of the table and put those `after` in."""
    removed = aggregate(table, before).with_columns(map(_negated, table.cells))
    return merge(table, pl.concat([removed, aggregate(table, after)]))


def _window_starts(window: Window) -> list[pl.Expr]:
    """The starts of the first and the last window that hold each event."""
    time = pl.col("event_time")
    if window.zone:
        time = time.dt.convert_time_zone(window.zone).dt.replace_time_zone(None)
    size, hop, offset = map(micros, (window.size, window.hop, window.offset))
    since = time.to_physical() - offset
    first, last = ((since - size) // hop + 1) * hop + offset, since // hop * hop + offset
    return [first.cast(TIME).alias("_first_start"), last.cast(TIME).alias("_last_start")]


def _given(cell: Cell) -> pl.Expr:
    value = pl.col(cell.source.name if cell.source else "event_time")
    if cell.gives == "count":
        return value.is_not_null().cast(pl.Int64)
    if cell.gives == "weight":
        weighted = (value.eq_missing(label).cast(pl.Int64) * n for label, n in cell.weights)
        return pl.sum_horizontal(weighted)
    return value.cast(pl.Int128) if cell.merge == "sum" and not _needs_python(cell) else value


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


def _negated(cell: Cell) -> pl.Expr:
    value = pl.col(cell.column.name)
    if not _needs_python(cell):
        return value * -1
    return pl.when(value.str.starts_with("-")).then(value.str.slice(1)).otherwise("-" + value)
