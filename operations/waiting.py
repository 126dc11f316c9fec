"""Waits until what has been published is in the tables."""

import time
from collections.abc import Iterator
from contextlib import suppress

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics, same_topic
from inorder.operations.recovery import truncation_problems
from inorder.postgres.database import Database
from inorder.schemas import InorderError, Settings
from inorder.schemas.catalog import load_streams
from inorder.schemas.errors import UnreachableError
from inorder.sinks import registry

POLL_S = 0.05


def wait(settings: Settings, timeout: float | None = None) -> None:
    """Return once every record published before the call is applied. Raises on `timeout`."""
    for _ in backlogs(settings, timeout):
        pass


def backlogs(settings: Settings, timeout: float | None = None) -> Iterator[int]:
    """As `wait`, yielding now and then how many records are still to come."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    streams = load_streams(settings.streams)
    with Database(settings) as db:
        with db.transaction():
            for stream in streams.values():
                registry.check(db, stream)
        topics = Topics(Cluster(settings))
        sources = {n: topics.find(s.source_topic(settings.namespace)) for n, s in streams.items()}
        goals = {name: topics.ends(source) for name, source in sources.items()}
        left = {name: sum(ends.values()) for name, ends in goals.items()}
        reached: dict[tuple[str, int], int] = {}
        while True:
            with suppress(UnreachableError), db.transaction():
                reached = {
                    (name, partition): at
                    for name, topic_id, partition, at in db.run("all_positions")
                    if name in sources and same_topic(topic_id, sources[name].id)
                }
                left = {
                    name: sum(max(0, end - reached.get((name, p), 0)) for p, end in ends.items())
                    for name, ends in goals.items()
                }
            if not any(left.values()):
                break
            yield sum(left.values())
            if time.monotonic() >= deadline:
                names = ", ".join(sorted(name for name, records in left.items() if records))
                raise InorderError(
                    f"After {timeout:g} s, {sum(left.values()):,} records of {names} are not yet "
                    "applied; check that a processor and a sink run, or see `inorder status`."
                )
            time.sleep(POLL_S)
    for name, ends in goals.items():  # an offset that was applied may since have been used again
        if any(ends.values()) or any(reached.get((name, p)) for p in ends):
            applied = {p: reached.get((name, p), 0) for p in ends}
            for problem in truncation_problems(topics, streams[name], sources[name], applied):
                raise InorderError(problem)
    yield 0
