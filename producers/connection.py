"""One process's connection to Kafka, which both clients send through."""

import atexit
import gc
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from inorder.broker.clients import CONNECT_TIMEOUT_S, Cluster
from inorder.producers.forks import after_fork
from inorder.producers.headers import Extract, extractor_for
from inorder.producers.records import Outgoing, check_writable
from inorder.schemas.errors import InorderError, InvalidEventError, UnreachableError
from inorder.schemas.rows import STAMPED_HEADER
from inorder.schemas.settings import Settings
from inorder.schemas.stream import Stream

NEW_TOPIC_WAIT_S = 1  # a broker learns of a topic a moment after it is created
QUEUE = {"queue.buffering.max.messages": 100_000, "queue.buffering.max.kbytes": 64 << 10}

Report = Callable[[KafkaError | None, Message], None]
_STAMPED: Any = [(STAMPED_HEADER, b"")]
_OUTAGES = {KafkaError._MSG_TIMED_OUT, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}
_NO_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_inherited: list[object] = []


class DeliveryError(InorderError):
    """Kafka did not acknowledge some events. It may hold them; sending them again is safe."""

    undelivered: Sequence[tuple[Stream[Any], Outgoing]] = ()


class _OutageError(DeliveryError, UnreachableError):
    pass


class Connection:
    """A librdkafka producer. A forked child finds it `broken`, and must make its own."""

    def __init__(self, settings: Settings, timeout_s: float, tuning: Mapping[str, Any]) -> None:
        self._cluster = Cluster(settings)
        limit = {"message.timeout.ms": max(round(timeout_s * 1000), 100)}
        self.client = self._cluster.producer({**QUEUE, **limit, **tuning})
        self.routes: dict[Stream[Any], tuple[str, Extract | None]] = {}
        self.broken = False
        self.pid = os.getpid()
        after_fork(self, Connection._leave_to_parent)

    def find_topic(self, stream: Stream[Any]) -> None:
        """Add the stream to `routes`. Blocks until Kafka has confirmed that its topic exists."""
        check_writable(stream)
        topic = stream.source_topic(self._cluster.settings.namespace)
        self._cluster.reach(self.client)
        deadline = time.monotonic() + NEW_TOPIC_WAIT_S
        try:
            while error := self.client.list_topics(topic, CONNECT_TIMEOUT_S).topics[topic].error:
                if time.monotonic() > deadline:
                    raise self.explain(error, stream)
                time.sleep(0.1)
        except KafkaException as failure:
            raise self.explain(failure.args[0], stream) from None
        self.routes[stream] = topic, extractor_for(stream)

    def enqueue(
        self, stream: Stream[Any], records: Iterable[Outgoing], report: Report
    ) -> Outgoing | None:
        """Queue records, and return the first that does not fit. `client.poll` calls `report`."""
        produce, (topic, extract) = self.client.produce, self.routes[stream]
        try:
            for record in records:
                value, key, stamped, timestamp_ms = record
                if stamped or timestamp_ms or extract:
                    key, headers = extract(value, key) if extract else (key, [])
                    headers += _STAMPED if stamped else []
                    produce(topic, value, key, -1, report, timestamp=timestamp_ms, headers=headers)
                else:
                    produce(topic, value, key, -1, report)  # keywords cost a third more
        except BufferError:
            return record
        except KafkaException as failure:
            raise self.explain(failure.args[0], stream) from None
        return None

    def explain(self, error: KafkaError, stream: Stream[Any]) -> InorderError:
        if error.code() in _NO_TOPIC:
            topic = stream.source_topic(self._cluster.settings.namespace)
            cure = "create it, or correct topic=" if stream.topic else "run `inorder migrate`"
            return InorderError(f"Kafka has no topic {topic!r}; {cure}.")
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return InvalidEventError("the record is larger than Kafka's message size limit")
        if error.code() in _OUTAGES:
            return self._cluster.unreachable(None)
        if error.code() == KafkaError._FATAL:
            self.broken = True
        return self._cluster.explain(error)

    def purge(self) -> None:
        """Report whatever is still queued as undelivered."""
        self.client.purge()
        self.client.flush(1)

    def _leave_to_parent(self) -> None:
        """Never free the client: that would wait for threads and locks that the fork left behind.

        The list keeps it while the child runs. At exit the list, which holds itself, could be
        freed only by the garbage collector, and `gc.freeze` has told that to leave it.
        """
        self.broken = True
        if not _inherited:
            _inherited.append(_inherited)
            atexit.register(gc.freeze)
        _inherited.append(self.client)


def undelivered(cause: InorderError, records: list[tuple[Stream[Any], Outgoing]]) -> DeliveryError:
    """An error that is also an `UnreachableError` if `cause` is one."""
    kind = _OutageError if isinstance(cause, UnreachableError) else DeliveryError
    count = "1 event was" if len(records) == 1 else f"{len(records):,} events were"
    error = kind(f"{count} not delivered: {cause}")
    error.undelivered = records
    return error
