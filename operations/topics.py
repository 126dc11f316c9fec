"""The two topics of a stream: what they must be like, and their creation."""

from typing import Any

from inorder.broker.topics import MissingTopicError, Topics
from inorder.processors.losses import compaction_problems
from inorder.schemas import Stream

_LOSSLESS = {"cleanup.policy": "delete", "unclean.leader.election.enable": "false"}
_SOURCE = _LOSSLESS | {"message.timestamp.type": "LogAppendTime"}
_ORDERED = _LOSSLESS | {"retention.ms": str(7 * 24 * 3600 * 1000)}


def refusals(topics: Topics, stream: Stream[Any]) -> list[str]:
    """Why the stream cannot run on its topics, as clauses. Changes nothing."""
    if stream.topic:
        try:
            topics.find(stream.topic)
        except MissingTopicError:
            return [
                f"it reads the topic {stream.topic}, which does not exist; create it, or leave "
                "out topic= to have one made"
            ]
    return compaction_problems(topics, stream)


def ensure(topics: Topics, stream: Stream[Any], partitions: int) -> None:
    """Create the topics that are missing. Call it once `refusals` has found nothing."""
    namespace = topics.cluster.settings.namespace
    name = stream.source_topic(namespace)
    source = topics.find(name) if stream.topic else topics.ensure(name, partitions, _SOURCE)
    topics.ensure(stream.ordered_topic(namespace), source.partitions, _ORDERED)
