"""What routes work with: the settings, the streams and a few database connections."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import TypeVar

from inorder.schemas import Settings
from inorder.schemas.catalog import load_streams
from inorder.sinks.database import Database

T = TypeVar("T")

CONNECTIONS = 8


class Backend:
    """Connects to nothing until it is used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.streams = load_streams(settings.streams)
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database")
        self._idle: LifoQueue[Database] = LifoQueue()
        for _ in range(CONNECTIONS):
            self._idle.put(Database(settings))

    async def run(self, work: Callable[[Database], T]) -> T:
        """Call `work` off the event loop, with a connection of its own and no open transaction."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._lend, work)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()

    def _lend(self, work: Callable[[Database], T]) -> T:
        db = self._idle.get()
        try:
            return work(db)
        finally:
            self._idle.put(db)
