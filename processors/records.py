"""Kafka records, a batch at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import numpy as np
import polars as pl
from confluent_kafka import Message

from inorder.schemas.frames import OFFSET, PARTITION, RECEIVED, STAMPED, TIME
from inorder.schemas.rows import STAMPED_HEADER

Headers = list[tuple[str, bytes | None]]

UNREADABLE = "inorder-unreadable"
"""The one header that stands for all of a record's, if the name of any is not UTF-8."""

_LAST_TIMESTAMP_MS = 220_000_000_000_000  # the year 8941; a producer can claim anything


@dataclass(frozen=True)
class Records:
    topic_id: str
    values: Sequence[Any]
    places: pl.DataFrame
    """For each value: its partition, offset and timestamp, and whether a server gave its time.

    A record without a timestamp has the first instant of 1970.
    """
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Headers | None] | None = None
    """Both are None for values that never were in Kafka. Those hold all of their fields."""

    def __len__(self) -> int:
        return len(self.values)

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
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers | None] | None = None,
    ) -> Self:
        if headers and any(headers):
            stamped = [STAMPED_HEADER in dict(each or ()) for each in headers]
        received = pl.Series(timestamps_ms, dtype=pl.Int64).to_numpy().clip(0, _LAST_TIMESTAMP_MS)
        places = [
            pl.Series(RECEIVED, received * 1000).cast(TIME),
            pl.Series(PARTITION, partitions, pl.Int64),
            pl.Series(OFFSET, offsets, pl.Int64),
            pl.Series(STAMPED, stamped or np.zeros(len(values), bool), pl.Boolean),
        ]
        return cls(topic_id, values, pl.DataFrame(places), keys, headers)

    @classmethod
    def from_messages(cls, topic_id: str, lots: Iterable[Sequence[Message]]) -> Self:
        """Each lot of messages is let go before the next is taken."""
        values: list[Any] = []
        keys: list[Any] = []
        partitions: list[int | None] = []
        offsets: list[int | None] = []
        times: list[int] = []
        headers: list[Any] = []
        for messages in lots:
            values += map(Message.value, messages)
            keys += map(Message.key, messages)
            partitions += map(Message.partition, messages)
            offsets += map(Message.offset, messages)
            times += map(itemgetter(1), map(Message.timestamp, messages))
            pending = map(Message.headers, messages)
            while len(headers) < len(values):
                try:
                    headers.extend(pending)
                except (UnicodeDecodeError, SystemError):  # the client gives none of them
                    headers.append([(UNREADABLE, None)])
        return cls.of(
            topic_id,
            values,
            partitions=partitions,
            offsets=offsets,
            timestamps_ms=times,
            keys=keys,
            headers=headers,
        )
