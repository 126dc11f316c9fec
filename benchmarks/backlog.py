"""Puts a dataset on Kafka, with a plain client that shares no code with inorder's."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from inorder.stack.services import Services

from .dataset import Dataset
from .workloads.dice import Dice
from .workloads.model import Topic

SLICE = 50_000  # records rendered and queued at a time; librdkafka's queue holds 100,000


@dataclass(frozen=True)
class Backlog:
    """A dataset waiting on the topics `<namespace>.<stream>`."""

    dataset: Dataset
    services: Services
    namespace: str

    def topic_name(self, topic: Topic) -> str:
        return f"{self.namespace}.{topic.stream}"


def new_namespace() -> str:
    return f"bench_{uuid.uuid4().hex[:8]}"


@contextmanager
def published(dataset: Dataset, services: Services) -> Iterator[Backlog]:
    """Publish under a new namespace; on leaving, delete every topic that has its prefix."""
    backlog = Backlog(dataset, services, new_namespace())
    admin = AdminClient({"bootstrap.servers": services.kafka})
    stamped = {"message.timestamp.type": "LogAppendTime"}  # as `inorder migrate` sets it
    topics = [
        NewTopic(backlog.topic_name(topic), dataset.shape.partitions, config=stamped)
        for topic in dataset.workload.topics
    ]
    for created in admin.create_topics(topics).values():
        created.result()
    for topic in dataset.workload.topics:
        _publish(backlog, topic)
    yield backlog
    ours = [name for name in admin.list_topics().topics if name.startswith(backlog.namespace)]
    for deleted in admin.delete_topics(ours).values():
        deleted.result()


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


def rendered(topic: Topic, events: pl.DataFrame) -> pl.DataFrame:
    """Each event's Kafka `key`, and its JSON `value`."""
    return events.with_columns(pl.col("event_time").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")).select(
        key=topic.key, value=pl.struct(pl.all()).struct.json_encode()
    )


def _publish(backlog: Backlog, topic: Topic) -> None:
    dataset, name = backlog.dataset, backlog.topic_name(topic)
    producer = plain_producer(backlog.services)
    producer.list_topics(name)
    dice = Dice(f"{dataset.shape.seed} padding")
    for file in dataset.arrivals(topic):
        for events in pl.read_parquet(file).drop("is_repeat").iter_slices(SLICE):
            if dataset.shape.padding:
                events = events.with_columns(
                    padding=dice.text(dataset.shape.padding, events.height)
                )
            for key, value in rendered(topic, events).iter_rows():
                producer.produce(name, topic.encode(value), key)
            producer.flush()
    closing_time = f"{dataset.horizon + timedelta(minutes=30):%Y-%m-%dT%H:%M:%S}.000Z"
    for partition in range(dataset.shape.partitions):
        event_id = str(uuid.UUID(int=partition, version=4))
        closer = {**topic.closer, "event_id": event_id, "event_time": closing_time}
        producer.produce(name, topic.encode(json.dumps(closer)), "closer", partition=partition)
    producer.flush()


def _raise_undelivered(error: KafkaError | None, _: Message) -> None:
    raise KafkaException(error)
