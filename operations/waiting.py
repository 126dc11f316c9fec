"""Waits until what has been published is in the tables."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from inorder.broker.clients import Cluster
from inorder.broker.topics import Offsets, Topic, Topics, same_topic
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
        applied = db.transact(lambda: _applied(db, sources))
        for name, stream in streams.items():  # applied offsets may have been used again
            for problem in truncation_problems(topics, stream, sources[name], applied[name]):
                raise InorderError(problem)
        while True:
            left = {
                name: sum(max(0, end - applied[name].get(p, 0)) for p, end in ends.items())
                for name, ends in goals.items()
            }
            yield sum(left.values())
            if not any(left.values()):
                return
            if time.monotonic() >= deadline:
                names = ", ".join(sorted(name for name, records in left.items() if records))
                raise InorderError(
                    f"After {timeout:g} s, {sum(left.values()):,} records of {names} are not yet "
                    "applied; check that a processor and a sink run, or see `inorder status`."
                )
            time.sleep(POLL_S)
            with suppress(UnreachableError), db.transaction():
                applied = _applied(db, sources)


def _applied(db: Database, sources: Mapping[str, Topic]) -> dict[str, Offsets]:
    """Each stream's positions in these topics, and not in former ones of the same names."""
    applied: dict[str, Offsets] = {name: {} for name in sources}
    for name, topic_id, partition, position in db.run("all_positions"):
        if name in sources and same_topic(topic_id, sources[name].id):
            applied[name][partition] = position
    return applied
