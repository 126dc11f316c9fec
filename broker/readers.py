"""Reads records in batches: as a member of a group, or from a range of offsets."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from inorder.broker.clients import CONNECT_TIMEOUT_S, Cluster, Properties
from inorder.broker.topics import Commit, Topic, Topics, epoch_of

Place = tuple[str, int]
"""A topic and a partition."""

COMMIT_S, RECOMMIT_S = 1, 10
"""How often new offsets are committed, and how often all are, in case a commit was lost."""
CLOSE_TIMEOUT_S = 2
_AT_ONCE = 1_000  # records, which then stay in the CPU's cache

log = logging.getLogger("inorder.kafka")


def place_of(message: Message) -> tuple[str, int, int]:
    """The topic, partition and offset of a record that was read."""
    return message.topic() or "", message.partition() or 0, message.offset() or 0


class GroupReader:
    """A group member that reads nothing until its owner says where to start.

    After every rebalance, and after an offset falls out of the log, `generation` changes. The
    owner must then forget what it holds and call `start_at`.
    """

    def __init__(self, cluster: Cluster, group: str, tuning: Properties) -> None:
        self.cluster, self.group = cluster, group
        self.assigned: list[Place] = []
        self.generation = 0
        self._reached: dict[Place, Commit] = {}
        self._metadata: dict[str, str] = {}
        self._committed_at, self._has_moved = 0.0, False
        self._committing = threading.Lock()
        self._consumer = cluster.consumer(group, tuning)

    def subscribe(self, topics: Sequence[str]) -> None:
        self._consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def start_at(self, offsets: Mapping[Place, int]) -> None:
        """Read these of the assigned partitions, and no others."""
        if self.assigned:
            self._consumer.assign([TopicPartition(*place, at) for place, at in offsets.items()])

    def wait(self, timeout: float) -> list[Message]:
        """The next record, if one comes in time."""
        first = self._consumer.poll(timeout)
        return self._checked([] if first is None else [first])

    def take(self, most: int, linger: float = 0) -> list[Message]:
        """`most` records, or as many as there are after `linger` seconds."""
        return self._checked(self._consumer.consume(most, linger))

    def lots(
        self, most: int, most_bytes: int, linger: float, patience: float
    ) -> Iterator[list[Message]]:
        """Records, a few at a time, until they come slowly and `patience` has run out."""
        count = size = 0
        patient_until = time.monotonic() + patience
        while count < most and size < most_bytes:
            yield (messages := self.take(_AT_ONCE, linger))
            count, size = count + len(messages), size + sum(map(len, messages))
            if len(messages) < (1 if time.monotonic() < patient_until else _AT_ONCE):
                return

    def positions(self) -> dict[Place, Commit]:
        """The next offsets to read, past any transaction markers, where reading has begun."""
        found = self._consumer.position([TopicPartition(*place) for place in self.assigned])
        return {
            (p.topic, p.partition): Commit(p.offset, epoch_of(p)) for p in found if p.offset >= 0
        }

    def known_end(self, place: Place) -> int:
        """The partition's end as of the last fetch; negative before the first."""
        return self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1]

    def committed(self, topics: Topics, topic: Topic) -> dict[int, Commit]:
        """The group's commits in the assigned partitions, with those that are yet to be sent."""
        found = topics.committed(self.group, topic, self._consumer)
        found |= {p: at for (name, p), at in self._reached.items() if name == topic.name}
        return {p: at for p, at in found.items() if (topic.name, p) in self.assigned}

    def commit_soon(self, place: Place, reached: Commit) -> None:
        """Commit this shortly, unless the partition is taken away first."""
        if place in self.assigned and self._reached.get(place) != reached:
            self._reached[place], self._has_moved = reached, True

    def annotate(self, metadata: Mapping[str, str]) -> None:
        """Set the metadata of each topic's commits. Another thread may call this."""
        if metadata != self._metadata:
            self._metadata = dict(metadata)
            self._commit()

    def close(self) -> None:
        """Leave the group. If Kafka does not answer, the session runs out instead."""
        self._commit()
        with self._committing:
            self._reached = {}
        leaving = threading.Thread(target=self._consumer.close, daemon=True)
        leaving.start()
        leaving.join(CLOSE_TIMEOUT_S)

    def _checked(self, messages: list[Message]) -> list[Message]:
        errors = [error for error in map(Message.error, messages) if error is not None]
        for error in errors:
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                log.warning("Kafka no longer has an offset that was being read: %s", error.str())
                self.start_at({})
                self.generation += 1
            else:
                self.cluster.note(error)
        self.cluster.check()
        if time.monotonic() >= self._committed_at + (COMMIT_S if self._has_moved else RECOMMIT_S):
            self._commit()
        return [message for message in messages if message.error() is None] if errors else messages

    def _commit(self) -> None:
        with self._committing, suppress(KafkaException):  # a lost one only repeats some work
            if offsets := [
                TopicPartition(topic, partition, at.offset, self._metadata.get(topic, ""), at.epoch)
                for (topic, partition), at in self._reached.copy().items()
            ]:
                self._committed_at, self._has_moved = time.monotonic(), False
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        self.assigned = [(partition.topic, partition.partition) for partition in partitions]
        self.generation += 1

    def _on_revoke(self, *_: Any) -> None:
        self.assigned, self._reached = [], {}
        self.generation += 1


def read_ranges(
    cluster: Cluster, group: str, topic: str, ranges: Mapping[int, range]
) -> Iterator[list[Message]]:
    """The committed records at these offsets of each partition. The group is not joined."""
    left = {partition: offsets for partition, offsets in ranges.items() if offsets}
    with cluster.consumer(group) as consumer:
        consumer.assign([TopicPartition(topic, p, offsets.start) for p, offsets in left.items()])
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while left:
            messages = consumer.consume(20 * _AT_ONCE, 0.05)
            for error in (message.error() for message in messages):
                if error is not None:
                    raise cluster.explain(error)
            if messages:
                wanted = [m for m in messages if m.offset() in left.get(m.partition() or 0, ())]
                if wanted:
                    yield wanted
                deadline = time.monotonic() + CONNECT_TIMEOUT_S
            elif time.monotonic() > deadline:
                raise cluster.unreachable(None)
            for at in consumer.position([TopicPartition(topic, partition) for partition in left]):
                if at.offset >= left[at.partition].stop:
                    consumer.incremental_unassign([at])
                    del left[at.partition]
