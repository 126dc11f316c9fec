"""The client for asyncio programs."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Self

from confluent_kafka import KafkaError

from inorder.producers.connection import Connection, undelivered
from inorder.producers.records import Outgoing
from inorder.producers.timeline import After, Timeline
from inorder.schemas.settings import Settings
from inorder.schemas.source import E
from inorder.schemas.stream import Stream

POLL_EVERY_S = 0.001
_TIMED_OUT = KafkaError(KafkaError._MSG_TIMED_OUT)


class Receipt(NamedTuple):
    """Where Kafka keeps a record."""

    partition: int
    offset: int
    timestamp_ms: int


class AsyncProducer:
    """Each send returns once Kafka has the event, so there is nothing to flush.

    Concurrent sends share requests. Use it from one event loop at a time. A send that Kafka has
    not acknowledged within `timeout` raises an error that is an `UnreachableError`.
    """

    def __init__(
        self, settings: Settings | None = None, *, timeout: timedelta = timedelta(seconds=30)
    ) -> None:
        self._settings = settings or Settings.load()
        self._timeout_s = timeout.total_seconds()
        self._timeline = Timeline()
        self._connection: Connection | None = None
        self._lookups: dict[Stream[Any], asyncio.Task[None]] = {}
        self._poller: asyncio.Task[None] | None = None

    async def send(
        self, stream: Stream[E], event: E | Mapping[str, Any], *, after: After = None
    ) -> E:
        """As `Producer.send`, but the event is durable on return."""
        sent, record = self._timeline.encode(stream, event, after)
        await self.send_records(stream, [record])
        return sent

    async def send_records(self, stream: Stream[Any], records: Sequence[Outgoing]) -> list[Receipt]:
        """Send ready records in order, unchecked, and return a receipt for each.

        After an error or a cancellation, Kafka may hold any of them.
        """
        connection, batch = self._connect(), _Batch(len(records))
        try:
            async with asyncio.timeout(self._timeout_s):
                if stream not in connection.routes:
                    await self._find_topic(connection, stream)
                for index, record in enumerate(records):
                    while connection.enqueue(stream, [record], partial(batch.report, index)):
                        self._keep_polling(connection)
                        await asyncio.sleep(10 * POLL_EVERY_S)
                self._keep_polling(connection)
                await batch.done.wait()
        except TimeoutError:
            batch.error = batch.error or _TIMED_OUT
        if batch.error:
            lost = [(stream, r) for r, got in zip(records, batch.receipts, strict=True) if not got]
            raise undelivered(connection.explain(batch.error, stream), lost)
        return batch.receipts

    async def close(self) -> None:
        """Let the sends under way finish, and disconnect. A later send connects again."""
        connection, self._connection = self._connection, None
        if (
            connection
            and connection.pid == os.getpid()
            and self._poller
            and not self._poller.done()
        ):
            await asyncio.wait([self._poller], timeout=self._timeout_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self) -> Connection:
        if self._connection is None or self._connection.broken:
            self._connection = Connection(self._settings, self._timeout_s, {"linger.ms": 1})
            self._lookups, self._poller = {}, None
        return self._connection

    async def _find_topic(self, connection: Connection, stream: Stream[Any]) -> None:
        lookup = self._lookups.get(stream)
        if lookup is None or lookup.done():
            lookup = asyncio.create_task(asyncio.to_thread(connection.find_topic, stream))
            # Its error is for the sends that wait on it, and they may all have timed out.
            lookup.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._lookups[stream] = lookup
        await asyncio.shield(lookup)

    def _keep_polling(self, connection: Connection) -> None:
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(_poll_until_empty(connection))


class _Batch:
    def __init__(self, size: int) -> None:
        self.receipts: list[Any] = [None] * size
        self.error: KafkaError | None = None
        self.done = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._waiting = size
        if not size:
            self.done.set()

    def report(self, index: int, error: KafkaError | None, message: Any) -> None:
        if error:
            self.error = self.error or error
        else:
            receipt = message.partition(), message.offset(), message.timestamp()[1]
            self.receipts[index] = Receipt._make(receipt)
        self._waiting -= 1
        if not self._waiting and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.done.set)  # a topic lookup polls too


async def _poll_until_empty(connection: Connection) -> None:
    # On the loop, because a polling thread would queue for the GIL once for every record.
    while len(connection.client):
        await asyncio.sleep(POLL_EVERY_S)
        connection.client.poll(0)
