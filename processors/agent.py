"""The Faust app: one agent for each stream. This is the only module that knows Faust.

An agent's channel yields whole fetches from confluent-kafka rather than single records from
Faust's own driver, which costs 135 µs a record and commits offsets of events that are still held.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncIterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faust

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.processors.core import Fetch
from inorder.processors.pump import Pump
from inorder.schemas import Settings
from inorder.schemas.catalog import load_streams


class _Boot(faust.App.BootStrategy):  # type: ignore[misc]
    enable_kafka = False
    enable_web = False
    enable_sensors = False


class _App(faust.App):  # type: ignore[misc]
    BootStrategy = _Boot
    logger = logging.getLogger("faust")

    async def on_first_start(self) -> None:
        """Faust would create folders for its tables here. A processor needs no disk."""


def run_processor(settings: Settings, stop: threading.Event) -> None:
    """Process every stream until `stop` is set. Raises whatever stops an agent."""
    topics = Topics(Cluster(settings))
    pumps = [Pump(topics, stream, stop) for stream in load_streams(settings.streams).values()]
    asyncio.run(run_agents(settings.namespace, pumps, stop))
    with ThreadPoolExecutor(len(pumps)) as threads:
        list(threads.map(Pump.close, pumps))


async def run_agents(name: str, pumps: Sequence[Pump], stop: threading.Event) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(len(pumps)))
    app = _App(name, loop=loop)
    finished = [_add_agent(app, pump, stop) for pump in pumps]
    await app.start()
    try:
        await asyncio.gather(*finished)
    finally:
        stop.set()
        await app.stop()


def _add_agent(app: Any, pump: Pump, stop: threading.Event) -> asyncio.Future[None]:
    finished: asyncio.Future[None] = app.loop.create_future()

    class Fetches(faust.Channel):  # type: ignore[misc]
        async def __anext__(self) -> Fetch:
            while not stop.is_set():
                if fetch := await asyncio.to_thread(pump.fetch):
                    return fetch
            raise _StoppedError

    @app.agent(Fetches(app), name=pump.stream.name)  # type: ignore[untyped-decorator]
    async def reorder(fetches: AsyncIterable[Fetch]) -> None:
        try:
            async for fetch in fetches:
                pump.process(fetch)
        except _StoppedError:
            finished.set_result(None)
        except Exception as error:  # Faust would restart the agent, past the records it had taken
            finished.set_exception(error)
        await asyncio.Event().wait()

    return finished


class _StoppedError(Exception):
    pass
