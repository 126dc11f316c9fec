"""The Faust app: one agent for each stream. This is the only module that knows Faust.

An agent's channel yields whole fetches from confluent-kafka rather than single records from
Faust's own driver, which is many times slower and commits offsets of events that are still held.
"""

import asyncio
import logging
import threading
from collections.abc import AsyncIterable, Sequence
from concurrent import futures
from itertools import chain
from typing import Any

import faust

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.monitoring.health import Health
from inorder.processors.consumer import IdlePace, StreamConsumer
from inorder.processors.core import Fetch
from inorder.processors.watchdog import ProblemsOf, Watchdog, require_any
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


def run_processor(settings: Settings, stop: threading.Event, health: Health | None = None) -> None:
    """Process every stream until `stop` is set. A stream's troubles go to `health`."""
    streams = list(load_streams(settings.streams).values())
    topics = Topics(Cluster(settings))
    pairs = [
        (s.source_topic(settings.namespace), s.ordered_topic(settings.namespace)) for s in streams
    ]
    watchdog = Watchdog(topics, health or Health(), chain(*pairs))
    require_any(pairs, lambda names: [watchdog.find(name) for name in names])
    pace = IdlePace.among(len(streams))
    consumers = [StreamConsumer(stream, watchdog, stop, pace) for stream in streams]

    def publish(problems_of: ProblemsOf) -> None:
        for consumer in consumers:
            consumer.report(problems_of)

    with watchdog.running(publish):
        asyncio.run(run_agents(settings.namespace, consumers, stop))


async def run_agents(name: str, consumers: Sequence[StreamConsumer], stop: threading.Event) -> None:
    """Run until `stop` is set or an agent fails, then close the consumers. A stuck one is left."""
    # Faust would take such variables as Celery's BROKER_URL for its own.
    app = _App(name, loop=asyncio.get_running_loop(), env={})
    threads = {consumer: futures.ThreadPoolExecutor(1) for consumer in consumers}
    finished = [_add_agent(app, consumer, thread) for consumer, thread in threads.items()]
    await app.start()
    try:
        await asyncio.gather(*finished)
    finally:
        stop.set()
        await app.stop()
        closing = [thread.submit(consumer.close) for consumer, thread in threads.items()]
        futures.wait(closing, CLOSE_WITHIN_S)


def _add_agent(
    app: Any, consumer: StreamConsumer, thread: futures.Executor
) -> asyncio.Future[None]:
    """The agent's work runs on the stream's own thread, so it never blocks the shared loop."""
    finished: asyncio.Future[None] = app.loop.create_future()

    class Fetches(faust.Channel):  # type: ignore[misc]
        async def __anext__(self) -> Fetch:
            if fetch := await asyncio.wrap_future(thread.submit(consumer.fetch)):
                return fetch
            raise _StoppedError

    @app.agent(Fetches(app), name=consumer.stream.name)  # type: ignore[untyped-decorator]
    async def reorder_and_aggregate(fetches: AsyncIterable[Fetch]) -> None:
        try:
            async for fetch in fetches:
                await asyncio.wrap_future(thread.submit(consumer.process, fetch))
        except _StoppedError:
            finished.set_result(None)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            # Faust would restart the agent, past the records that it had taken.
            finished.set_exception(error)
        await asyncio.Event().wait()

    return finished


class _StoppedError(Exception):
    pass
