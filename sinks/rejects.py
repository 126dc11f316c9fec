"""Writes dead letters. Storing one twice, as a replay does, changes nothing."""

from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.transfer import as_rows
from inorder.processors.letters import NO_REJECTS
from inorder.processors.packing import PAYLOAD_AT
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import OFFSET, PARTITION, RECEIVED

_COLUMNS = (
    Column(RECEIVED, Kind.TIME),
    Column(PARTITION, Kind.INTEGER),
    Column(OFFSET, Kind.INTEGER),
    Column("reason", Kind.TEXT),
    Column("payload", Kind.TEXT),
    Column("key", Kind.TEXT),
    Column("headers", Kind.TEXT),
    Column("cut", Kind.BOOLEAN),
    Column("untimed", Kind.BOOLEAN),
)


def keep_records(db: Database, stream: Stream[Any], topic_id: str, rejects: pl.DataFrame) -> int:
    """Keep records that are not valid events. Returns how many were not kept already."""
    kept = _keep(db, stream, topic_id, "invalid", rejects.filter(pl.col(PAYLOAD_AT) == 0))
    parts = rejects.filter(pl.col(PAYLOAD_AT) > 0).select(PARTITION, OFFSET, "payload", PAYLOAD_AT)
    for part in parts.iter_rows():
        db.run("append_to_dead_letter", stream.name, topic_id, *part)
    return kept


def keep_events(
    db: Database, stream: Stream[Any], topic_id: str, kind: str, events: pl.DataFrame
) -> int:
    """Keep valid events that the history refused. Their payload is their columns, as JSON."""
    payload = pl.struct(list(stream.columns)).struct.json_encode().cast(pl.Binary)
    letters = events.select(RECEIVED, PARTITION, OFFSET, reason="_reason", payload=payload)
    return _keep(db, stream, topic_id, kind, letters)


def _keep(
    db: Database, stream: Stream[Any], topic_id: str, kind: str, letters: pl.DataFrame
) -> int:
    if letters.is_empty():
        return 0
    letters = pl.concat([NO_REJECTS, letters], how="diagonal")
    given, arrays = as_rows(letters, _COLUMNS, first=5)
    source = stream.name, stream.source_topic(db.namespace), topic_id
    return db.run("keep_dead_letters", *source, kind, *arrays, given=given).rowcount
