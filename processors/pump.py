"""Connects one stream's `Processor` to Kafka.

The order that nothing may break: a batch is published, the broker acknowledges it, and only then
is its position committed.
"""

import logging
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from inorder.broker.readers import GroupReader
from inorder.broker.topics import Topic, Topics, TopicWatch
from inorder.monitoring.health import PULSE
from inorder.monitoring.metrics import HELD_BYTES, RECORDS_READ
from inorder.monitoring.reorder import Reorder
from inorder.processors.core import Fetch, Output, Processor
from inorder.processors.formats import decoder_for
from inorder.processors.records import Records
from inorder.schemas import InorderError, Stream
from inorder.schemas.errors import UnreachableError

MAX_RECORDS = 20_000
MAX_BYTES = 16 << 20
IDLE_S = 0.25
LINGER_S = 0.02
FLUSH_S = 2

log = logging.getLogger("inorder.processor")


class Pump:
    def __init__(self, topics: Topics, stream: Stream[Any], stop: threading.Event) -> None:
        cluster, settings = topics.cluster, topics.cluster.settings
        self.stream, self._topics, self._stop = stream, topics, stop
        self._source = topics.find(stream.source_topic(settings.namespace))
        self._ordered = topics.find(stream.ordered_topic(settings.namespace))
        self._watch = TopicWatch(topics, [self._source, self._ordered])
        self._decoder = decoder_for(stream, settings)
        self._group = stream.processor_group(settings.namespace)
        self._reorder = stream.reorder_under(settings)
        self._producer = cluster.producer(
            {"compression.type": "none", "linger.ms": 2, "queue.buffering.max.kbytes": 32 << 10},
            # A batch is retried for ever, and none may land once an earlier one has failed.
            required={"message.timeout.ms": 0, "enable.gapless.guarantee": True},
        )
        tuning = {
            "client.id": Reorder.of(*self._reorder).client_id,
            "queued.min.messages": 1,  # one fetch ahead
            "fetch.queue.backoff.ms": 4,
            "fetch.max.bytes": 1 << 20,
        }
        self._reader = GroupReader(cluster, self._group, [self._source.name], tuning)
        self._processor: Processor | None = None
        self._starts: dict[int, int] = {}
        self._last_read = 0.0
        self._unread = 0

    def fetch(self) -> Fetch | None:
        """Wait a moment for records. None while there is nothing to read from."""
        self._serve_producer(0)
        if replaced := self._watch.replaced():
            raise self._replaced(replaced)
        if self._reader.assigned and not self._reader.reading:
            self._start()
        due_in = (
            self._processor.buffer.next_due() / 1e6 - time.time() if self._processor else IDLE_S
        )
        timeout = min(IDLE_S, max(LINGER_S, due_in), 0.01 if len(self._producer) else IDLE_S)
        # A backlog is taken in full batches, even if its records are so large that few fit a fetch.
        patience = IDLE_S if self._unread > MAX_RECORDS else 0
        lots = self._reader.poll(timeout, LINGER_S, MAX_RECORDS, MAX_BYTES, patience=patience)
        records = Records.from_messages(self._source.id, lots)
        if not self._reader.reading:
            self._processor = None
            return None
        if records:
            RECORDS_READ.labels(self.stream.name).inc(len(records))
            self._last_read = time.monotonic()
        positions = self._starts | {p: at for (_, p), at in self._reader.positions().items()}
        unread = {
            partition: self._unread_from(partition, at) for partition, at in positions.items()
        }
        self._unread = sum(count or 0 for count in unread.values())
        return Fetch(
            time.time_ns() // 1000,
            records,
            positions,
            {partition for partition, count in unread.items() if count != 0},
        )

    def process(self, fetch: Fetch) -> None:
        """Reorder and aggregate what was fetched, and publish what that releases."""
        assert self._processor
        try:
            for output in self._processor.step(fetch):
                self._publish(output)
            HELD_BYTES.labels(self.stream.name).set(self._processor.buffer.size)
        except UnreachableError as outage:  # of a schema registry: read the same records again
            log.warning("Waiting: %s", outage)
            self._reader.stop_reading()
            self._stop.wait(1)

    def close(self) -> None:
        """Commit what Kafka acknowledges within a moment, and leave the group."""
        with suppress(KafkaException):
            self._producer.flush(FLUSH_S)
            self._producer.purge(blocking=False)
        self._reader.close()

    def _start(self) -> None:
        try:
            self._source = self._refreshed()
            committed = self._topics.committed(self._group, self._source)
            firsts, ends = self._topics.firsts(self._source), self._topics.ends(self._source)
            self._starts = {p: committed.get(p, firsts[p]) for _, p in self._reader.assigned}
        except (UnreachableError, KeyError) as outage:  # KeyError: a broker lags on a new partition
            log.warning("Waiting to read %s: %s", self._source.name, outage)
            return
        for partition, start in self._starts.items():
            if not firsts[partition] <= start <= ends[partition]:
                # The sinks see the jump, and stop until someone has decided what to do about it.
                log.error(
                    "%s partition %d now holds offsets %d to %d, but reading had reached %d.",
                    *(self._source.name, partition, firsts[partition], ends[partition], start),
                )
                self._starts[partition] = firsts[partition]
        self._processor = Processor(
            self.stream, self._decoder, self._reorder, self._source.id, self._starts
        )
        self._processor.buffer.credit_backlog(ends)
        self._last_read = time.monotonic()
        self._reader.start_at({(self._source.name, p): at for p, at in self._starts.items()})
        log.info("Reading %s, partitions %s.", self._source.name, sorted(self._starts))

    def _refreshed(self) -> Topic:
        """The source with any added partitions."""
        found = self._topics.find(self._source.name)
        if found.id != self._source.id:
            raise self._replaced(found)
        return found

    def _replaced(self, topic: Topic) -> InorderError:
        return InorderError(
            f"The topic {topic.name} was deleted or created anew; stop the processors and "
            f"run `inorder migrate`, then `inorder recover {self.stream.name}`."
        )

    def _unread_from(self, partition: int, position: int) -> int | None:
        """None if unknown. An open transaction keeps the end out of reach, so idle means none."""
        end = self._reader.known_end((self._source.name, partition))
        if end < 0:
            return None
        return max(0, end - position) if time.monotonic() < self._last_read + 1 else 0

    def _publish(self, output: Output) -> None:
        while not self._stop.is_set():
            try:
                self._producer.produce(
                    self._ordered.name,
                    output.value,
                    partition=output.partition % self._ordered.partitions,
                    on_delivery=partial(self._acknowledged, output.partition, output.position),
                )
                return
            except BufferError:
                self._serve_producer(0.1)
            except KafkaException as error:
                raise self._refused(error.args[0]) from None

    def _serve_producer(self, timeout: float) -> None:
        try:
            self._producer.poll(timeout)
        except KafkaException as error:
            raise self._refused(error.args[0]) from None
        self._topics.cluster.check()
        PULSE.beat(self.stream.name, ready=self._topics.cluster.is_answering)

    def _acknowledged(
        self, partition: int, position: int, error: KafkaError | None, _: Message
    ) -> None:
        if error is None:
            self._reader.commit_soon((self._source.name, partition), position)
        elif not self._stop.is_set():
            raise self._refused(error)

    def _refused(self, error: KafkaError) -> InorderError:
        return InorderError(
            f"Kafka refused a batch for {self._ordered.name} ({error.str()}); check that the topic "
            "takes records of 1 MB from this user, then start the processor again."
        )
