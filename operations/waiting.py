"""Waits until what has been published is in the tables."""

import time
from collections.abc import Iterator
from contextlib import suppress

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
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
        goals = {
            (name, source.id, partition): end
            for name, source in sources.items()
            for partition, end in topics.ends(source).items()
        }
        left = goals
        while True:
            with suppress(UnreachableError), db.transaction():
                reached = {tuple(place): at for *place, at in db.run("all_positions")}
                left = {place: end - reached.get(place, 0) for place, end in goals.items()}
            left = {place: records for place, records in left.items() if records > 0}
            yield sum(left.values())
            if not left:
                return
            if time.monotonic() >= deadline:
                names = ", ".join(sorted({name for name, _, _ in left}))
                raise InorderError(
                    f"After {timeout:g} s, {sum(left.values()):,} records of {names} are not yet "
                    "applied; check that a processor and a sink run, or see `inorder status`."
                )
            time.sleep(POLL_S)
