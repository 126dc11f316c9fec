"""The Faust app: one agent for each stream. This is the only module that knows Faust.

An agent's channel yields whole fetches from confluent-kafka rather than single records from
Faust's own driver, which is many times slower and commits offsets of events that are still held.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncIterable, Sequence
from concurrent import futures
from typing import Any

import faust

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.processors.core import Fetch
from inorder.processors.pump import Pump
from inorder.schemas import Settings
from inorder.schemas.catalog import load_streams

CLOSE_WITHIN_S = 4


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


async def run_agents(name: str, pumps: Sequence[Pump], stop: threading.Event) -> None:
    """Run until `stop` is set or an agent fails, then close the pumps. A stuck one is left."""
    app = _App(name, loop=asyncio.get_running_loop())
    threads = {pump: futures.ThreadPoolExecutor(1) for pump in pumps}
    finished = [_add_agent(app, pump, thread, stop) for pump, thread in threads.items()]
    await app.start()
    try:
        await asyncio.gather(*finished)
    finally:
        stop.set()
        await app.stop()
        closing = [thread.submit(pump.close) for pump, thread in threads.items()]
        futures.wait(closing, CLOSE_WITHIN_S)


def _add_agent(
    app: Any, pump: Pump, thread: futures.Executor, stop: threading.Event
) -> asyncio.Future[None]:
    finished: asyncio.Future[None] = app.loop.create_future()

    class Fetches(faust.Channel):  # type: ignore[misc]
        async def __anext__(self) -> Fetch:
            while not stop.is_set():
                if fetch := await asyncio.wrap_future(thread.submit(pump.fetch)):
                    return fetch
            raise _StoppedError

    @app.agent(Fetches(app), name=pump.stream.name)  # type: ignore[untyped-decorator]
    async def reorder(fetches: AsyncIterable[Fetch]) -> None:
        try:
            async for fetch in fetches:
                pump.process(fetch)
        except _StoppedError:
            finished.set_result(None)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a panic in Polars is no `Exception`
            # Faust would restart the agent, past the records that it had taken.
            finished.set_exception(error)
        await asyncio.Event().wait()

    return finished


class _StoppedError(Exception):
    pass
