"""The bundled workload as it happens: each record is sent when it is due, whatever the lag."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from datetime import UTC, datetime

import polars as pl

from inorder.stack.process import Process

from .backlog import plain_producer, rendered
from .dataset import arrivals
from .product import Deployment
from .workloads.bundled import BUNDLED
from .workloads.model import EVENTS_PER_SECOND, Shape, Topic

TICK_S = 0.005
LINGER_MS = 20  # counts in every latency. The broker shares the cores, and pays for each request
SLICE = 2_000  # records rendered at a time: few enough not to hold up the next ones

Schedule = Iterable[pl.DataFrame]
"""One topic's records, each `due` so many seconds after the start, and its event's `happens`."""


def schedules(rate: int, seconds: float) -> list[Schedule]:
    """One for each topic, made as it is read.

    The workload's clock runs as much faster than the wall's as the rate needs, delays and all.
    """
    return [_schedule(topic, rate, seconds) for topic in BUNDLED.topics]


def play(
    threads: Executor, deployment: Deployment, plan: Sequence[Schedule], start: float
) -> list[Future[int]]:
    """Each future gives how many distinct events of its topic the broker acknowledged."""
    return [
        threads.submit(_send, deployment, topic, schedule, start)
        for topic, schedule in zip(BUNDLED.topics, plan, strict=True)
    ]


def await_flow(deployment: Deployment, workers: Sequence[Process]) -> None:
    """Return once every partition of every stream has been heard from since the call."""
    query = "SELECT coalesce(complete_through, 'epoch') FROM progress"
    with deployment.connect() as connection:
        before = max(connection.execute(query))
        workers[0].wait_until(lambda: min(connection.execute(query)) > before)


def _schedule(topic: Topic, rate: int, seconds: float) -> Iterator[pl.DataFrame]:
    topics, speed = len(BUNDLED.topics), rate / EVENTS_PER_SECOND
    origin = datetime.now(UTC).replace(microsecond=0)

    def on_the_wall(epoch_ms: pl.Expr) -> pl.Expr:
        return (epoch_ms / 1000 - origin.timestamp()) / speed

    for chunk in arrivals(topic, Shape(), int(rate * seconds / topics), origin, topics):
        timed = chunk.with_columns(
            due=on_the_wall(pl.col("arrival_ms")),
            happens=on_the_wall(pl.col("event_time").dt.epoch("ms")),
        )
        yield timed.filter(pl.col("due") < seconds).drop("arrival_ms", "event_time")


def _send(deployment: Deployment, topic: Topic, schedule: Schedule, start: float) -> int:
    producer = plain_producer(deployment.services, linger_ms=LINGER_MS)
    name, distinct, elapsed = f"{deployment.namespace}.{topic.stream}", 0, 0.0
    producer.list_topics(name)
    event_time = ((pl.col("happens") + start) * 1000).cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    for events in (part for chunk in schedule for part in chunk.iter_slices(SLICE)):
        fields = events.with_columns(event_time=event_time).drop("due", "happens", "is_repeat")
        for key, value, due in rendered(topic, fields).hstack([events["due"]]).iter_rows():
            while due >= elapsed and due >= (elapsed := time.time() - start):
                producer.poll(0)
                time.sleep(max(TICK_S, due - elapsed))
            producer.produce(name, value, key)
        distinct += events.height - int(events["is_repeat"].sum())
    producer.flush()
    return distinct
