"""The Polars form of columns, events and filters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.tables.filters import Filter

# Polars links to NumPy on first use, and fails if two threads are first at once.
pl.Series(np.zeros(0))

Numbers = NDArray[Any]

TIME = pl.Datetime("us", "UTC")
PARTITION, OFFSET, RECEIVED = "kafka_partition", "kafka_offset", "received_at"
LATE = "released_late"
STAMPED = "_stamped"

ARRIVAL = (
    Column(RECEIVED, Kind.TIME),
    Column(PARTITION, Kind.INTEGER),
    Column(OFFSET, Kind.INTEGER),
    Column(LATE, Kind.BOOLEAN),
)
"""What the history records about an event besides its fields."""

_DTYPES: dict[Kind, pl.DataType] = {
    Kind.INTEGER: pl.Int64(),
    Kind.FLOAT: pl.Float64(),
    Kind.BOOLEAN: pl.Boolean(),
    Kind.DATE: pl.Date(),
    Kind.TIME: TIME,
}


def dtype(kind: Kind) -> pl.DataType:
    """UUIDs, decimals and JSON travel as text: it sorts as they do, or keeps every digit."""
    return _DTYPES.get(kind, pl.String())


def schema(columns: Iterable[Column]) -> dict[str, pl.DataType]:
    return {column.name: dtype(column.kind) for column in columns}


def history_columns(stream: Stream[Any]) -> tuple[Column, ...]:
    return (*stream.columns.values(), *ARRIVAL)


def no_events(stream: Stream[Any]) -> pl.DataFrame:
    return pl.DataFrame(schema={**schema(history_columns(stream)), STAMPED: pl.Boolean()})


def names(columns: Iterable[Column]) -> list[str]:
    return [column.name for column in columns]


def numbers(frame: pl.DataFrame, *columns: str) -> list[Numbers]:
    """Columns of integers or times for NumPy, where a step costs far less to set up."""
    return [frame[name].cast(pl.Int64).to_numpy() for name in columns]


def matching(frame: pl.DataFrame, where: Filter) -> pl.DataFrame:
    if not where:
        return frame
    return frame.filter(
        pl.col(name).is_in(values, nulls_equal=True)
        if any(v is not None for v in values)
        else pl.col(name).is_null()
        for name, values in where.items()
    )


def among(frame: pl.DataFrame, values: pl.Series) -> pl.Series:
    """Which rows have one of `values` in the column of that name."""
    if values.is_empty():
        return pl.Series(values.name, np.zeros(frame.height, bool))
    return frame[values.name].is_in(values.implode())


def weight(frame: pl.DataFrame) -> int:
    """Roughly the bytes that a frame takes. Polars leaves out the 16 that locate each string."""
    return int(frame.estimated_size()) + 16 * frame.dtypes.count(pl.String()) * frame.height


def compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy in one piece. Until copied, each string keeps alive the whole buffer it came in."""
    return frame.rechunk().with_columns(pl.col(pl.String) + "")
