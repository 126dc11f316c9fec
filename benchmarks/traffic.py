"""The bundled workload as it happens: each record is sent when it is due, whatever the lag."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl
from confluent_kafka import Consumer, TopicPartition

from inorder.stack.services import Services

from .backlog import Backlog, plain_producer, topics
from .dataset import LATEST_S, arrivals, as_time
from .workloads.bundled import BUNDLED
from .workloads.model import Shape, Topic

TICK_S = 0.005
LINGER_MS = 20  # counts in every delay. The broker shares the cores, and pays for each request
_ORIGIN, _DUE = datetime(2026, 1, 1, tzinfo=UTC), pl.col("due")


@dataclass(frozen=True)
class Schedule:
    """One topic's records, each `due` so many seconds after the start, with its event's `happens`.

    The start falls in the midst of the traffic, so that the rate and the lateness are full from
    the first second. `earlier` is the last second before it, and the past of the keys that go on.
    """

    topic: Topic
    earlier: pl.DataFrame
    records: pl.DataFrame


def schedules(rate: int, seconds: float) -> Iterator[Schedule]:
    shape = Shape(int(rate * (LATEST_S + seconds)), per_second=rate)

    def after_start(epoch_ms: pl.Expr) -> pl.Expr:
        return (epoch_ms - int(_ORIGIN.timestamp() * 1000)) / 1000 - LATEST_S

    for topic in BUNDLED.topics:
        every = pl.concat(arrivals(BUNDLED, topic, shape, _ORIGIN)).select(
            pl.exclude("arrival_ms", "event_time"),
            due=after_start(pl.col("arrival_ms")),
            happens=after_start(pl.col("event_time").dt.epoch("ms")),
        )
        records = every.filter(_DUE >= 0, seconds > _DUE)
        records = records.filter(~pl.col("is_repeat").first().over("event_id"))  # of earlier events
        goes_on = pl.col("reservation_id").is_in(records["reservation_id"].implode())
        is_needed = (_DUE > -1) | (goes_on & (topic.stream == "reservations"))
        yield Schedule(topic, every.filter(_DUE < 0, is_needed), records)


def timed(records: pl.DataFrame, start: float) -> pl.DataFrame:
    """The records' events, for traffic that starts at that time."""
    event_time = as_time(((pl.col("happens") + start) * 1000).round())
    return records.with_columns(event_time=event_time).drop("due", "happens", "is_repeat")


def play(backlog: Backlog, topic: Topic, records: pl.DataFrame, start: float) -> None:
    """`records` have a `key`, a `value` and when they are `due`."""
    producer, name = plain_producer(backlog.services, LINGER_MS), backlog.topic_name(topic)
    producer.list_topics(name)
    elapsed = 0.0
    for key, value, due in records.iter_rows():
        while due >= elapsed and due >= (elapsed := time.time() - start):
            producer.poll(0)
            time.sleep(max(TICK_S, due - elapsed))
        producer.produce(name, value, key)
    producer.flush()


def warm_up_broker(services: Services, seconds: float) -> None:
    """Have its JVM compile the small appends and fetches, or the first contender would pay."""
    with topics(BUNDLED, Shape.partitions, services) as backlog:
        name, producer = backlog.topic_name(BUNDLED.topics[0]), plain_producer(services, 0)
        config = {"bootstrap.servers": services.kafka, "group.id": "warm-up"}
        with closing(Consumer(config)) as consumer:
            consumer.assign([TopicPartition(name, p, 0) for p in range(Shape.partitions)])
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                for partition in range(Shape.partitions):
                    producer.produce(name, bytes(200), partition=partition)
                producer.flush()
                consumer.consume(1_000, 0)
