"""The bundled workload as it happens: each record is sent when it is due, whatever the lag."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import polars as pl

from .backlog import plain_producer, rendered
from .dataset import arrivals
from .product import Deployment
from .workloads.bundled import BUNDLED
from .workloads.model import EVENTS_PER_SECOND, Shape, Topic

TICK_S = 0.005


def schedule(
    topic: Topic, rate: int, seconds: float, start: float, seed: int = 1
) -> Iterator[pl.DataFrame]:
    """One topic's share of `rate`, as chunks of records with the epoch second each is `due`.

    The workload's clock runs as much faster than the wall's as the rate needs, delays and all.
    """
    topics, speed = len(BUNDLED.topics), rate / EVENTS_PER_SECOND
    count, begin = int(rate * seconds / topics), datetime.fromtimestamp(start, UTC)

    def on_the_wall(epoch_ms: pl.Expr) -> pl.Expr:
        return start + (epoch_ms / 1000 - start) / speed

    event_us = on_the_wall(pl.col("event_time").dt.epoch("ms")) * 1e6
    for chunk in arrivals(topic, Shape(seed=seed), count, begin, topics):
        events = chunk.with_columns(
            due=on_the_wall(pl.col("arrival_ms")),
            event_time=event_us.cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
        ).filter(pl.col("due") < start + seconds)
        records = rendered(topic, events.drop("due", "arrival_ms", "is_repeat"))
        yield records.hstack(events.select("due", "is_repeat", "event_id"))


def play(deployment: Deployment, topic: Topic, chunks: Iterable[pl.DataFrame]) -> int:
    """Send a schedule. Returns how many distinct events the broker has acknowledged."""
    producer = plain_producer(deployment.services, linger_ms=5)
    name, distinct = f"{deployment.namespace}.{topic.stream}", 0
    producer.list_topics(name)
    for chunk in chunks:
        now = time.time()
        for key, value, due in chunk.select("key", "value", "due").iter_rows():
            if due > now and due > (now := time.time()):
                producer.poll(0)
                time.sleep(max(TICK_S, due - now))
                now = time.time()
            producer.produce(name, value, key)
        distinct += chunk.filter(is_repeat=False).height
    producer.flush()
    return distinct
