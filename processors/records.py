"""Kafka records, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import polars as pl
from confluent_kafka import Message

from inorder.processors.frames import OFFSET, PARTITION, RECEIVED, STAMPED, TIME
from inorder.schemas.rows import STAMPED_HEADER

_LAST_TIMESTAMP_MS = 220_000_000_000_000  # the year 8941; a producer can claim anything


@dataclass(frozen=True)
class Records:
    topic_id: str
    values: Sequence[Any]
    places: pl.DataFrame
    """For each value: its partition, offset and timestamp, and whether a server gave its time."""

    @classmethod
    def of(
        cls,
        topic_id: str,
        values: Sequence[Any],
        *,
        partitions: Sequence[int | None],
        offsets: Sequence[int | None],
        timestamps_ms: Sequence[int],
        stamped: Sequence[bool] | None = None,
    ) -> Self:
        received = pl.Series(RECEIVED, timestamps_ms, pl.Int64).clip(0, _LAST_TIMESTAMP_MS) * 1000
        places = [
            received.cast(TIME),
            pl.Series(PARTITION, partitions, pl.Int64),
            pl.Series(OFFSET, offsets, pl.Int64),
            pl.Series(STAMPED, stamped or [False] * len(values), pl.Boolean),
        ]
        return cls(topic_id, values, pl.DataFrame(places))

    @classmethod
    def from_messages(cls, topic_id: str, messages: Sequence[Message]) -> Self:
        headers = list(map(Message.headers, messages))
        return cls.of(
            topic_id,
            list(map(Message.value, messages)),
            partitions=list(map(Message.partition, messages)),
            offsets=list(map(Message.offset, messages)),
            timestamps_ms=list(map(itemgetter(1), map(Message.timestamp, messages))),
            stamped=[STAMPED_HEADER in dict(h or ()) for h in headers] if any(headers) else None,
        )
