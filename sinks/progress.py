"""How far a stream has come, stored in the same transactions as its rows."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from inorder.broker.topics import UNKNOWN_ID, Topic, Topics, same_topic
from inorder.postgres.database import Database
from inorder.processors.batches import Header
from inorder.schemas import InorderError


class Offset(NamedTuple):
    """Where the sinks stand in one partition of the ordered topic."""

    topic_id: str
    next_offset: int
    trusted_from: int


class Position(NamedTuple):
    """One partition of the source topic: records from `start` up to `position` are applied."""

    topic_id: str
    start: int
    position: int
    watermark: int | None = None
    first_topic_id: str | None = None
    """Set once a topic that had no ID has been given one, by an upgrade of Kafka."""

    def under(self, topic_id: str) -> Self:
        """The same position, once the topic's ID is known."""
        if self.topic_id == UNKNOWN_ID != topic_id:
            return self._replace(topic_id=topic_id, first_topic_id=UNKNOWN_ID)
        return self


class MovedError(InorderError):
    """The stored offsets are not where this sink left them."""


class GapError(InorderError):
    """Records are missing between what is applied and what Kafka now offers."""

    def __init__(self, stream: str, what: str) -> None:
        super().__init__(
            f"{stream}: {what}. Nothing past that is applied. Stop the processors and run "
            f"`inorder recover {stream}`, which reads again what Kafka still holds."
        )


def advanced(stream: str, positions: Mapping[int, Position], header: Header) -> Position:
    """The position after a batch. Raises unless the batch follows on from what is applied."""
    at = position_in(positions, header.partition)
    if not same_topic(header.topic_id, at.topic_id):
        raise GapError(stream, replaced("the source topic", header.partition, at.position))
    if header.since > at.position:
        raise GapError(stream, missing("source", header.partition, at.position, header.since))
    marks = [mark for mark in (at.watermark, header.watermark) if mark is not None]
    return at.under(header.topic_id)._replace(
        position=max(at.position, header.position), watermark=max(marks, default=None)
    )


def position_in(positions: Mapping[int, Position], partition: int) -> Position:
    """A partition that was added later starts at 0."""
    other = next(iter(positions.values()))
    return positions.get(partition) or other._replace(start=0, position=0, watermark=None)


def unapplied(positions: Mapping[int, Position], topics: Topics, source: Topic) -> dict[int, range]:
    """By partition, the offsets that the source topic holds and that are not yet applied."""
    firsts = topics.firsts(source)
    applied = {p: at.position for p, at in positions.items() if same_topic(at.topic_id, source.id)}
    return {
        partition: range(max(firsts[partition], applied.get(partition, 0)), end)
        for partition, end in topics.ends(source).items()
    }


def lasting_id(positions: Mapping[int, Position], topic_id: str) -> str:
    """The ID under which a topic's records are stored, which an upgrade of Kafka leaves alone."""
    for at in positions.values():
        if same_topic(at.topic_id, topic_id):
            return at.first_topic_id or at.topic_id
    return topic_id


def missing(topic: str, partition: int, first: int, end: int) -> str:
    return f"offsets {first} to {end - 1} of {topic} partition {partition} were never read"


def replaced(topic: str, partition: int, offset: int) -> str:
    return (
        f"{topic} was created anew, and whatever the old one held from offset {offset} of "
        f"partition {partition} on was never read"
    )


def offsets(db: Database, stream: str) -> dict[int, Offset]:
    return {partition: Offset(*rest) for partition, *rest in db.run("offsets", stream)}


def all_offsets(db: Database) -> dict[tuple[str, int], Offset]:
    return {(stream, p): Offset(*rest) for stream, p, *rest in db.run("all_offsets")}


def move_offsets(
    db: Database, stream: str, expected: Mapping[int, Offset], moved: Mapping[int, Offset]
) -> None:
    """Raises `MovedError` unless they stood at `expected`. They stay locked until the commit."""
    rows = [(p, at.topic_id, at.next_offset, *expected[p]) for p, at in sorted(moved.items())]
    if db.run("move_offsets", stream, *map(list, zip(*rows, strict=True))).rowcount < len(rows):
        raise MovedError(f"The offsets of {stream} were moved by another sink or a restore.")


def positions(db: Database, stream: str) -> dict[int, Position]:
    return {partition: Position(*rest) for partition, *rest in db.run("positions", stream)}


def set_offsets(db: Database, stream: str, moved: Mapping[int, Offset]) -> None:
    db.run("set_offsets", stream, list(moved), *map(list, zip(*moved.values(), strict=True)))


def set_positions(db: Database, stream: str, moved: Mapping[int, Position]) -> None:
    if moved:
        db.run("set_positions", stream, list(moved), *map(list, zip(*moved.values(), strict=True)))
