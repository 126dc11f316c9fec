"""Moves whole frames in and out of PostgreSQL, never a row at a time."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl
import psycopg

from inorder.processors.frames import TIME, dtype, names, schema
from inorder.schemas.columns import Column, Kind
from inorder.sinks.database import Database
from inorder.sinks.statements import listed, quote

CHUNK_ROWS = 50_000
_COPY_ROWS = 4_000  # PostgreSQL takes in one slice while Polars writes the next
_TIME_FORMAT = "%F %T%.6f"  # transactions run in UTC


def copy_in(db: Database, table: str, frame: pl.DataFrame) -> None:
    if frame.is_empty():
        return
    command = (
        f"COPY {quote(table)} ({', '.join(map(quote, frame.columns))}) FROM STDIN (FORMAT csv)"
    )
    with db.connection.cursor().copy(command.encode()) as copy:
        for rows in frame.iter_slices(_COPY_ROWS):
            rows.write_csv(text := io.BytesIO(), include_header=False, datetime_format=_TIME_FORMAT)
            copy.write(text.getbuffer())


def as_rows(
    frame: pl.DataFrame, columns: Iterable[Column], first: int = 1
) -> tuple[str, list[str]]:
    """The frame as a FROM item called `given`, and its parameters, numbered from `first`."""
    columns = list(columns)
    arrays = frame.select(_array(column, frame.schema[column.name]) for column in columns).row(0)
    casts = (f"${number}::{column.kind}[]" for number, column in enumerate(columns, first))
    return f"unnest({', '.join(casts)}) AS given ({listed(columns)})", [f"{{{a}}}" for a in arrays]


def read(db: Database, columns: Sequence[Column], query: str, *parameters: Any) -> pl.DataFrame:
    """The named columns of a query's result."""
    return _frame(columns, db.execute(_plain(columns, query), *parameters).fetchall())


def read_chunks(
    db: Database, columns: Sequence[Column], query: str, *parameters: Any
) -> Iterator[pl.DataFrame]:
    """As `read`, in bounded memory and from one snapshot. The caller may write between chunks."""
    with psycopg.RawServerCursor(db.connection, "chunks") as cursor:
        cursor.execute(_plain(columns, query).encode(), parameters or None)
        size = min(CHUNK_ROWS, 100)  # until the size of a row is known
        while rows := cursor.fetchmany(size):
            yield (frame := _frame(columns, rows))
            size = max(
                1, min(CHUNK_ROWS, (16 << 20) * len(rows) // int(frame.estimated_size() + 1))
            )


def _array(column: Column, held_as: pl.DataType) -> pl.Expr:
    value = pl.col(column.name)
    if held_as == pl.Binary:
        value = '"\\\\x' + value.bin.encode("hex") + '"'
    elif column.kind in (Kind.TEXT, Kind.JSON):
        value = '"' + value.cast(pl.String).str.replace_many(["\\", '"'], ["\\\\", '\\"']) + '"'
    elif column.kind is Kind.TIME:
        value = value.dt.replace_time_zone(None).dt.to_string(_TIME_FORMAT)
    return value.cast(pl.String).fill_null("NULL").str.join(",").alias(column.name)


def _plain(columns: Sequence[Column], query: str) -> str:
    """Selects each column as a type that Python and Polars convert quickly."""

    def plain(column: Column) -> str:
        name = quote(column.name)
        if column.kind is Kind.TIME:
            return f"(extract(epoch FROM {name}) * 1000000)::bigint"
        if column.kind is Kind.DATE:
            return f"{name} - date '1970-01-01'"
        return f"{name}::text" if dtype(column.kind) == pl.String else name

    return f"SELECT {', '.join(map(plain, columns))} FROM ({query}) AS result"


def _frame(columns: Sequence[Column], rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    if not rows:
        return pl.DataFrame(schema=schema(columns))
    series = []
    for name, column, values in zip(names(columns), columns, zip(*rows, strict=True), strict=True):
        wanted = dtype(column.kind)
        sent = pl.Int64() if wanted in (TIME, pl.Date) else wanted
        series.append(pl.Series(name, values, sent).cast(wanted))
    return pl.DataFrame(series)
