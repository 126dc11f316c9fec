"""Erases events for good, and recomputes what they had led to."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl
from psycopg.types.json import Jsonb

from inorder.broker.readers import read_ranges
from inorder.broker.topics import MissingTopicError, Topics
from inorder.operations import dead_letters
from inorder.operations.mentions import Mentions, spelling
from inorder.operations.prune import finish_prune, is_half_pruned
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.postgres.transfer import read_chunks
from inorder.processors.formats import unframer_for
from inorder.processors.letters import restored_headers
from inorder.processors.records import Records
from inorder.schemas import InorderError, Stream
from inorder.schemas.columns import Column
from inorder.schemas.frames import OFFSET, PARTITION, history_columns, names, no_events
from inorder.sinks import progress, registry, samples
from inorder.sinks.engines.contract import FrameChange, Subject, Transaction, propagate
from inorder.sinks.tables import engines_of

_NO_END = 2**63 - 1


@dataclass(frozen=True)
class Forgotten:
    events: int
    dead_letters: int


class Extent(NamedTuple):
    """How far a stream's source topic reaches at one moment."""

    ends: Mapping[str, int]
    """By `<topic ID>:<partition>`."""
    topic_id: str = ""
    unapplied: Mapping[int, range] = {}


def forget(
    db: Database,
    stream: Stream[Any],
    column: Column,
    values: Sequence[str],
    topics: Topics | None = None,
) -> Forgotten:
    """Erase the events, and the dead letters, in which `column` has one of `values`.

    Those IDs are refused for ever, and so is any such record that Kafka holds by now or, without
    `topics`, that is applied. Later ones are taken as usual. If interrupted, run it again.
    """
    check_values([column], values)
    spelled = sorted({text for value in values if (text := spelling(column, value)) is not None})
    with db.transaction():
        registry.check(db, stream)
        former_names = db.value("former_names", stream.name)
        extent = extent_of(db, stream, topics)
    unframer = unframer_for(stream, topics.cluster.settings) if topics else None
    mentions = Mentions(stream, column, spelled, former_names, unframer)
    places = list(_on_their_way(topics, stream, extent, mentions)) if topics else []

    def close_the_gate() -> None:
        registry.pause_writers(db, stream.name)
        registry.check(db, stream)
        ends = None if column.name == "event_id" else Jsonb(extent.ends)
        db.run("bar_values", stream.name, column.name, spelled, ends)
        if places:
            db.run(
                "bar_places", stream.name, extent.topic_id, *map(list, zip(*places, strict=True))
            )

    def erase() -> Forgotten | None:
        if is_half_pruned(db, stream, registry.maintain(db, stream)):
            return None
        history = quote(stream.history)
        db.run("stage_erased", history=history)
        db.run("erase_events", spelled, history=history, field=quote(column.name), kind=column.kind)
        db.run("bar_erased", stream.name)
        db.run("dismiss_dead_letters", letters)
        db.run("erase_notices", list(stream.pipeline.joined[stream.name]), spelled)
        samples.erase(db, stream)
        none = no_events(stream)[names(columns := history_columns(stream))]
        erased = pl.concat([none, *read_chunks(db, columns, "TABLE _erased")])
        changes = {stream.history: FrameChange(none, erased)}
        subject = Subject(stream.history, column, spelled)
        propagate(Transaction(db), engines_of(db, stream), changes, subject)
        return Forgotten(erased.height, len(letters))

    db.transact(close_the_gate)
    letters = list(_dead_letters(db, stream, mentions))
    while (forgotten := db.transact(erase)) is None:
        finish_prune(db, stream)  # or some tables would keep an old event, and others lose it
    return forgotten


def check_values(columns: Sequence[Column], values: Sequence[str]) -> None:
    """Each value must fit one of the columns, which are those of one field in several streams."""
    for value in values:
        if all(spelling(column, value) is None for column in columns):
            kinds = " or ".join(sorted({column.kind for column in columns}))
            raise InorderError(f"{columns[0].name} is {kinds}, which {value!r:.100} is not.")


def extent_of(db: Database, stream: Stream[Any], topics: Topics | None) -> Extent:
    """In the caller's transaction."""
    positions = progress.positions(db, stream.name)
    # All of a topic that has since been deleted is in the past.
    ends = {
        f"{progress.lasting_id(positions, at.topic_id)}:{p}": _NO_END if topics else at.position
        for p, at in positions.items()
    }
    with suppress(MissingTopicError):
        if topics:
            source = topics.find(stream.source_topic(db.namespace))
            topic_id = progress.lasting_id(positions, source.id)
            unapplied = progress.unapplied(positions, topics, source)
            ends |= {f"{topic_id}:{p}": offsets.stop for p, offsets in unapplied.items()}
            return Extent(ends, topic_id, unapplied)
    return Extent(ends)


def _on_their_way(
    topics: Topics, stream: Stream[Any], extent: Extent, mentions: Mentions
) -> Iterator[tuple[int, int]]:
    """The places of the subject's records that are not yet applied, and may be invalid."""
    if not any(extent.unapplied.values()):
        return
    namespace = topics.cluster.settings.namespace
    group, topic = stream.processor_group(namespace), stream.source_topic(namespace)
    for messages in read_ranges(topics.cluster, group, topic, extent.unapplied):
        records = Records.from_messages(extent.topic_id, [messages])
        places = records.places.select(PARTITION, OFFSET).iter_rows()
        for place, value, key, headers in zip(
            places, records.values, records.keys or (), records.headers or (), strict=True
        ):
            if mentions.in_record(value, key, dict(headers or ())):
                yield place


def _dead_letters(db: Database, stream: Stream[Any], mentions: Mentions) -> Iterator[int]:
    for page in dead_letters.pages(db, stream.name):
        for letter in page:
            headers = dict(restored_headers(letter.headers))
            # A letter that a retry found to be a conflict still holds its record.
            if mentions.in_record(letter.payload, letter.key, headers) or (
                letter.kind != "invalid" and mentions.in_event(letter.payload or b"{}")
            ):
                yield letter.id
