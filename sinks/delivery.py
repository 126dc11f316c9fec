"""The sink's transaction: a stream's batches, and the offsets that they bring it to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from inorder.broker.topics import same_topic
from inorder.monitoring.metrics import OUTCOMES, TRANSACTION_SECONDS
from inorder.postgres.database import Database
from inorder.processors import lateness
from inorder.processors.batches import EVENTS, REJECTS, Batch
from inorder.schemas import Record, Stream
from inorder.schemas.frames import OFFSET, RECEIVED, numbers
from inorder.schemas.order import in_event_order
from inorder.sinks import activity, progress, registry, rejects
from inorder.sinks.progress import Offset, Position
from inorder.sinks.store import Outcome, Partials, store


@dataclass(frozen=True)
class Delivery:
    """A batch and its place in the ordered topic."""

    partition: int
    offset: int
    batch: Batch
    is_last_part: bool = True

    @property
    def events(self) -> int:
        return self.batch.frames[EVENTS].height if EVENTS in self.batch.frames else 0

    def split(self, stream: Stream[Any], count: int) -> tuple[Self, Self]:
        """The first `count` events, which move no offset or position, and then the rest."""
        header, frames = self.batch.header, self.batch.frames
        events = in_event_order(stream, frames[EVENTS])
        first = Batch(
            replace(header, position=header.since, watermark=None), {EVENTS: events[:count]}
        )
        others = {EVENTS: events[count:]} | {
            name: frames[name] for name in frames.keys() & {REJECTS}
        }
        rest = Batch(replace(header, repeats=0, skipped=0, lateness=[]), others)
        return replace(self, batch=first, is_last_part=False), replace(self, batch=rest)


def deliver(
    db: Database,
    stream: Stream[Any],
    deliveries: Sequence[Delivery],
    expected: Mapping[int, Offset],
    *,
    optimistic: bool,
    backlog: int = 0,
) -> tuple[dict[int, Offset], Outcome]:
    """Apply all of the batches and store the offsets after them, or do neither.

    Raises `MovedError` if another sink, or a restore, has changed the offsets from `expected`.
    `backlog` is for the record only: how many batches wait behind these.
    """
    moved = {
        d.partition: expected[d.partition]._replace(next_offset=d.offset + d.is_last_part)
        for d in deliveries
    }
    with TRANSACTION_SECONDS.labels(stream.name).time(), db.transaction():
        gate = registry.enter(db, stream)
        progress.move_offsets(db, stream.name, expected, moved)
        positions = progress.positions(db, stream.name)
        progress.set_positions(
            db, stream.name, _advance(stream.name, positions, deliveries, expected)
        )
        total = Outcome()
        batches = [_renamed(stream, _from_start(d.batch, positions), positions) for d in deliveries]
        for topic_id in dict.fromkeys(batch.header.topic_id for batch in batches):
            same = [batch for batch in batches if batch.header.topic_id == topic_id]
            if (refused := _joined(same, REJECTS)) is not None:
                total.dead += rejects.keep_records(db, stream, topic_id, refused)
            if (events := _joined(same, EVENTS)) is not None:
                partials = _partials(stream, same)
                total += store(
                    db, stream, gate, topic_id, events, partials=partials, optimistic=optimistic
                )
        counts = total.counts()
        counts["repeated"] += sum(batch.header.repeats for batch in batches)
        counts["skipped"] = sum(batch.header.skipped for batch in batches)
        _count(db, stream, batches, counts, backlog)
    for outcome, count in counts.items():
        OUTCOMES.labels(stream.name, outcome).inc(count)
    return moved, total


def _advance(
    stream: str,
    positions: Mapping[int, Position],
    deliveries: Iterable[Delivery],
    offsets: Mapping[int, Offset],
) -> dict[int, Position]:
    moved: dict[int, Position] = {}
    for delivery in deliveries:
        if delivery.offset >= offsets[delivery.partition].trusted_from:
            header = delivery.batch.header
            moved[header.partition] = progress.advanced(stream, {**positions, **moved}, header)
    return moved


def _from_start(batch: Batch, positions: Mapping[int, Position]) -> Batch:
    """Without the records before the stream's start, which a group that lost its offsets reads."""
    header = batch.header
    at = positions.get(header.partition)
    if at is None or header.since >= at.start or not same_topic(at.topic_id, header.topic_id):
        return batch
    kept = batch.frames.keys() & {EVENTS, REJECTS}
    return Batch(
        header, {name: batch.frames[name].filter(pl.col(OFFSET) >= at.start) for name in kept}
    )


def _renamed(stream: Stream[Any], batch: Batch, positions: Mapping[int, Position]) -> Batch:
    """Under the topic's lasting ID, so that a record which is read again keeps its event ID."""
    given, frames = batch.header.topic_id, dict(batch.frames)
    if (lasting := progress.lasting_id(positions, given)) == given:
        return batch
    if stream.id is Record.POSITION and EVENTS in frames:
        renamed = pl.col("event_id").str.replace(given, lasting, literal=True)
        frames[EVENTS] = frames[EVENTS].with_columns(renamed)
    return Batch(replace(batch.header, topic_id=lasting), frames)


def _joined(batches: Iterable[Batch], name: str) -> pl.DataFrame | None:
    frames = [batch.frames[name] for batch in batches if name in batch.frames]
    if frames and name == REJECTS:  # those of an earlier version have fewer columns
        return pl.concat(frames, how="diagonal", rechunk=True)
    return reduce(pl.DataFrame.vstack, frames).rechunk() if frames else None


def _partials(stream: Stream[Any], batches: Sequence[Batch]) -> Partials:
    names = {table.name for table in stream.aggregated}
    filled = [batch for batch in batches if EVENTS in batch.frames]
    has_all = [names <= batch.frames.keys() for batch in filled]
    covered = np.repeat(has_all, [batch.frames[EVENTS].height for batch in filled])
    deltas = {name: [batch.frames[name] for batch in compress(filled, has_all)] for name in names}
    return Partials(pl.Series(covered), deltas)


def _count(
    db: Database,
    stream: Stream[Any],
    batches: Sequence[Batch],
    counts: Mapping[str, int],
    backlog: int,
) -> None:
    times = (numbers(b.frames[EVENTS], RECEIVED)[0] for b in batches if EVENTS in b.frames)
    earliest = min((int(each.min()) for each in times if len(each)), default=None)
    oldest = None if earliest is None else datetime.fromtimestamp(earliest / 1e6, UTC)
    histogram = lateness.added(*(batch.header.lateness for batch in batches))
    activity.count(db, stream, counts, backlog=backlog, oldest=oldest, lateness=histogram)
