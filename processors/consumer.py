"""Connects one stream's `Processor` to Kafka.

The order that nothing may break: a batch is published, the broker acknowledges it, and only then
is its position committed. After any failure, the stream starts again from those positions.
"""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

from inorder.broker import truncation
from inorder.broker.clients import Cluster
from inorder.broker.readers import GroupReader
from inorder.broker.topics import UNKNOWN_ID, Commit, Topic, same_topic
from inorder.monitoring.health import Task
from inorder.monitoring.metrics import HELD_BYTES, RECORDS_READ
from inorder.monitoring.reports import Reorder, Report
from inorder.processors.core import HEARTBEAT, Fetch, Processor
from inorder.processors.formats import decoder_for
from inorder.processors.losses import compaction_problems, needs_recovery
from inorder.processors.publisher import Publisher
from inorder.processors.records import Records
from inorder.processors.watchdog import FAILURES, ProblemsOf, Watchdog
from inorder.schemas import InorderError, Stream
from inorder.schemas.errors import UnreachableError

MAX_RECORDS = 20_000
MAX_BYTES = 16 << 20
GATHER_RECORDS, PATIENCE_S = 2_000, 0.25
"""Each fetch has a fixed cost, so about this many records gather first, unless something is due."""
LONGEST_GAP_S = 0.9
"""Between fetches. A record that misses one still has all of its wait counted as held."""
LINGER_S = 0.015
"""Long enough for Kafka to hand over what has gathered."""
SLACK_S = 0.02
"""After a window's first event is due, for all partitions to close that window together."""
FLUSH_S = 2
RETRY_S = 1, 5
SETTINGS_S = 60

_TUNING = {
    "queued.min.messages": 1,  # one fetch ahead
    "fetch.queue.backoff.ms": 4,
    "fetch.max.bytes": 1 << 20,
}

log = logging.getLogger("inorder.processor")


class IdlePace(NamedTuple):
    """How often a stream with no traffic does anything. With many streams, each does less."""

    poll_s: float
    """It notices a signal or a rebalance this soon."""
    heartbeat_us: int

    @classmethod
    def among(cls, streams: int) -> Self:
        return cls(min(max(0.25, streams / 12), 1), HEARTBEAT * (2 if streams > 20 else 1))


class _Stage:
    """A failure counts as over once the stream has come as far as it had before."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.reached: dict[int, int] = {}
        self.furthest: dict[int, int] = {}

    def reach(self, positions: Mapping[int, int]) -> None:
        self.reached.update(positions)
        self.furthest.update({p: max(at, self.furthest.get(p, 0)) for p, at in positions.items()})

    @property
    def is_past_failure(self) -> bool:
        return all(self.reached.get(p, at) >= at for p, at in self.furthest.items())


class StreamConsumer:
    """One thread calls `fetch` and `process` in turn. Neither raises for the stream's troubles."""

    def __init__(
        self, stream: Stream[Any], watchdog: Watchdog, stop: threading.Event, pace: IdlePace
    ) -> None:
        self.stream, self._watchdog, self._stop, self._pace = stream, watchdog, stop, pace
        self._topics, self._health = watchdog.topics, watchdog.health
        self._settings = settings = self._topics.cluster.settings
        self._source = Topic(stream.source_topic(settings.namespace), UNKNOWN_ID, 0)
        self._decoder = decoder_for(stream, settings)
        self._reorder = Reorder.configured(stream, settings)
        hop_s = self._reorder.hop.total_seconds()
        self._longest_gap_s = min(LONGEST_GAP_S, max(hop_s / 5, min(hop_s, PATIENCE_S)))
        group = stream.processor_group(settings.namespace)
        tuning = _TUNING | {
            "fetch.wait.max.ms": int(2000 * pace.poll_s),
            "heartbeat.interval.ms": max(1000, int(1500 * pace.poll_s)),
        }
        self._reader = GroupReader(Cluster(settings), group, tuning)
        self._reader.subscribe([self._source.name])
        self._publisher: Publisher | None = None
        self._processor: Processor | None = None
        self._read: dict[int, Commit] = {}
        self._generation = self._unread = 0
        self._retry_at = self._read_at = self._settings_at = 0.0
        self._gather_s = 0.0
        self._starting = Task(stream.name, "finding its offsets")
        self._processing = _Stage(Task(stream.name, "reading records"))
        self._publishing = _Stage(Task(stream.name, "publishing batches"))

    def fetch(self) -> Fetch | None:
        """Wait until there are records, or something is due. None once the worker stops."""
        while not self._stop.is_set():
            if self._publisher:
                with self._surviving(self._publishing.task):
                    self._serve(self._publisher)
            if not self._processor:
                with self._surviving(self._starting):
                    self._start()
                continue
            with self._surviving(self._processing.task):
                if fetch := self._look(self._processor):
                    return fetch
        return None

    def process(self, fetch: Fetch) -> None:
        """Reorder and aggregate what was fetched, and publish what that releases."""
        assert self._processor
        assert self._publisher
        self._processing.reach(fetch.positions)
        working = self._health.attempt(Task(self.stream.name, "processing records"))
        with self._surviving(self._processing.task), working:
            outputs = list(self._processor.step(fetch))
            self._publishing.reach({output.partition: output.position for output in outputs})
            for output in outputs:
                place = self._source.name, output.partition
                reached = Commit(output.position, self._read[output.partition].epoch)
                self._publisher.publish(output, partial(self._reader.commit_soon, place, reached))
            HELD_BYTES.labels(self.stream.name).set(self._processor.buffer.size)
            if self._processing.is_past_failure:
                self._health.resolve(self._processing.task)

    def report(self, problems_of: ProblemsOf) -> None:
        report = Report(problems_of(self.stream.name), self._reorder)
        self._reader.annotate({self._source.name: report.encode()})

    def close(self) -> None:
        """Commit what Kafka acknowledges within a moment, and leave the group."""
        if self._publisher:
            self._publisher.close(FLUSH_S)
        self._reader.close()

    def _look(self, processor: Processor) -> Fetch | None:
        if time.monotonic() >= self._settings_at:
            self._check_compaction()
        due_in = processor.next_due() / 1e6 + SLACK_S - time.time()
        first = []
        if self._gather_s:
            self._stop.wait(min(due_in, self._gather_s))
        elif not self._unread:
            first = self._reader.wait(max(0, min(due_in, self._pace.poll_s)))
        if self._generation != self._reader.generation or self._watchdog.is_replaced(self._source):
            self._drop()
            return None
        if not (first or self._gather_s or self._unread or due_in <= self._pace.poll_s):
            return None
        # A backlog is taken in full batches, even if its records are so large that few fit a fetch.
        patience = PATIENCE_S if self._unread > MAX_RECORDS else 0
        lots = self._reader.lots(MAX_RECORDS, MAX_BYTES, LINGER_S, patience)
        records = Records.from_messages(self._source.id, chain([first], lots))
        if self._generation != self._reader.generation:
            return None
        gathered_in_s = time.monotonic() - self._read_at
        if records:
            RECORDS_READ.labels(self.stream.name).inc(len(records))
            self._read_at = time.monotonic()
        for (_, partition), at in self._reader.positions().items():
            self._read[partition] = Commit(at.offset, max(at.epoch, self._read[partition].epoch))
        positions = {partition: at.offset for partition, at in self._read.items()}
        unread = {p: self._unread_from(p, at) for p, at in positions.items()}
        self._unread = sum(count or 0 for count in unread.values())
        self._gather_s = 0
        if records and self._unread < GATHER_RECORDS and len(records) < MAX_RECORDS:
            self._gather_s = min(gathered_in_s * GATHER_RECORDS / len(records), self._longest_gap_s)
        behind = {partition for partition, count in unread.items() if count != 0}
        return Fetch(time.time_ns() // 1000, records, positions, behind)

    def _start(self) -> None:
        reader, name = self._reader, self._source.name
        if self._generation != reader.generation:
            self._processing.furthest, self._publishing.furthest = {}, {}
        self._generation = reader.generation
        if not reader.assigned or time.monotonic() < self._retry_at:
            reader.wait(self._pace.poll_s)
            if not reader.assigned:
                self._watchdog.check(name)
                for task in (self._starting, self._processing.task, self._publishing.task):
                    self._health.resolve(task)
            return
        with self._health.attempt(self._starting):
            if not same_topic((found := self._watchdog.find(name)).id, self._source.id):
                raise InorderError(
                    needs_recovery(self.stream, f"The topic {name} was created anew")
                )
            self._source = found
            ordered = self._watchdog.find(self.stream.ordered_topic(self._settings.namespace))
            if not self._publisher or self._publisher.topic != ordered:
                self._publisher = Publisher(self._settings, ordered, self._stop)
            self._read = self._starts()
            starts = {partition: at.offset for partition, at in self._read.items()}
            reorder = self.stream.reorder_under(self._settings)
            processor = Processor(
                self.stream,
                self._decoder,
                reorder,
                self._source.id,
                starts,
                self._pace.heartbeat_us,
            )
            processor.buffer.credit_backlog(self._topics.ends(self._source))
            reader.start_at({(name, partition): at for partition, at in starts.items()})
        self._processor, self._read_at = processor, time.monotonic()
        self._unread, self._gather_s = 0, 0
        self._processing.reached, self._publishing.reached = dict(starts), dict(starts)
        log.info("Reading %s, partitions %s.", name, sorted(starts))

    def _starts(self) -> dict[int, Commit]:
        source, committed = self._source, self._reader.committed(self._topics, self._source)
        firsts, starts = self._topics.firsts(source), {}
        for place in self._reader.assigned:
            if (first := firsts.get(partition := place[1])) is None:
                raise InorderError(
                    f"A broker does not yet know {source.name} partition {partition}."
                )
            starts[partition] = at = committed.get(partition, Commit(first))
            self._reader.commit_soon(place, at)  # to carry the report
            if at.offset < first:  # the sinks see the jump, and wait for someone to accept it
                lost = at.offset, first - 1, source.name, partition
                log.error("Offsets %d to %d of %s partition %d expired unread.", *lost)
                starts[partition] = Commit(first)
        cuts = truncation.truncations(self._topics, self._reader.group, source, starts)
        for partition, offset in cuts.items():
            lost_from = truncation.describe(source, partition, offset)
            raise InorderError(needs_recovery(self.stream, lost_from))
        return starts

    def _check_compaction(self) -> None:
        """Reading goes on, since a reader that stopped would lose more."""
        task = Task(self.stream.name, "checking its topics' settings")
        self._settings_at = time.monotonic() + SETTINGS_S
        with suppress(UnreachableError):
            if problems := compaction_problems(self._topics, self.stream):
                self._health.fail(task, f"Events may be lost, as {problems[0]}.")
            else:
                self._health.resolve(task)

    def _unread_from(self, partition: int, position: int) -> int | None:
        """None if unknown. An open transaction keeps the end out of reach, so idle means none."""
        end = self._reader.known_end((self._source.name, partition))
        if end < 0:
            return None
        return max(0, end - position) if time.monotonic() < self._read_at + 1 else 0

    def _serve(self, publisher: Publisher) -> None:
        publisher.serve()
        name, task = publisher.topic.name, self._publishing.task
        if self._watchdog.is_replaced(publisher.topic):
            raise InorderError(f"The topic {name} was deleted or created anew.")
        if publisher.is_stalled:
            self._health.fail(task, f"Kafka acknowledges no batch for {name}; check its brokers.")
        elif self._processor and not publisher.pending and self._publishing.is_past_failure:
            self._health.resolve(task)

    @contextmanager
    def _surviving(self, task: Task) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            if not self._reader.cluster.forgive():
                raise
            failing_s = self._health.fail(task, error)
            self._retry_at = time.monotonic() + min(RETRY_S[0] + failing_s / 4, RETRY_S[1])
            if self._publisher:
                self._publisher.close(0)
            self._publisher = None
            self._drop()

    def _drop(self) -> None:
        """Forget all that is held, to read it again."""
        self._processor = None
        self._reader.start_at({})
