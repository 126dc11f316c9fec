"""Topics: who they are, where they begin and end, and where a group stands in them."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import NewTopic, OffsetSpec

from inorder.broker.clients import Cluster
from inorder.schemas.errors import InorderError

REQUEST_TIMEOUT_S = 5
WATCH_INTERVAL_S = 3
REPLICAS = 3

T = TypeVar("T")
Offsets = dict[int, int]
"""An offset for each partition."""


class MissingTopicError(InorderError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The Kafka topic {name} does not exist; run `inorder migrate`.")


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    """Differs once a topic has been deleted and created again."""
    partitions: int


class Topics:
    """Asks the cluster. Every call raises `UnreachableError` rather than hang."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.admin = cluster.admin()

    def find(self, name: str) -> Topic:
        return self.topic_from(name, self.ask_about(name))

    def ask_about(self, name: str) -> Future[Any]:
        names = TopicCollection([name])
        asked: Future[Any] = self.admin.describe_topics(names, request_timeout=REQUEST_TIMEOUT_S)[
            name
        ]
        return asked

    def topic_from(self, name: str, asked: Future[Any]) -> Topic:
        if _code(asked) == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise MissingTopicError(name)
        found = self.result(asked)
        return Topic(name, str(found.topic_id), len(found.partitions))

    def ensure(self, name: str, partitions: int, config: Mapping[str, str]) -> Topic:
        """The topic, created if absent, with three replicas where there are three brokers."""
        try:
            return self.find(name)
        except MissingTopicError:
            replicas = min(REPLICAS, len(self.admin.list_topics(timeout=REQUEST_TIMEOUT_S).brokers))
        config = {"min.insync.replicas": str(max(1, replicas - 1)), **config}
        created = self.admin.create_topics([NewTopic(name, partitions, replicas, config=config)])[
            name
        ]
        if _code(created) in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION):
            settings = ", ".join(f"{key}={value}" for key, value in config.items())
            raise InorderError(
                f"This Kafka user may not create the topic {name}; have it created with "
                f"{partitions} partitions and {settings}, then run `inorder migrate` again."
            )
        if _code(created) != KafkaError.TOPIC_ALREADY_EXISTS:
            self.result(created)
        return self._once_served(name)

    def firsts(self, topic: Topic) -> Offsets:
        return self._offsets(topic, OffsetSpec.earliest())

    def ends(self, topic: Topic) -> Offsets:
        """The offsets that the next records will get, even behind an open transaction."""
        return self._offsets(topic, OffsetSpec.latest())

    def at(self, topic: Topic, moment: datetime) -> Offsets:
        """The first offsets stamped `moment` or later."""
        ends = self.ends(topic)
        found = self._offsets(topic, OffsetSpec.for_timestamp(int(moment.timestamp() * 1000)))
        return {partition: at if at >= 0 else ends[partition] for partition, at in found.items()}

    def committed(self, group: str, topic: Topic) -> Offsets:
        """Leaves out the partitions in which the group has committed nothing."""
        request = ConsumerGroupTopicPartitions(group, _partitions(topic))
        asked = self.admin.list_consumer_group_offsets([request], request_timeout=REQUEST_TIMEOUT_S)
        found = self.result(asked[group]).topic_partitions
        for failed in (partition.error for partition in found if partition.error):
            raise self.cluster.explain(failed)
        return {
            partition.partition: partition.offset for partition in found if partition.offset >= 0
        }

    def move_group(self, group: str, topic: Topic, offsets: Offsets) -> bool:
        """Commit for a group. Returns False if it has members, which Kafka does not allow."""
        moves = [TopicPartition(topic.name, partition, at) for partition, at in offsets.items()]
        moved = self.admin.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, moves)]
        )
        errors = [p.error for p in self.result(moved[group]).topic_partitions if p.error]
        for failed in errors:
            if failed.code() not in (
                KafkaError.UNKNOWN_MEMBER_ID,
                KafkaError.REBALANCE_IN_PROGRESS,
            ):
                raise self.cluster.explain(failed)
        return not errors

    def result(self, future: Future[T]) -> T:
        self.admin.poll(0)
        try:
            return future.result()
        except KafkaException as error:
            self.cluster.check()
            raise self.cluster.explain(error.args[0]) from None

    def _offsets(self, topic: Topic, spec: Any) -> Offsets:
        asked = self.admin.list_offsets(
            dict.fromkeys(_partitions(topic), spec),
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=REQUEST_TIMEOUT_S,
        )
        return {at.partition: self.result(future).offset for at, future in asked.items()}

    def _once_served(self, name: str) -> Topic:
        """Brokers learn of a new topic a moment after the controller has confirmed it."""
        deadline = time.monotonic() + 30
        while True:
            try:
                self.ends(topic := self.find(name))
                return topic
            except InorderError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


class TopicWatch:
    """Notices, without ever blocking, that a topic was deleted or created anew."""

    def __init__(self, topics: Topics, watched: Iterable[Topic]) -> None:
        self._topics = topics
        self._watched = list(watched)
        self._asked: dict[Topic, Future[Any]] = {}
        self._due = time.monotonic() + WATCH_INTERVAL_S

    def replaced(self) -> Topic | None:
        """A watched topic that is no longer there, if one is known."""
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + WATCH_INTERVAL_S
        self._topics.admin.poll(0)
        answered = {topic: asked for topic, asked in self._asked.items() if asked.done()}
        for topic in self._watched:
            if topic in answered or topic not in self._asked:
                self._asked[topic] = self._topics.ask_about(topic.name)
        for topic, asked in answered.items():
            if not asked.exception():
                self._topics.cluster.heard()
            gone = _code(asked) == KafkaError.UNKNOWN_TOPIC_OR_PART
            if gone or (not asked.exception() and str(asked.result().topic_id) != topic.id):
                return topic
        return None


def _partitions(topic: Topic) -> list[TopicPartition]:
    return [TopicPartition(topic.name, partition) for partition in range(topic.partitions)]


def _code(future: Future[Any]) -> int | None:
    error = future.exception()
    return error.args[0].code() if isinstance(error, KafkaException) else None
