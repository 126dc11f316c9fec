"""Publishes a stream's batches. None lands on the ordered topic once an earlier one has failed."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException, Message

from inorder.broker.clients import MESSAGE_BYTES, Cluster
from inorder.broker.topics import Topic
from inorder.processors.core import Output
from inorder.schemas import InorderError, Settings

STALLED_AFTER_S = 10

_TUNING = {
    "compression.type": "none",
    "linger.ms": 0,
    "queue.buffering.max.kbytes": 32 << 10,
    "topic.metadata.refresh.interval.ms": 300_000,
}
_REQUIRED = {
    "message.timeout.ms": 0,  # a batch is retried for ever
    "enable.gapless.guarantee": True,
    "message.max.bytes": MESSAGE_BYTES,
}


class Publisher:
    """Once it has raised, it is of no further use."""

    def __init__(self, settings: Settings, topic: Topic, stop: threading.Event) -> None:
        self.topic, self._stop = topic, stop
        self._cluster = Cluster(settings)
        self._producer = self._cluster.producer(_TUNING, _REQUIRED)
        self._failure: KafkaError | None = None
        self._moved_at = 0.0
        self.pending = 0
        """The batches that Kafka has yet to acknowledge."""

    @property
    def is_stalled(self) -> bool:
        return self.pending > 0 and time.monotonic() > self._moved_at + STALLED_AFTER_S

    def publish(self, output: Output, then: Callable[[], None]) -> None:
        """`serve` calls `then` once Kafka has the batch."""

        def delivered(error: KafkaError | None, _: Message) -> None:
            self._failure = self._failure or error
            if not self._failure:
                self.pending, self._moved_at = self.pending - 1, time.monotonic()
                then()

        if not self.pending:
            self._moved_at = time.monotonic()
        self.pending += 1
        partition = output.partition % self.topic.partitions
        while not self._stop.is_set():
            with suppress(BufferError), self._explaining():
                self._producer.produce(
                    self.topic.name, output.value, partition=partition, on_delivery=delivered
                )
                return
            self.serve(0.1)

    def serve(self, timeout: float = 0) -> None:
        with self._explaining():
            self._producer.poll(timeout)
            if self._failure:
                raise KafkaException(self._failure)
        self._cluster.check()

    def close(self, timeout: float) -> None:
        """Give up on whatever Kafka has not acknowledged by then."""
        with suppress(KafkaException):
            self._producer.flush(timeout)
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
            self._producer.poll(0)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise InorderError(
                f"Kafka refused a batch for {self.topic.name} ({error.args[0].str()}); check that "
                "the topic takes records of 1 MB from this user."
            ) from None
