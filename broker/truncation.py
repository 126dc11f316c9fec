"""Finds where Kafka has cut a log short behind a reader, as an unclean election does.

New records then take the offsets of the lost ones, so a reader that went on would skip them.
"""

import re
import time
from collections.abc import Mapping

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from inorder.broker.clients import CONNECT_TIMEOUT_S, Cluster
from inorder.broker.topics import Commit, Offsets, Topic, Topics

_CUT_AT = re.compile(r"broker end offset is (\d+)")
_PROBING = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "fetch.max.bytes": 1 << 20}
_INTACT: dict[tuple[Topic, int], tuple[int, int, int]] = {}
"""What was last found whole, which it stays until the next election. A monitor asks often."""


def truncations(topics: Topics, group: str, topic: Topic, reached: Mapping[int, Commit]) -> Offsets:
    """For each partition that differs from what was read of it, the first offset that may."""
    if topics.in_memory or not reached:
        return {}
    firsts, ends, epochs = topics.firsts(topic), topics.ends(topic), topics.epochs(topic)
    cuts = {p: firsts[p] for p, at in reached.items() if at.offset > ends.get(p, at.offset)}
    doubtful = {
        p: (at.offset, at.epoch, epochs[p])
        for p, at in reached.items()
        if 0 <= at.epoch < epochs.get(p, 0) and at.offset > firsts[p]
    }
    if unchecked := [p for p, facts in doubtful.items() if _INTACT.get((topic, p)) != facts]:
        with topics.cluster.consumer(group, required=_PROBING) as consumer:
            for partition in unchecked:
                offset, epoch, _ = doubtful[partition]
                place = TopicPartition(topic.name, partition, offset, leader_epoch=epoch)
                if (end := _end_of_epoch(topics.cluster, consumer, place)) is None:
                    _INTACT[topic, partition] = doubtful[partition]
                else:
                    cuts[partition] = end
    return cuts


def describe(topic: Topic, partition: int, offset: int) -> str:
    return (
        f"Kafka truncated {topic.name} partition {partition}, as after an unclean leader election, "
        f"and lost records at offset {offset} or later"
    )


def _end_of_epoch(cluster: Cluster, consumer: Consumer, place: TopicPartition) -> int | None:
    """Where the place's epoch ends, if before its offset. librdkafka asks the broker on a seek."""
    consumer.assign([TopicPartition(place.topic, place.partition, OFFSET_END)])
    _next_reset(cluster, consumer)  # only a partition that is being fetched can seek
    consumer.seek(place)
    if reset := _next_reset(cluster, consumer):
        return int(match[1]) if (match := _CUT_AT.search(reset.str())) else 0
    return None


def _next_reset(cluster: Cluster, consumer: Consumer) -> KafkaError | None:
    """Wait for a record, for the partition's end, or for word that the offset is not valid."""
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    while (message := consumer.poll(0.5)) is None:
        if time.monotonic() > deadline:
            raise cluster.unreachable(None)
    error = message.error()
    if error is None or error.code() == KafkaError._PARTITION_EOF:
        return None
    if error.code() != KafkaError._AUTO_OFFSET_RESET:
        raise cluster.explain(error)
    return error
