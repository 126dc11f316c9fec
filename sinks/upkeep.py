"""What a sink does beside its deliveries, on a connection of its own so that they never wait."""

import threading
import time
from contextlib import suppress
from math import inf
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, NotMigratedError
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.schemas.errors import UnreachableError
from inorder.sinks import registry, tables
from inorder.sinks.engines.contract import Engine, Transaction

SWOLLEN_BYTES = 1 << 20
CATCHING_UP_S = 30.0
"""How long roll-ups wait for a backlog to clear: fewer of them cost less in all."""
EXPIRE_S = 3600.0
TICK_S = 0.25


def queues(db: Database, stream: Stream[Any]) -> list[str]:
    """The relations whose rows wait for upkeep."""
    return [name for engine in tables.engines_of(db, stream) for name in engine.queues]


class Upkeep:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: set[Stream[Any]] = set()
        self._pending: dict[Engine[Any], Stream[Any]] = {}
        self._engines: dict[Stream[Any], list[Engine[Any]]] = {}
        self._due: dict[object, float] = {}
        self._behind_at = -inf

    def wrote_to(self, stream: Stream[Any], *, behind: bool = False) -> None:
        """May be called from another thread. `behind` says that a backlog is being drained."""
        if behind:
            self._behind_at = time.monotonic()
        self._written.add(stream)

    def keep_running(self, stop: threading.Event) -> None:
        """Passing troubles are left for the deliveries to report."""
        with self._db:
            while not stop.wait(TICK_S):
                with suppress(ClashError, NotMigratedError, UnreachableError):
                    self.run()

    def run(self) -> None:
        now = time.monotonic()
        for stream in list(self._written):
            if now >= self._due.get(stream, 0):
                with self._db.transaction():
                    self._engines[stream] = tables.engines_of(self._db, stream)
                    self._db.run("expire_activity", stream.name)
                self._due[stream] = now + EXPIRE_S
            self._written.remove(stream)
            for engine in self._engines[stream]:
                if (pause := engine.pause(0)) is not None:
                    self._pending[engine] = stream
                    self._due.setdefault(engine, now + pause)
        delay = CATCHING_UP_S if now < self._behind_at + 1 else 0
        for engine in list(self._pending):
            if now >= self._due[engine] + (0 if engine.follows_clock else delay):
                self._tick(engine)

    def _tick(self, engine: Engine[Any]) -> None:
        began, stream = time.monotonic(), self._pending[engine]
        self._due[engine] = began + (engine.pause(0) or 0)
        with self._db.transaction():
            registry.observe(self._db, stream)
            tx = Transaction(self._db)
            is_unfinished = tables.tick(stream.pipeline, engine, tx)
        if engine.follows_clock and is_unfinished:
            self._due[engine] = began
        else:
            self._due[engine] = began + (engine.pause(time.monotonic() - began) or 0)
        if tx.has_applied:  # a timeout has led to deltas, say
            self._written.add(stream)
        if not (is_unfinished or engine.follows_clock):
            del self._pending[engine]
        for name in engine.queues:
            vacuum(self._db, name)


def vacuum(db: Database, queue: str) -> None:
    """Reclaim drained rows now: every read scans them, and autovacuum comes once a minute.

    Giving pages back takes a brief exclusive lock, so only what a backlog has left is cut off.
    """
    name = f"{quote(db.namespace)}.{quote(queue)}"
    with db.transaction():
        is_swollen = db.value("relation_size", name) > SWOLLEN_BYTES
    with db.explaining():
        db.connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE {is_swollen}) {name}".encode())
