"""What workers and commands say when Kafka has lost records of a stream, or may."""

from contextlib import suppress
from typing import Any

from inorder.broker.topics import MissingTopicError, Topics
from inorder.schemas import Stream


def needs_recovery(stream: Stream[Any], what: str) -> str:
    return f"{what}; stop the processors and run `inorder recover {stream.name}`."


def compaction_problems(topics: Topics, stream: Stream[Any]) -> list[str]:
    """A clause for each existing topic of the stream whose compaction would lose events.

    Compaction leaves no trace in the offsets, so only the settings show it.
    """
    namespace = topics.cluster.settings.namespace
    names = [stream.ordered_topic(namespace)]
    if not stream.needs_only_last_records:
        names.insert(0, stream.source_topic(namespace))
    problems = []
    for name in names:
        with suppress(MissingTopicError):
            if "compact" in (topics.config(name) or {}).get("cleanup.policy", ""):
                problems.append(
                    f"the topic {name} is compacted, so Kafka may remove events before they are "
                    "read; set its cleanup.policy to delete"
                )
    return problems
