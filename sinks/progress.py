"""How far a stream has come, stored in the same transactions as its rows."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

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


class GapError(InorderError):
    """Records are missing between what is applied and what Kafka now offers."""

    def __init__(self, stream: str, what: str) -> None:
        super().__init__(
            f"{stream}: {what}. Nothing past that is applied. Stop the processors and run "
            f"`inorder recover {stream}`, which reads again what Kafka still holds."
        )


def advanced(stream: str, positions: Mapping[int, Position], header: Header) -> Position:
    """The position after a batch. Raises unless the batch follows on from what is applied."""
    topic_id = next(iter(positions.values())).topic_id
    at = positions.get(header.partition, Position(topic_id, 0, 0))  # a partition added later
    if header.topic_id != topic_id:
        raise GapError(stream, replaced("the source topic", header.partition, at.position))
    if header.since > at.position:
        raise GapError(stream, missing("source", header.partition, at.position, header.since))
    marks = [mark for mark in (at.watermark, header.watermark) if mark is not None]
    return Position(topic_id, at.start, max(at.position, header.position), max(marks, default=None))


def missing(topic: str, partition: int, first: int, end: int) -> str:
    return f"offsets {first} to {end - 1} of {topic} partition {partition} were never read"


def replaced(topic: str, partition: int, offset: int) -> str:
    return (
        f"{topic} was created anew, and whatever the old one held from offset {offset} of "
        f"partition {partition} on was never read"
    )


def offsets(db: Database, stream: str) -> dict[int, Offset]:
    return {partition: Offset(*rest) for partition, *rest in db.run("offsets", stream)}


def lock_offsets(db: Database, stream: str, partitions: Collection[int]) -> dict[int, Offset]:
    found = db.run("lock_offsets", stream, list(partitions))
    return {partition: Offset(*rest) for partition, *rest in found}


def positions(db: Database, stream: str) -> dict[int, Position]:
    return {partition: Position(*rest) for partition, *rest in db.run("positions", stream)}


def set_offsets(db: Database, stream: str, moved: Mapping[int, Offset]) -> None:
    db.run("set_offsets", stream, list(moved), *map(list, zip(*moved.values(), strict=True)))


def set_positions(db: Database, stream: str, moved: Mapping[int, Position]) -> None:
    if moved:
        db.run("set_positions", stream, list(moved), *map(list, zip(*moved.values(), strict=True)))
