"""What routes work with: the settings, the streams, Kafka and a few database connections."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cached_property
from queue import LifoQueue
from typing import Any, TypeVar

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.postgres.database import Database
from inorder.producers import AsyncProducer
from inorder.schemas import Settings, Stream
from inorder.schemas.catalog import load_streams
from inorder.schemas.errors import UnreachableError

T = TypeVar("T")

CONNECTIONS = 8
KAFKA_TIMEOUT_S = 5.0
DATABASE_TIMEOUT_S = 15.0


class Backend:
    """Connects to nothing until it is used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.streams = load_streams(settings.streams)
        self.producer = AsyncProducer(settings, timeout=timedelta(seconds=KAFKA_TIMEOUT_S))
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database")
        self._idle: LifoQueue[Database] = LifoQueue()
        for _ in range(CONNECTIONS):
            self._idle.put(Database(settings))

    async def run(self, work: Callable[[Database], T], timeout_s: float = DATABASE_TIMEOUT_S) -> T:
        """Call `work` off the event loop, with a connection of its own and no open transaction.

        It may be called twice, and may still finish after a timeout, so it must be idempotent.
        """
        try:
            async with asyncio.timeout(timeout_s):
                return await asyncio.wrap_future(self._threads.submit(self._lend, work))
        except TimeoutError:
            raise UnreachableError(f"PostgreSQL did not finish within {timeout_s:g} s.") from None

    async def topic_id(self, stream: Stream[Any], timeout_s: float = KAFKA_TIMEOUT_S) -> str:
        """Asks Kafka each time, since a topic can be created anew."""
        name = stream.source_topic(self.settings.namespace)
        try:
            async with asyncio.timeout(timeout_s):
                return await asyncio.to_thread(lambda: self._topics.find(name).id)
        except TimeoutError:
            raise Cluster(self.settings).unreachable(None) from None

    async def close(self) -> None:
        await self.producer.close()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()

    @cached_property
    def _topics(self) -> Topics:
        return Topics(Cluster(self.settings))

    def _lend(self, work: Callable[[Database], T]) -> T:
        db = self._idle.get()
        try:
            return work(db)
        except UnreachableError:
            return work(db)  # the connection may date from before a restart of the server
        finally:
            self._idle.put(db)
