"""Lists dead letters, and gives them another try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

from inorder.postgres.database import Database
from inorder.processors.decode import Decoder
from inorder.processors.formats import decoder_for
from inorder.processors.letters import restored_headers
from inorder.processors.records import Records
from inorder.schemas import Settings, Stream
from inorder.schemas.frames import OFFSET, PARTITION
from inorder.sinks import activity, registry
from inorder.sinks.store import store

PREVIEW_BYTES = 500
PAGE_BYTES = 16 << 20


@dataclass(frozen=True)
class DeadLetter:
    id: int
    stream: str
    topic: str
    topic_id: str
    partition: int
    kafka_offset: int
    received_at: datetime
    kind: str
    """`invalid`, `conflict` (another event has its ID) or `pruned` (older than the history)."""
    reason: str
    payload: bytes | None
    """The record of an invalid letter, byte for byte; for the other kinds, the event as JSON."""
    key: bytes | None
    headers: list[Any] | None
    """Pairs of a name and a value: text, None, or `{"base64": ...}`."""
    cut: bool
    """The record was too large to keep whole, so it is not retried."""
    untimed: bool
    """The record had no timestamp."""


@dataclass
class Retried:
    accepted: int = 0
    still_dead: int = 0


def newest(db: Database, stream: str | None, limit: int) -> list[DeadLetter]:
    """Newest first, with payloads cut to `PREVIEW_BYTES`."""
    found = db.transact(
        lambda: db.run("newest_dead_letters", stream, limit, PREVIEW_BYTES).fetchall()
    )
    return [DeadLetter(*row) for row in found]


def pages(
    db: Database, stream: str | None, ids: Sequence[int] | None = None
) -> Iterator[list[DeadLetter]]:
    """Every dead letter, or those of one stream or with these IDs, oldest first."""
    after, wanted = 0, None if ids is None else list(ids)
    while True:
        with db.transaction():
            found = db.run("dead_letters_after", after, stream, wanted, PAGE_BYTES)
            page = [DeadLetter(*row) for row in found]
        if not page:
            return
        yield page
        after = page[-1].id


def retry(
    db: Database, settings: Settings, stream: Stream[Any], ids: Sequence[int] | None = None
) -> Retried:
    """Judge invalid records again under today's declaration, and apply those that now pass.

    A letter goes in the transaction that applies it. The others stay, with today's reason.
    """
    decoder, total = decoder_for(stream, settings), Retried()
    for page in pages(db, stream.name, ids):
        invalid = (letter for letter in page if letter.kind == "invalid" and not letter.cut)
        accepted = sum(
            db.transact(partial(_retry, db, stream, decoder, list(letters)))
            for _, letters in groupby(invalid, lambda letter: letter.topic_id)
        )
        total.accepted += accepted
        total.still_dead += len(page) - accepted
    return total


def _retry(db: Database, stream: Stream[Any], decoder: Decoder, letters: list[DeadLetter]) -> int:
    records = Records.of(
        letters[0].topic_id,
        [letter.payload for letter in letters],
        partitions=[letter.partition for letter in letters],
        offsets=[letter.kafka_offset for letter in letters],
        timestamps_ms=[
            0 if letter.untimed else round(letter.received_at.timestamp() * 1000)
            for letter in letters
        ],
        keys=[letter.key for letter in letters],
        headers=[restored_headers(letter.headers) for letter in letters],
    )
    decoded, gate = decoder.decode(records, datetime.now(UTC)), registry.enter(db, stream)
    db.use_indexes()
    outcome = store(db, stream, gate, records.topic_id, decoded.events)
    activity.count_direct(db, stream, outcome.counts() | {"dead": 0})
    left = {(letter.partition, letter.kafka_offset): letter.id for letter in letters}
    refused = {"invalid": decoded.rejects.rename({"reason": "_reason"}), **outcome.refusals}
    for kind, frame in refused.items():
        for partition, offset, reason in frame.select(PARTITION, OFFSET, "_reason").iter_rows():
            db.run("restate_dead_letter", left.pop((partition, offset)), kind, reason)
    db.run("dismiss_dead_letters", list(left.values()))
    return len(left)
