"""Puts records on Kafka, with a plain client that shares no code with inorder's."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from inorder.stack.services import Services

from .dataset import HORIZON, MARGIN, Dataset
from .report import progress
from .workloads.dice import Dice
from .workloads.model import Topic, Workload

SLICE = 50_000  # records queued at a time; librdkafka's queue holds 100,000


@dataclass(frozen=True)
class Backlog:
    """A workload's topics, `<namespace>.<stream>`."""

    workload: Workload
    partitions: int
    services: Services
    namespace: str

    def topic_name(self, topic: Topic) -> str:
        return f"{self.namespace}.{topic.stream}"

    def send(self, topic: Topic, chunks: Iterator[pl.DataFrame]) -> None:
        producer, name = plain_producer(self.services), self.topic_name(topic)
        producer.list_topics(name)
        for records in (part for chunk in chunks for part in chunk.iter_slices(SLICE)):
            if names := records.columns[2:]:
                for key, value, *more in records.iter_rows():
                    producer.produce(name, value, key, headers=list(zip(names, more, strict=True)))
            else:
                for key, value in records.iter_rows():
                    producer.produce(name, value, key)
            producer.flush()

    def close_windows(self, topic: Topic, events: pl.DataFrame, at: datetime) -> None:
        """Send a closing event to each partition. Its unmarked fields are those of `events`."""
        count, ids = self.partitions, events["event_id"]
        closers = events.head(count).with_columns(
            event_id=-1 - ids[:count] if ids.dtype.is_integer() else Dice("").uuids(count, None),
            event_time=pl.lit(at),
            **{name: pl.lit(value) for name, value in topic.closer.items()},
        )
        producer, name = plain_producer(self.services), self.topic_name(topic)
        for partition, headers in enumerate(topic.records(closers).iter_rows(named=True)):
            key, value = headers.pop("key"), headers.pop("value")
            producer.produce(name, value, key, partition=partition, headers=headers)
        producer.flush()

    def clear(self, *, keep_sources: bool = True) -> None:
        """Delete the topics and consumer groups of a contender, whose workers have ended."""
        admin = AdminClient({"bootstrap.servers": self.services.kafka, "log_level": 3})
        kept = [self.topic_name(topic) for topic in self.workload.topics] * keep_sources
        names = admin.list_topics().topics
        ours = [name for name in names if name.startswith(self.namespace) and name not in kept]
        for deleted in admin.delete_topics(ours).values() if ours else ():
            deleted.result()
        while keep_sources and (groups := self._inorder_groups(admin)):
            if any(done.exception() for done in admin.delete_consumer_groups(groups).values()):
                time.sleep(0.5)  # until the session of a member that was killed has expired

    def _inorder_groups(self, admin: AdminClient) -> list[str]:
        groups = (group.group_id for group in admin.list_consumer_groups().result().valid)
        return [name for name in groups if name.startswith(f"{self.namespace}.")]


@contextmanager
def topics(workload: Workload, partitions: int, services: Services) -> Iterator[Backlog]:
    """Empty topics under a new namespace."""
    backlog = Backlog(workload, partitions, services, f"bench_{uuid.uuid4().hex[:8]}")
    admin = AdminClient({"bootstrap.servers": services.kafka, "log_level": 3})
    stamped = {"message.timestamp.type": "LogAppendTime"}  # as `inorder migrate` sets it
    new = [NewTopic(backlog.topic_name(t), partitions, config=stamped) for t in workload.topics]
    for created in admin.create_topics(new).values():
        created.result()
    yield backlog
    backlog.clear(keep_sources=False)


@contextmanager
def published(dataset: Dataset, services: Services) -> Iterator[Backlog]:
    progress(f"Publishing {dataset.shape.events:,} events")
    with topics(dataset.workload, dataset.shape.partitions, services) as backlog:
        for topic in dataset.workload.topics:
            backlog.send(topic, dataset.records(topic))
            some = dataset.events[topic.stream].head(backlog.partitions).collect()
            backlog.close_windows(topic, some, HORIZON + MARGIN)
        os.sync()  # or the first contender would share the disk with this
        yield backlog


def plain_producer(services: Services, linger_ms: int = 100) -> Producer:
    return Producer(
        {
            "bootstrap.servers": services.kafka,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "log_level": 3,  # a new broker refuses the first request for a producer ID
            "delivery.report.only.error": True,
            "on_delivery": _raise_undelivered,
        }
    )


def _raise_undelivered(error: KafkaError | None, _: Message) -> None:
    raise KafkaException(error)
