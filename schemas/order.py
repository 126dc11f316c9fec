"""The position by which events of one instant sort, for frames and for SQL."""

from typing import Any

import polars as pl

from inorder.schemas.columns import Kind
from inorder.schemas.frames import OFFSET, PARTITION, names
from inorder.schemas.sql import quote
from inorder.schemas.stream import POSITION, Stream

_OFFSETS = 1 << 47
_UUID_7 = "^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$"


def position(stream: Stream[Any]) -> pl.Expr:
    text = pl.col("event_id").str
    is_uuid = stream.columns["event_id"].kind is Kind.UUID
    has_order = text.slice(14, 1) == "7" if is_uuid else text.contains(_UUID_7)
    place = pl.col(PARTITION) * _OFFSETS + pl.col(OFFSET)
    return pl.when(has_order).then(-1).otherwise(place).alias(POSITION.name)


def position_sql(stream: Stream[Any]) -> str:
    is_uuid = stream.columns["event_id"].kind is Kind.UUID
    has_order = "substr(event_id::text, 15, 1) = '7'" if is_uuid else f"event_id ~ '{_UUID_7}'"
    return f"CASE WHEN {has_order} THEN -1 ELSE {PARTITION} * {_OFFSETS} + {OFFSET} END"


def with_position(stream: Stream[Any], events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(position(stream)) if POSITION in stream.full_order else events


def in_event_order(stream: Stream[Any], events: pl.DataFrame) -> pl.DataFrame:
    return with_position(stream, events).sort(names(stream.full_order))[events.columns]


def order_sql(stream: Stream[Any]) -> list[str]:
    """What to ORDER BY to get a history's events in order."""
    return [position_sql(stream) if c is POSITION else quote(c.name) for c in stream.full_order]
