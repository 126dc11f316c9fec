"""Checks that each applied record that Kafka still holds is accounted for in the database."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import polars as pl

from inorder.broker.readers import read_ranges
from inorder.broker.topics import Topic, Topics, same_topic
from inorder.operations.audit import Advance
from inorder.operations.waiting import wait
from inorder.postgres.database import Database
from inorder.postgres.transfer import as_rows
from inorder.processors.decode import Decoded
from inorder.processors.formats import decoder_for
from inorder.processors.losses import compaction_problems
from inorder.processors.records import Records
from inorder.schemas import InorderError, Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import OFFSET, PARTITION, RECEIVED, among
from inorder.sinks import history, progress, registry

MOST_MISSING = 1_000
SECOND_LOOK_S = 15
_PLACE = Column(PARTITION, Kind.INTEGER), Column(OFFSET, Kind.INTEGER)


@dataclass(frozen=True)
class SourceReport:
    checked: int
    missing: list[tuple[int, int]]
    """The partition and offset of each record that left no trace, up to `MOST_MISSING`."""


def audit_source(
    db: Database, topics: Topics, stream: Stream[Any], advance: Advance = lambda _: None
) -> SourceReport:
    """A record must be in the history or a dead letter, or else pruned or forgotten."""
    source = topics.find(stream.source_topic(db.namespace))
    for problem in compaction_problems(topics, stream):
        raise InorderError(f"{stream.name} cannot be checked against its source: {problem}.")
    positions, firsts = (
        db.transact(lambda: progress.positions(db, stream.name)),
        topics.firsts(source),
    )
    ranges = {
        partition: range(max(at.start, firsts[partition]), at.position)
        for partition, at in positions.items()
        if same_topic(at.topic_id, source.id)
    }
    source = replace(source, id=progress.lasting_id(positions, source.id))
    missing = list(islice(_missing(db, topics, stream, source, ranges, advance), MOST_MISSING))
    if missing:  # a repeat can be passed while its twin is still held in another partition
        with suppress(InorderError):
            wait(topics.cluster.settings, SECOND_LOOK_S)
        offsets = {p: [at for partition, at in missing if partition == p] for p, _ in missing}
        again = {partition: range(min(ats), max(ats) + 1) for partition, ats in offsets.items()}
        missing = list(
            islice(_missing(db, topics, stream, source, again, lambda _: None), MOST_MISSING)
        )
    return SourceReport(sum(map(len, ranges.values())), sorted(missing))


def _missing(
    db: Database,
    topics: Topics,
    stream: Stream[Any],
    source: Topic,
    ranges: Mapping[int, range],
    advance: Advance,
) -> Iterator[tuple[int, int]]:
    decoder = decoder_for(stream, topics.cluster.settings)
    group = stream.processor_group(db.namespace)
    for messages in read_ranges(topics.cluster, group, source.name, ranges):
        decoded = decoder.decode(Records.from_messages(source.id, [messages]))
        with db.transaction():
            places = _unaccounted(db, stream, source, decoded)
        yield from places
        advance(len(messages))


def _unaccounted(db: Database, stream: Stream[Any], source: Topic, decoded: Decoded) -> list[Any]:
    gate = registry.enter(db, stream)
    db.use_indexes()
    events = decoded.events.filter(
        ~among(decoded.events, history.stored_ids(db, stream, decoded.events))
    )
    events, rejects = (
        history.without_forgotten(db, stream, gate, source.id, events),
        decoded.rejects,
    )
    if gate.horizon:
        events = events.filter(pl.col("event_time") >= gate.horizon)
        rejects = rejects.filter(pl.col(RECEIVED) >= gate.horizon)
    places = pl.concat([frame.select(PARTITION, OFFSET) for frame in (events, rejects)])
    given, arrays = as_rows(places, _PLACE, first=3)
    return db.run(
        "places_without_dead_letter", stream.name, source.id, *arrays, given=given
    ).fetchall()
