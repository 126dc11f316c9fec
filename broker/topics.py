"""Topics: who they are, where they begin and end, and where a group stands in them."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, NewTopic, OffsetSpec, ResourceType

from inorder.broker.clients import Cluster
from inorder.schemas.errors import InorderError, UnreachableError

REQUEST_TIMEOUT_S = 5
ELECTION_S = 3
SETTLE_S = 30
"""How long a cluster may take to serve a new topic or a first group."""
REPLICAS = 3
GROUP_CLIENTS = 16
UNKNOWN_ID = "A" * 22
"""Zero, which is the ID of every topic before Kafka 2.8."""

_CLUSTER_DEFAULT = -1
_FORBIDDEN = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED
_GROUP_IN_USE = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS)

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


class Commit(NamedTuple):
    """Where a group stands in a partition."""

    offset: int
    epoch: int = -1
    """The leader epoch of the last record that was read, if that is known."""
    metadata: str = ""


def same_topic(one_id: str, other_id: str) -> bool:
    """Whether two IDs may be one topic's."""
    return one_id == other_id or UNKNOWN_ID in (one_id, other_id)


class Topics:
    """Asks the cluster. Every call raises `UnreachableError` rather than hang."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.admin = cluster.admin()
        self.in_memory = cluster.id.startswith("mockCluster")
        """librdkafka's stand-in has no topic IDs, and creates a topic when it is asked for one."""
        self._group_clients: dict[str, Consumer] = {}
        if self.in_memory:
            self.admin = cluster.admin({"allow.auto.create.topics": True})

    def find(self, name: str) -> Topic:
        if self.in_memory:
            listed = self.admin.list_topics(name, REQUEST_TIMEOUT_S).topics[name]
            return Topic(name, self.cluster.id, len(listed.partitions))
        if topic := _patiently(lambda: self.find_all([name]))[name]:
            return topic
        raise MissingTopicError(name)

    def find_all(self, names: Iterable[str]) -> dict[str, Topic | None]:
        """In one request. None stands for a topic that does not exist."""

        def topic(name: str, asked: Future[Any]) -> Topic | None:
            if self.error_code(asked) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            found = self.result(asked)
            return Topic(name, str(found.topic_id), len(found.partitions))

        wanted = TopicCollection(list(dict.fromkeys(names)))
        asked = self.admin.describe_topics(wanted, request_timeout=REQUEST_TIMEOUT_S)
        return {name: topic(name, future) for name, future in asked.items()}

    def config(self, name: str) -> dict[str, str] | None:
        """A topic's settings, or None if this user may not read them."""
        return self._config(ConfigResource(ResourceType.TOPIC, name))

    def ensure(self, name: str, partitions: int, config: Mapping[str, str]) -> Topic:
        """The topic, created if absent."""
        try:
            return self.find(name)
        except MissingTopicError:
            replicas, durability = self._replication()
        config = {**durability, **config}
        new = NewTopic(name, partitions, replicas, config=config)
        created = self.admin.create_topics([new], request_timeout=SETTLE_S)[name]
        wait([created], SETTLE_S)
        if self.error_code(created) in (
            KafkaError.TOPIC_AUTHORIZATION_FAILED,
            KafkaError.POLICY_VIOLATION,
        ):
            settings = ", ".join(f"{key}={value}" for key, value in config.items())
            raise InorderError(
                f"This Kafka user may not create the topic {name}; have it created with "
                f"{partitions} partitions and {settings}, then run `inorder migrate` again."
            )
        if self.error_code(created) != KafkaError.TOPIC_ALREADY_EXISTS:
            self.result(created)
        topic = _patiently(lambda: self.find(name), SETTLE_S, MissingTopicError)
        _patiently(lambda: self.ends(topic), SETTLE_S)
        return topic

    def firsts(self, topic: Topic) -> Offsets:
        return self._offsets(topic, OffsetSpec.earliest())

    def ends(self, topic: Topic) -> Offsets:
        """The offsets that the next records will get, even behind an open transaction."""
        return self._offsets(topic, OffsetSpec.latest())

    def epochs(self, topic: Topic) -> dict[int, int]:
        """Each partition's leader epoch, which rises with every election."""
        return {p: at.leader_epoch for p, at in self._listed(topic, OffsetSpec.latest()).items()}

    def at(self, topic: Topic, moment: datetime) -> Offsets:
        """The first offsets stamped `moment` or later."""
        ends = self.ends(topic)
        found = self._offsets(topic, OffsetSpec.for_timestamp(int(moment.timestamp() * 1000)))
        return {partition: at if at >= 0 else ends[partition] for partition, at in found.items()}

    def committed(
        self, group: str, topic: Topic, member: Consumer | None = None
    ) -> dict[int, Commit]:
        """Leaves out the partitions that have no commit. Asking a `member` saves a client."""
        asked = _partitions(topic)
        found = self._as_group(
            group, lambda client: client.committed(asked, REQUEST_TIMEOUT_S), client=member
        )
        return {
            at.partition: Commit(at.offset, epoch_of(at), at.metadata or "")
            for at in found
            if at.offset >= 0
        }

    def move_group(self, group: str, topic: Topic, offsets: Offsets) -> bool:
        """Commit for a group. Returns False if it has members, which Kafka does not allow."""
        moves = [TopicPartition(topic.name, partition, at) for partition, at in offsets.items()]

        def move(client: Consumer) -> list[TopicPartition]:
            try:
                return client.commit(offsets=moves, asynchronous=False)
            except KafkaException as error:
                if error.args[0].code() in _GROUP_IN_USE:
                    return []
                raise

        return bool(self._as_group(group, move, SETTLE_S))

    def result(self, future: Future[T]) -> T:
        self.admin.poll(0)
        self.error_code(future)
        try:
            return future.result()
        except KafkaException as error:
            self.cluster.check()
            raise self.cluster.explain(error.args[0]) from None

    def error_code(self, future: Future[Any]) -> int | None:
        """Waits for an answer. librdkafka can lose a request when its broker goes away."""
        if not wait([future], REQUEST_TIMEOUT_S + 1).done:
            raise self.cluster.unreachable(None)
        error = future.exception()
        return error.args[0].code() if isinstance(error, KafkaException) else None

    def _replication(self) -> tuple[int, dict[str, str]]:
        """Three replicas where three brokers run, and never fewer than the cluster's default."""
        brokers = self.result(self.admin.describe_cluster(request_timeout=REQUEST_TIMEOUT_S)).nodes
        defaults = self._config(ConfigResource(ResourceType.BROKER, str(brokers[0].id)))
        if not (defaults and defaults.get("default.replication.factor")):
            return _CLUSTER_DEFAULT, {}
        replicas = max(int(defaults["default.replication.factor"]), min(REPLICAS, len(brokers)))
        in_sync = max(int(defaults["min.insync.replicas"]), min(replicas, REPLICAS) - 1)
        return replicas, {"min.insync.replicas": str(in_sync)}

    def _config(self, resource: ConfigResource) -> dict[str, str] | None:
        def ask() -> dict[str, str] | None:
            asked = self.admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)
            if self.error_code(asked[resource]) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopicError(resource.name)
            if self.error_code(asked[resource]) in _FORBIDDEN:
                return None
            return {key: entry.value for key, entry in self.result(asked[resource]).items()}

        return None if self.in_memory else _patiently(ask)

    def _as_group(
        self,
        group: str,
        request: Callable[[Consumer], list[TopicPartition]],
        patience_s: float = ELECTION_S,
        client: Consumer | None = None,
    ) -> list[TopicPartition]:
        """Ask through a consumer, by default one that never joins.

        librdkafka's admin calls for group offsets crash the process if the coordinator has moved.
        """
        if not (client := client or self._group_clients.get(group)):
            if len(self._group_clients) >= GROUP_CLIENTS:  # each takes a dozen file descriptors
                self._group_clients.popitem()[1].close()
            client = self._group_clients[group] = self.cluster.consumer(group)

        def ask() -> list[TopicPartition]:
            if group in self._group_clients:
                self._group_clients[group].poll(0)
            try:
                found = request(client)
            except KafkaException as error:
                raise self.cluster.explain(error.args[0]) from None
            for failed in (at.error for at in found if at.error):
                raise self.cluster.explain(failed)
            return found

        return _patiently(ask, patience_s)

    def _offsets(self, topic: Topic, spec: Any) -> Offsets:
        return {partition: at.offset for partition, at in self._listed(topic, spec).items()}

    def _listed(self, topic: Topic, spec: Any) -> dict[int, Any]:
        def ask() -> dict[int, Any]:
            asked = self.admin.list_offsets(
                dict.fromkeys(_partitions(topic), spec),
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=REQUEST_TIMEOUT_S,
            )
            found = {at.partition: self.result(future) for at, future in asked.items()}
            if any(at.offset == OFFSET_INVALID for at in found.values()):  # a silent leader
                raise self.cluster.unreachable(None)
            return found

        return _patiently(ask)


def _patiently(
    ask: Callable[[], T],
    patience_s: float = ELECTION_S,
    passing: type[InorderError] = UnreachableError,
) -> T:
    """Ask again while a leader or a coordinator moves: librdkafka's admin client does not."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return ask()
        except passing:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _partitions(topic: Topic) -> list[TopicPartition]:
    return [TopicPartition(topic.name, partition) for partition in range(topic.partitions)]


def epoch_of(at: TopicPartition) -> int:
    return -1 if at.leader_epoch is None else at.leader_epoch
