"""What Kafka says of a stream's two stages, and whether either is stuck."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from inorder.broker.topics import Topics, same_topic
from inorder.monitoring.reports import Report
from inorder.operations.recovery import truncation_problems
from inorder.processors.losses import compaction_problems, needs_recovery
from inorder.schemas import Stream
from inorder.sinks.worker import sink_group


class Applied(NamedTuple):
    """What the database holds of one source partition."""

    topic_id: str
    position: int
    advanced_at: datetime


@dataclass(frozen=True)
class Lag:
    """In offsets of the source topic, which are records but for transaction markers."""

    processor: int
    """Not yet read, or held in the reorder window."""
    sink: int
    """Released by a processor, and not yet in the tables."""


class Stages:
    """`applied` and `offsets` are the sinks' stored places in the source and the ordered topic."""

    def __init__(
        self,
        topics: Topics,
        stream: Stream[Any],
        applied: Mapping[int, Applied],
        offsets: Mapping[int, int],
    ) -> None:
        namespace = topics.cluster.settings.namespace
        self._topics, self._stream, self._applied = topics, stream, applied
        self._ordered, self._offsets = stream.ordered_topic(namespace), offsets
        self._source = source = topics.find(stream.source_topic(namespace))
        committed = topics.committed(stream.processor_group(namespace), source)
        ends = topics.ends(source)
        stored = {p: applied[p].position if p in applied else 0 for p in ends}
        # A processor commits a moment after it has published, so a sink can be ahead of it.
        self._released = {
            p: max(committed[p].offset if p in committed else 0, stored[p]) for p in ends
        }
        self._unreleased = _ahead(ends, self._released)
        self._unapplied = _ahead(self._released, stored)
        of_sinks = topics.committed(sink_group(namespace), topics.find(self._ordered))
        self.processor_reports = [Report.decode(at.metadata) for at in committed.values()]
        self._sink_reports = [Report.decode(at.metadata) for at in of_sinks.values()]
        self.lag = Lag(sum(self._unreleased.values()), sum(self._unapplied.values()))

    def problems(
        self, processors: int, sinks: int, now: datetime, patience: timedelta
    ) -> Iterator[str]:
        """Why records wait that are not going to move. A backlog that moves is no problem."""
        topics, stream, source = self._topics, self._stream, self._source
        if not all(same_topic(at.topic_id, source.id) for at in self._applied.values()):
            yield needs_recovery(stream, f"The topic {source.name} was created anew")
            return
        if self._unreleased and (lost := _ahead(topics.firsts(source), self._released)):
            yield needs_recovery(stream, f"Kafka has deleted unread records in {_partitions(lost)}")
        positions = {partition: at.position for partition, at in self._applied.items()}
        yield from truncation_problems(topics, stream, source, positions)
        yield from (f"Events may be lost, as {p}." for p in compaction_problems(topics, stream))
        for report in self.processor_reports * bool(processors) + self._sink_reports * bool(sinks):
            yield from report.problems
        waiting = self.lag.processor + self.lag.sink
        if self.lag.processor and not processors:
            yield f"No processor runs and {_wait(self.lag.processor)}; start `inorder processor`."
        if waiting and not sinks:
            yield f"No sink runs and {_wait(waiting)}; start `inorder sink`."
        silent, ignored = self._stalled(now - patience)
        idle = f"for {patience.total_seconds():g} s though records wait; see its log."
        if silent and processors:
            yield f"A processor has published nothing for {_partitions(silent)} {idle}"
        if ignored and sinks:
            yield f"A sink has applied nothing from {_partitions(ignored)} {idle}"

    def _stalled(self, since: datetime) -> tuple[list[int], list[int]]:
        """The partitions whose processor, and those whose sink, has stood still `since`.

        Whatever its window holds, a processor writes a batch for each partition every few seconds.
        """
        still = [
            p
            for p in self._unreleased | self._unapplied
            if p in self._applied and self._applied[p].advanced_at < since
        ]
        if not still:
            return [], []
        ordered = self._topics.find(self._ordered)
        recent, ends = self._topics.at(ordered, since), self._topics.ends(ordered)
        targets = {p: p % ordered.partitions for p in still}
        silent = [p for p, target in targets.items() if recent[target] == ends[target]]
        ignored = [
            p for p, target in targets.items() if self._offsets.get(target, 0) < recent[target]
        ]
        return (
            [p for p in silent if p in self._unreleased],
            [p for p in ignored if p in self._unapplied],
        )


def _ahead(these: Mapping[int, int], those: Mapping[int, int]) -> dict[int, int]:
    return {p: at - those[p] for p, at in these.items() if at > those[p]}


def _wait(records: int) -> str:
    return "1 record waits" if records == 1 else f"{records:,} records wait"


def _partitions(numbers: Iterable[int]) -> str:
    listed = sorted(numbers)
    return f"partition{'s' * (len(listed) > 1)} {', '.join(map(str, listed))}"
