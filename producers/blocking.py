"""The client for ordinary, threaded programs."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta
from multiprocessing.util import Finalize
from typing import Any, Self

from confluent_kafka import KafkaError, Message

from inorder.producers.connection import Connection, DeliveryError, Report, undelivered
from inorder.producers.records import Outgoing
from inorder.producers.timeline import After, Timeline
from inorder.schemas.settings import Settings
from inorder.schemas.source import E
from inorder.schemas.stream import Stream

POLL_EVERY_S = 0.05
MAX_FAILURES = 100_000

log = logging.getLogger("inorder.producer")
Failure = tuple[Stream[Any], Outgoing, KafkaError]


class Producer:
    """Sends events in the background. Share one among threads; a forked child may use it too.

    An event is safe once `flush` has returned or the `with` block has been left without an
    error. `timeout` is how long Kafka may take to acknowledge an event, retries included.
    """

    def __init__(
        self, settings: Settings | None = None, *, timeout: timedelta = timedelta(seconds=30)
    ) -> None:
        self._settings = settings or Settings.load()
        self._timeout_s = timeout.total_seconds()
        self._timeline = Timeline()
        self._sessions: dict[int, _Session] = {}
        self._session: _Session | None = None

    def send(self, stream: Stream[E], event: E | Mapping[str, Any], *, after: After = None) -> E:
        """Queue an event, and return it with its ID and time. Waits while the queue is full.

        With `after`, its time is moved forward if need be, so that it sorts after that event.
        """
        sent, record = self._timeline.encode(stream, event, after)
        self.send_records(stream, (record,))
        return sent

    def send_record(
        self,
        stream: Stream[Any],
        value: bytes,
        key: bytes | str | None,
        *,
        stamped: bool = False,
        timestamp_ms: int = 0,
    ) -> None:
        """Queue ready bytes, unchecked."""
        key = key.encode() if isinstance(key, str) else key
        self.send_records(stream, (Outgoing(value, key, stamped, timestamp_ms),))

    def send_records(self, stream: Stream[Any], records: Iterable[Outgoing]) -> None:
        """Queue ready records in order, unchecked."""
        session = self._session
        if session is None or session.connection.broken:
            session = self._connect()
        session.send(stream, records)

    def flush(self) -> None:
        """Return once Kafka has all that was sent. Otherwise raises `DeliveryError`.

        A failure is raised by the first flush after it, and by the sending thread's own.
        """
        if session := self._sessions.get(os.getpid()):
            session.flush()

    def close(self) -> None:
        """Flush and disconnect. A later `send` connects again."""
        self._session = None
        if session := self._sessions.pop(os.getpid(), None):
            session.at_exit.cancel()
            session.closed = True
            session.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> "_Session":
        # No lock, which a fork could copy while it is held: `setdefault` picks one winner.
        session = self._sessions.get(os.getpid())
        if session and session.connection.broken:
            self.close()
            session = None
        if session is None:
            new = _Session(self._settings, self._timeout_s)
            if (session := self._sessions.setdefault(os.getpid(), new)) is not new:
                new.at_exit.cancel()
        self._session = session
        return session


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.reports: dict[Stream[Any], Report] = {}


class _Session:
    """What one process has sent through a `Producer`, and what of it failed."""

    def __init__(self, settings: Settings, timeout_s: float) -> None:
        self.connection = Connection(settings, timeout_s, {"delivery.report.only.error": True})
        self._timeout_s = timeout_s
        self._mine = _PerThread()
        self._unreported: list[Failure] = []
        self._flushing = threading.Lock()
        self._poll_at = 0.0
        self.closed = False
        # Unlike `atexit`, this also runs when a multiprocessing child ends.
        self.at_exit = Finalize(None, self._flush_at_exit, exitpriority=0)

    def send(self, stream: Stream[Any], records: Iterable[Outgoing]) -> None:
        connection = self.connection
        if stream not in connection.routes:
            connection.find_topic(stream)
        report = self._mine.reports.get(stream) or self._reporter(stream)
        if self._flushing.locked():
            with self._flushing:  # or busy threads could keep a flush waiting for ever
                pass
        pending = iter(records)
        while waiting := connection.enqueue(stream, pending, report):
            while connection.enqueue(stream, [waiting], report):
                self._poll(0.01)
        if self.closed:  # by another thread, whose flush may have missed these
            self.flush()
        elif time.monotonic() > self._poll_at:
            self._poll(0)

    def flush(self) -> None:
        with self._flushing:
            if self.connection.client.flush(self._timeout_s + 2):
                self.connection.purge()
            failures = {id(f): f for f in (*_drain(self._unreported), *_drain(self._mine.failures))}
        if failures:
            stream, _, error = next(iter(failures.values()))
            raise undelivered(
                self.connection.explain(error, stream), [f[:2] for f in failures.values()]
            )

    def _poll(self, timeout_s: float) -> None:
        self.connection.client.poll(timeout_s)
        self._poll_at = time.monotonic() + POLL_EVERY_S
        if max(len(self._mine.failures), len(self._unreported)) >= MAX_FAILURES:
            self.flush()

    def _reporter(self, stream: Stream[Any]) -> Report:
        # `report` must not hold `self`: in a cycle, the client would outlive `close`.
        connection, mine, unreported = self.connection, self._mine.failures, self._unreported

        def report(error: KafkaError | None, message: Message) -> None:
            if error:
                if not unreported:
                    log.error("An event was not delivered: %s", connection.explain(error, stream))
                # A report has no headers. `stamped` keeps a resent event from being a conflict.
                failure = stream, Outgoing(message.value() or b"", message.key(), True), error
                mine.append(failure)
                unreported.append(failure)

        self._mine.reports[stream] = report
        return report

    def _flush_at_exit(self) -> None:
        try:
            self.flush()
        except DeliveryError as error:
            log.error("At exit, %s", error)


def _drain(failures: list[Failure]) -> list[Failure]:
    taken = failures[:]
    del failures[: len(taken)]
    return taken
