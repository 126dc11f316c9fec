"""Moves whole frames in and out of PostgreSQL, never a row at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl
import psycopg

from inorder.postgres import binary
from inorder.postgres.database import Database, Encoded
from inorder.postgres.statements import Parameters, listed, quote
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import TIME, dtype, names, schema

CHUNK_ROWS = 50_000
_COPY_ROWS = 8_000  # PostgreSQL takes in one slice while the next is encoded


def copy_in(db: Database, table: str, frame: pl.DataFrame, columns: Iterable[Column]) -> None:
    """`columns` must have the very types of the table's."""
    if frame.is_empty():
        return
    columns = list(columns)
    command = f"COPY {quote(table)} ({listed(columns)}) FROM STDIN (FORMAT binary)"
    with db.connection.cursor().copy(command.encode()) as copy:
        copy.write(binary.COPY_START)
        for rows in frame.iter_slices(_COPY_ROWS):
            copy.write(binary.copy_rows([(rows[column.name], column.kind) for column in columns]))
        copy.write(binary.COPY_END)


def as_array(frame: pl.DataFrame, column: Column) -> Encoded:
    """A parameter that the statement must cast to an array of the column's type."""
    return Encoded(binary.array(frame[column.name], column.kind))


def as_rows(
    frame: pl.DataFrame, columns: Iterable[Column], first: int = 1
) -> tuple[str, list[Encoded]]:
    """The frame as a FROM item called `given`, and its parameters, numbered from `first`."""
    columns = list(columns)
    types = (binary.element_type(frame[column.name], column.kind) for column in columns)
    casts = ", ".join(f"${number}::{name}[]" for number, name in enumerate(types, first))
    return f"unnest({casts}) AS given ({listed(columns)})", [as_array(frame, c) for c in columns]


def bound(frame: pl.DataFrame, columns: Iterable[Column], parameters: Parameters) -> str:
    """As `as_rows`, adding to the parameters of a larger statement."""
    given, arrays = as_rows(frame, columns, len(parameters) + 1)
    parameters += arrays
    return given


def read(db: Database, columns: Sequence[Column], query: str, *parameters: Any) -> pl.DataFrame:
    """The named columns of a query's result."""
    return _frame(columns, db.execute(_plain(columns, query), *parameters).fetchall())


def stored_among(db: Database, table: str, column: Column, frame: pl.DataFrame) -> pl.Series:
    """Those of the frame's values in `column` that the table has. It is indexed by that."""
    name, array = quote(column.name), f"{column.kind}[]"
    # An array behind SELECT spares the planner an estimate for each of its elements.
    query = f"SELECT {name} FROM {quote(table)} WHERE {name} = ANY((SELECT $1::{array})::{array})"
    return read(db, [column], query, as_array(frame, column)).to_series()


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
