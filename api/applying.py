"""`wait=applied`: the sink's own transaction, run at once on events that Kafka already has.

When the pipeline brings the same records later, they are repeats.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from inorder.api.listings import Row, Selection, listings
from inorder.postgres.database import Database
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.producers.aio import Receipt
from inorder.producers.records import Outgoing
from inorder.schemas import Stream
from inorder.schemas.frames import OFFSET, PARTITION
from inorder.sinks import activity, registry
from inorder.sinks.store import store

APPLY_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Applied:
    state: dict[str, list[Row]]
    refusals: dict[int, str]
    """By index, why an event is a dead letter."""


def database_time(db: Database) -> datetime:
    """The one clock that all replicas share."""
    with db.transaction():
        ((now,),) = db.execute("SELECT clock_timestamp()")
    assert isinstance(now, datetime)
    return now


def as_records(topic_id: str, sent: Sequence[Outgoing], receipts: Sequence[Receipt]) -> Records:
    """The records as a processor will fetch them."""
    return Records.of(
        topic_id,
        [record.value for record in sent],
        partitions=[receipt.partition for receipt in receipts],
        offsets=[receipt.offset for receipt in receipts],
        timestamps_ms=[receipt.timestamp_ms for receipt in receipts],
        stamped=[record.stamped for record in sent],
    )


class Applier:
    def __init__(self, stream: Stream[Any]) -> None:
        self._stream = stream
        self.decoder = Decoder(stream)
        own = (
            t for t in stream.owned if t.is_quick_by_key and t.keyed_by.get(stream.history) == t.key
        )
        served = listings(stream)
        tables = [served[table.name] for table in own if table.name in served]
        self.shown = [table for table in tables if table.has_one_row_a_key]
        """The tables in which an event's own fields name one row."""

    def apply(self, db: Database, records: Records, deadline: float) -> Applied:
        """Gives up, between tries, once `time.monotonic()` is past `deadline`."""
        decoded = self.decoder.decode(records)

        def attempt() -> Applied:
            if time.monotonic() > deadline:
                raise TimeoutError
            gate = registry.enter(db, self._stream)
            outcome = store(db, self._stream, gate, records.topic_id, decoded.events)
            activity.count_direct(db, self._stream, outcome.counts())
            refused = [decoded.rejects.rename({"reason": "_reason"}), *outcome.refusals.values()]
            return Applied(self._state(db, decoded.events), _by_index(records, refused))

        return db.transact(attempt)

    def _state(self, db: Database, events: pl.DataFrame) -> dict[str, list[Row]]:
        state = {}
        for table in self.shown:
            (key,) = table.order
            wanted = events[key.name].drop_nulls().unique().to_list()
            state[table.name] = table.select(db, Selection({key.name: wanted})) if wanted else []
        return state


def _by_index(records: Records, refused: list[pl.DataFrame]) -> dict[int, str]:
    reasons = {
        (partition, offset): reason
        for frame in refused
        for partition, offset, reason in frame.select(PARTITION, OFFSET, "_reason").iter_rows()
    }
    places = records.places.select(PARTITION, OFFSET).iter_rows() if reasons else ()
    return {index: reasons[place] for index, place in enumerate(places) if place in reasons}
