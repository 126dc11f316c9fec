"""Compares every row of a table with the oracle's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from tempfile import NamedTemporaryFile
from typing import Any

import polars as pl
from psycopg import Connection, sql

from inorder.schemas.errors import InorderError

from .workloads.model import Table


@dataclass(frozen=True)
class Verdict:
    """How many keys are missing, unexpected, repeated or hold other values, and one of them."""

    table: str
    expected_rows: int
    wrong_rows: int
    example: str = ""


def select(table: Table, schema: str, columns: sql.Composable) -> sql.Composed:
    """A query over the table without the rows of the closing events."""
    relation = sql.Identifier(schema, table.name)
    return sql.SQL("SELECT {} FROM {} WHERE {}").format(columns, relation, sql.SQL(table.where))


def expect_right(verdicts: Iterable[Verdict]) -> None:
    if wrong := [str(verdict) for verdict in verdicts if verdict.wrong_rows]:
        raise InorderError("Some rows are wrong:\n" + "\n".join(wrong))


def check(connection: Connection[Any], schema: str, table: Table) -> Verdict:
    """Judge the table as the connection's current transaction sees it."""
    types = table.rows.collect_schema()
    columns = sql.SQL(", ").join(map(sql.Identifier, types))
    export = sql.SQL("COPY ({}) TO STDOUT (FORMAT csv, HEADER)")
    connection.execute("SET timezone = 'UTC'")
    with NamedTemporaryFile(suffix=".csv") as file:
        with connection.cursor().copy(export.format(select(table, schema, columns))) as copy:
            file.writelines(copy)
        file.flush()
        found = pl.scan_csv(file.name, infer_schema=False).select(
            pl.col(name).str.to_datetime("%Y-%m-%d %H:%M:%S%.f+00", time_unit="us", time_zone="UTC")
            if kind == pl.Datetime
            else pl.col(name).cast(kind)
            for name, kind in types.items()
        )
        return compare(table, found)


def compare(table: Table, found: pl.LazyFrame) -> Verdict:
    """Rows are compared by 64-bit hash, so that ten million of them fit in memory."""
    key, row = pl.struct(*table.key).hash(), pl.struct(pl.all()).hash()
    means = pl.col(pl.Float64).cast(pl.Float32)  # engines round a quotient in different places
    table, found = replace(table, rows=table.rows.with_columns(means)), found.with_columns(means)
    ours, theirs = (
        rows.select(row).collect(engine="streaming").to_series().sort()
        for rows in (table.rows, found)
    )
    if ours.equals(theirs):
        return Verdict(table.name, len(ours), 0)
    wrong_keys = (
        pl.concat(
            rows.select(key=key, row=row, balance=pl.lit(sign))
            for rows, sign in [(table.rows, 1), (found, -1)]
        )
        .group_by("key", "row")
        .agg(pl.col("balance").sum())
        .filter(pl.col("balance") != 0)
        .select(pl.col("key").unique())
        .collect()
        .to_series()
    )
    wanted, got = (
        rows.filter(key == pl.lit(wrong_keys[0], pl.UInt64)).collect().write_json()
        for rows in (table.rows, found)
    )
    return Verdict(table.name, len(ours), len(wrong_keys), f"expected {wanted}, found {got}")
