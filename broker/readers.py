"""Reads records in batches: as a member of a group, or from a range of offsets."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from inorder.broker.clients import CONNECT_TIMEOUT_S, Cluster, Properties

Place = tuple[str, int]
"""A topic and a partition."""

COMMIT_INTERVAL_S = 0.25
CLOSE_TIMEOUT_S = 2
_SIP = 1_000


def place_of(message: Message) -> tuple[str, int, int]:
    """The topic, partition and offset of a record that was read."""
    return message.topic() or "", message.partition() or 0, message.offset() or 0


class GroupReader:
    """A group member that reads nothing until its owner says where to start.

    After every rebalance, and after an offset falls out of the log, `reading` is false and the
    owner must forget what it holds and call `start_at`. No batch ever spans such a change.
    """

    def __init__(
        self, cluster: Cluster, group: str, topics: Sequence[str], tuning: Properties
    ) -> None:
        self.assigned: list[Place] = []
        self.reading = False
        self._cluster = cluster
        self._uncommitted: dict[Place, int] = {}
        self._commit_due = 0.0
        self._consumer = cluster.consumer(group, tuning)
        self._consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def start_at(self, offsets: Mapping[Place, int]) -> None:
        self._consumer.assign([TopicPartition(*place, at) for place, at in offsets.items()])
        self.reading = True

    def stop_reading(self) -> None:
        if self.reading:
            self._consumer.assign([])
        self.reading = False

    def poll(
        self, timeout: float, linger: float, most: int, most_bytes: int, *, patience: float = 0
    ) -> Iterator[list[Message]]:
        """Wait up to `timeout` for a record, and once for `linger` when no more are at hand.

        For `patience` seconds, it goes on waiting for as long as records keep coming.

        Records come a few at a time, while they are in the CPU's cache. They are void unless
        `reading` is still true after the last.
        """
        count = size = 0
        first = self._consumer.poll(timeout)
        pending, patient_until = [] if first is None else [first], time.monotonic() + patience
        while first is not None and count < most and size < most_bytes:
            sip, patient = min(most, _SIP), time.monotonic() < patient_until
            messages, pending = pending + self._consumer.consume(sip, linger * patient), []
            count, size = count + len(messages), size + sum(map(len, messages))
            yield self._without_errors(messages)
            if len(messages) < sip:
                if patient and messages:
                    continue
                if patient or not linger:
                    break
                time.sleep(linger)  # reading nothing meanwhile, so records gather into few fetches
                linger = 0
        self._cluster.check()
        if self._uncommitted and time.monotonic() >= self._commit_due:
            self._commit()

    def positions(self) -> dict[Place, int]:
        """The next offsets to read, past any transaction markers, where reading has begun."""
        found = self._consumer.position([TopicPartition(*place) for place in self.assigned])
        return {(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def known_end(self, place: Place) -> int:
        """The partition's end as of the last fetch; negative before the first."""
        return self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1]

    def commit_soon(self, place: Place, offset: int) -> None:
        """Commit `offset` shortly, unless the partition is taken away first."""
        if place in self.assigned:
            self._uncommitted[place] = offset

    def close(self) -> None:
        """Leave the group. If Kafka does not answer, the session runs out instead."""
        if self._uncommitted:
            self._commit()
        leaving = threading.Thread(target=self._consumer.close, daemon=True)
        leaving.start()
        leaving.join(CLOSE_TIMEOUT_S)

    def _without_errors(self, messages: list[Message]) -> list[Message]:
        errors = [error for error in map(Message.error, messages) if error is not None]
        for error in errors:
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                self.stop_reading()
            else:
                self._cluster.note(error)
        return [message for message in messages if message.error() is None] if errors else messages

    def _commit(self) -> None:
        offsets = [TopicPartition(*place, at) for place, at in self._uncommitted.items()]
        self._uncommitted, self._commit_due = {}, time.monotonic() + COMMIT_INTERVAL_S
        with suppress(KafkaException):  # a lost commit only means that some work is repeated
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        self.assigned = [(partition.topic, partition.partition) for partition in partitions]
        self.reading = False

    def _on_revoke(self, *_: Any) -> None:
        self.assigned, self.reading, self._uncommitted = [], False, {}


def read_ranges(
    cluster: Cluster, group: str, topic: str, ranges: Mapping[int, range]
) -> Iterator[list[Message]]:
    """The committed records at these offsets of each partition. The group is not joined."""
    left = {partition: offsets for partition, offsets in ranges.items() if offsets}
    with cluster.consumer(group) as consumer:
        consumer.assign([TopicPartition(topic, p, offsets.start) for p, offsets in left.items()])
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while left:
            messages = consumer.consume(20 * _SIP, 0.05)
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
