"""`wait=applied`: the sink's own transaction, run at once on events that Kafka already has.

When the pipeline brings the same records later, they change nothing and are not counted.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import polars as pl

from inorder.api import listings
from inorder.api.intake import MAX_EVENTS
from inorder.api.pages import Page, Selection, read_page, reading
from inorder.postgres.database import Database
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.producers.aio import Receipt
from inorder.producers.records import Outgoing
from inorder.schemas import Stream
from inorder.schemas.frames import OFFSET, PARTITION
from inorder.sinks import activity, progress, registry
from inorder.sinks.store import store

APPLY_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Applied:
    state: dict[str, Page]
    refusals: dict[int, str]
    """By index, why an event is a dead letter."""


def database_time(db: Database) -> datetime:
    """The one clock that all replicas share."""
    with db.explaining():  # one round trip; in binary, the session's date style does not matter
        ((now,),) = db.connection.execute("SELECT clock_timestamp()", binary=True)
    assert isinstance(now, datetime)
    return now.astimezone(UTC)


class Published(NamedTuple):
    topic_id: str
    sent: Sequence[Outgoing]
    receipts: Sequence[Receipt]

    def as_records(self, stored_topic_id: str) -> Records:
        """The records as a processor will fetch them."""
        return Records.of(
            stored_topic_id,
            [record.value for record in self.sent],
            partitions=[receipt.partition for receipt in self.receipts],
            offsets=[receipt.offset for receipt in self.receipts],
            timestamps_ms=[receipt.timestamp_ms for receipt in self.receipts],
            stamped=[record.stamped for record in self.sent],
        )


class Applier:
    def __init__(self, stream: Stream[Any]) -> None:
        self._stream = stream
        self.decoder = Decoder(stream)
        self.shown = listings.named_by_events(stream)
        self.stored_as: dict[str, str] = {}
        """For a topic's ID, the one under which its records are stored."""
        self._listings: dict[str, listings.Listing] = {}

    def learn(self, db: Database, topic_id: str) -> None:
        with db.transaction():
            if positions := progress.positions(db, self._stream.name):
                self.stored_as[topic_id] = progress.lasting_id(positions, topic_id)

    def apply(self, db: Database, published: Published, deadline: float) -> Applied:
        """Gives up, between tries, once `time.monotonic()` is past `deadline`."""
        if (topic_id := published.topic_id) not in self.stored_as:
            self.learn(db, topic_id)
        records = published.as_records(self.stored_as.get(topic_id, topic_id))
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

    def _state(self, db: Database, events: pl.DataFrame) -> dict[str, Page]:
        state = {}
        with reading(db, "the state"):
            for table, fields in self.shown.items():
                if table.name not in self._listings:
                    self._listings[table.name] = listings.of_engine(
                        db, self._stream.pipeline, table
                    )
                given = zip(*(events[name].to_list() for name in fields), strict=True)
                keys = {key for key in given if None not in key}
                equal = dict(zip(table.key, map(list, zip(*keys, strict=True)), strict=False))
                wanted = Selection(equal=equal, is_zipped=True, limit=MAX_EVENTS)
                listing = self._listings[table.name]
                state[table.name] = read_page(db, listing, wanted) if keys else Page([], None)
        return state


def _by_index(records: Records, refused: list[pl.DataFrame]) -> dict[int, str]:
    reasons = {
        (partition, offset): reason
        for frame in refused
        for partition, offset, reason in frame.select(PARTITION, OFFSET, "_reason").iter_rows()
    }
    places = records.places.select(PARTITION, OFFSET).iter_rows() if reasons else ()
    return {index: reasons[place] for index, place in enumerate(places) if place in reasons}
