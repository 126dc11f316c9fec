"""How each stream is doing, from PostgreSQL and Kafka. No worker is asked."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from inorder.broker.clients import Cluster
from inorder.broker.topics import MissingTopicError, Topics
from inorder.monitoring.reports import Reorder
from inorder.operations.status.lag import Applied, Lag, Stages
from inorder.operations.status.members import MembersApart, members
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Settings, Stream
from inorder.sinks import activity, progress, registry, upkeep
from inorder.sinks.worker import sink_group

PATIENCE = timedelta(seconds=60)
MOST_COUNTED = 100_000
"""Rows of a table at which counting stops."""


@dataclass(frozen=True)
class Counts:
    """What became of the records in a period."""

    applied: int
    late: int
    """Of those applied, the events whose window had been released."""
    repeated: int
    repaired: int
    """Keys that were folded again from their history."""
    dead: int
    skipped: int
    """Records that the declaration passes over on purpose."""


@dataclass(frozen=True)
class Stored:
    """What the database alone knows of a stream."""

    at: datetime
    complete_through: datetime | None
    events_per_s: float
    counts: Counts
    dead_letters: int
    anomalies: int
    unrolled_deltas: int
    notices: list[str]
    """What deserves a look, though nothing is stuck."""

    @property
    def staleness(self) -> timedelta | None:
        through = self.complete_through
        return max(timedelta(0), self.at - through) if through else None


@dataclass(frozen=True)
class Status(Stored):
    stream: str
    lag: Lag | None
    """None if the topic is gone."""
    processors: int
    sinks: int
    reorder: Reorder
    reorder_from: Literal["processors", "settings"]
    problems: list[str]
    """What is stuck, and the cure."""


class Monitor:
    """Connects to Kafka when first asked. Not to be shared between threads."""

    def __init__(
        self, settings: Settings, patience: timedelta = PATIENCE, *, lasting: bool = False
    ) -> None:
        """`lasting` is for a process that must outlive a broker's restart."""
        self._members = MembersApart() if lasting else members
        self._settings, self._patience = settings, patience

    @cached_property
    def _topics(self) -> Topics:
        return Topics(Cluster(self._settings))

    def status(self, db: Database, stream: Stream[Any], period: timedelta) -> Status:
        """Counts cover the last `period`, which at most is the day that is kept."""
        with db.transaction(snapshot=True):
            registry.check(db, stream)
            stored = _stored(db, stream, period)
            applied = {p: Applied(*rest) for p, *rest in db.run("applied_positions", stream.name)}
            offsets = {p: at.next_offset for p, at in progress.offsets(db, stream.name).items()}
        namespace = self._settings.namespace
        processors = self._members(self._topics, stream.processor_group(namespace))
        sinks = self._members(self._topics, sink_group(namespace))
        lag, announced = None, []
        ordered = stream.ordered_topic(namespace)
        try:
            stages = Stages(self._topics, stream, applied, offsets)
            lag = stages.lag
            problems = list(stages.problems(len(processors), len(sinks), stored.at, self._patience))
            announced = [r.reorder for r in stages.processor_reports if r.reorder and processors]
            if sinks and all(topics is not None and ordered not in topics for topics in sinks):
                problems.append(
                    f"No running sink has this declaration of {stream.name}; start the sinks again "
                    "with the current INORDER_STREAMS."
                )
        except MissingTopicError as missing:
            problems = [str(missing)]
        with suppress(MissingTopicError):
            if self._topics.config(source := stream.source_topic(namespace)) is None:
                stored.notices.append(
                    f"Compaction of {source} would go unnoticed; grant DescribeConfigs on it."
                )
        configured = Reorder.configured(stream, self._settings)
        return Status(
            **vars(stored),
            stream=stream.name,
            lag=lag,
            processors=len(processors),
            sinks=len(sinks),
            reorder=min(announced, key=lambda reorder: reorder.tolerated, default=configured),
            reorder_from="processors" if announced else "settings",
            problems=list(dict.fromkeys(problems)),
        )


def as_json(value: Any) -> Any:
    """A dataclass as plain values. A duration becomes seconds, under a name that ends in `_s`."""
    if hasattr(value, "__dataclass_fields__"):
        durations = {n for n, f in value.__dataclass_fields__.items() if "timedelta" in str(f.type)}
        return {f"{n}_s" if n in durations else n: as_json(v) for n, v in vars(value).items()}
    match value:
        case list():
            return [as_json(item) for item in value]
        case timedelta():
            return value.total_seconds()
        case datetime():
            return value.isoformat()
    return value


def count_rows(db: Database, relation: str, most: int = MOST_COUNTED) -> int:
    return int(db.value("count_rows", most, relation=quote(relation)))


def _stored(db: Database, stream: Stream[Any], period: timedelta) -> Stored:
    ((at, through, rate, dead_letters, anomalies),) = db.run(
        "stream_standing", stream.name, stream.table_names, MOST_COUNTED
    )
    ((*counts,),) = db.run("activity_counts", stream.name, period)
    unrolled = min(MOST_COUNTED, sum(count_rows(db, name) for name in upkeep.queues(db, stream)))
    notices = activity.notices(db, stream)
    return Stored(at, through, rate, Counts(*counts), dead_letters, anomalies, unrolled, notices)
