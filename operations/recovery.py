"""Sets where a stream's workers read from: at its start, and again after a gap."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from inorder.broker import truncation
from inorder.broker.topics import Commit, Topic, Topics, same_topic
from inorder.postgres.database import Database
from inorder.processors.losses import needs_recovery
from inorder.schemas import InorderError, Stream
from inorder.sinks import progress, registry
from inorder.sinks.progress import Offset, Position


@dataclass(frozen=True)
class Restart:
    positions: dict[int, Position]
    offsets: dict[int, Offset]
    losses: list[str]
    """The records that were never applied and that the source topic no longer holds."""


def begin(db: Database, topics: Topics, stream: Stream[Any]) -> None:
    """Fix the start of a stream that is new to the database, in the caller's transaction."""
    source, ordered = _topics_of(topics, stream, db.namespace)
    if isinstance(stream.start, datetime):
        starts = topics.at(source, stream.start)
    else:
        starts = topics.ends(source) if stream.start == "latest" else topics.firsts(source)
    positions = {partition: Position(source.id, at, at) for partition, at in starts.items()}
    offsets = {p: Offset(ordered.id, end, end) for p, end in topics.ends(ordered).items()}
    _set(db, topics, stream, source, Restart(positions, offsets, []))


def recover(
    db: Database,
    topics: Topics,
    stream: Stream[Any],
    *,
    accept_loss: bool,
    from_start: bool = False,
) -> Restart:
    """Have the processors read again from the last applied record, or `from_start`.

    What the ordered topic still holds is applied too. Raises, changing nothing, if records are
    lost for good and `accept_loss` is false.
    """
    source, ordered = _topics_of(topics, stream, db.namespace)

    def work() -> Restart:
        registry.pause_writers(db, stream.name)
        registry.check(db, stream)
        positions, losses = _source_restart(db, topics, stream, source)
        if from_start:
            firsts = topics.firsts(source)
            positions = {
                p: at._replace(position=max(at.start, firsts[p])) for p, at in positions.items()
            }
        restart = Restart(positions, _ordered_restart(db, topics, stream, ordered), losses)
        if losses and not accept_loss:
            raise InorderError(
                f"{stream.name}: {'; '.join(losses)}. Kafka no longer holds them. Go on without "
                f"them with `inorder recover {stream.name} --accept-loss`; if you have them "
                "elsewhere, publish them again, as repeats count once."
            )
        db.run("forget_progress", stream.name)
        _set(db, topics, stream, source, restart)
        return restart

    return db.transact(work)


def _source_restart(
    db: Database, topics: Topics, stream: Stream[Any], source: Topic
) -> tuple[dict[int, Position], list[str]]:
    stored, firsts = progress.positions(db, stream.name), topics.firsts(source)
    gone = {p: at for p, at in stored.items() if not same_topic(at.topic_id, source.id)}
    losses = [progress.replaced(source.name, p, at.position) for p, at in sorted(gone.items())]
    if gone or not stored:
        stored = dict.fromkeys(firsts, Position(source.id, 0, 0))
    cuts = _truncations(topics, stream, source, {p: at.position for p, at in stored.items()})
    positions = {}
    for partition, first in sorted(firsts.items()):
        at = progress.position_in(stored, partition).under(source.id)
        if (cut := cuts.get(partition)) is not None and not gone:
            losses.append(truncation.describe(source, partition, cut))
            at = at._replace(start=min(at.start, cut), position=min(at.position, cut))
        if at.position < first:
            losses.append(progress.missing(source.name, partition, at.position, first))
        positions[partition] = at._replace(position=max(at.position, first))
    return positions, losses


def truncation_problems(
    topics: Topics, stream: Stream[Any], source: Topic, applied: Mapping[int, int]
) -> list[str]:
    cuts = _truncations(topics, stream, source, applied).items()
    return [needs_recovery(stream, truncation.describe(source, *cut)) for cut in sorted(cuts)]


def _truncations(
    topics: Topics, stream: Stream[Any], source: Topic, applied: Mapping[int, int]
) -> dict[int, int]:
    """Where Kafka has cut the source short of what is `applied`, or of what processors read."""
    group = stream.processor_group(topics.cluster.settings.namespace)
    unsure = {partition: Commit(position) for partition, position in applied.items()}
    cuts = truncation.truncations(topics, group, source, unsure)
    if any(topics.epochs(source).values()):  # only commits hold the epochs that were read
        cuts |= truncation.truncations(topics, group, source, topics.committed(group, source))
    return cuts


def _ordered_restart(
    db: Database, topics: Topics, stream: Stream[Any], ordered: Topic
) -> dict[int, Offset]:
    stored, firsts = progress.offsets(db, stream.name), topics.firsts(ordered)
    offsets = {}
    for partition, end in topics.ends(ordered).items():
        at = stored.get(partition)
        is_there = at and same_topic(at.topic_id, ordered.id) and at.next_offset <= end
        reached = at.next_offset if at and is_there else 0
        offsets[partition] = Offset(ordered.id, max(reached, firsts[partition]), end)
    return offsets


def _set(
    db: Database, topics: Topics, stream: Stream[Any], source: Topic, restart: Restart
) -> None:
    starts = {partition: at.position for partition, at in restart.positions.items()}
    if not topics.move_group(stream.processor_group(db.namespace), source, starts):
        raise InorderError(
            f"Processors of {stream.name} are running, so their offsets cannot be set; stop them "
            "and try again."
        )
    progress.set_positions(db, stream.name, restart.positions)
    progress.set_offsets(db, stream.name, restart.offsets)


def _topics_of(topics: Topics, stream: Stream[Any], namespace: str) -> tuple[Topic, Topic]:
    return topics.find(stream.source_topic(namespace)), topics.find(stream.ordered_topic(namespace))
