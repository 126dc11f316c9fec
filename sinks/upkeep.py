"""What a sink does beside its deliveries, on a connection of its own so that they never wait."""

import time
from collections import defaultdict
from collections.abc import Callable
from math import inf
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.sinks import registry, tables
from inorder.sinks.engines.contract import Engine, Transaction

SWOLLEN_BYTES = 1 << 20
CATCHING_UP_S = 30.0
"""How long roll-ups wait for a backlog to clear: fewer of them cost less in all."""
CAUGHT_UP_S = 0.4
"""A backlog has cleared once the sink has had nothing to apply for this long."""
EXPIRE_S = 3600.0
VACUUM_AFTER_S = 0.03
"""Of time spent rolling up, which stands for the number of rows that were drained."""


def queues(db: Database, stream: Stream[Any]) -> list[str]:
    """The relations whose rows wait for upkeep."""
    return [name for engine in tables.engines_of(db, stream) for name in engine.queues]


class Upkeep:
    """Ticks the tables that one stream reaches: roll-ups after a write, and timeouts always."""

    def __init__(
        self, db: Database, stream: Stream[Any], is_applying: Callable[[], bool] = lambda: False
    ) -> None:
        self._db, self._stream, self._is_applying = db, stream, is_applying
        self._engines: list[Engine[Any]] = []
        self._pending: set[Engine[Any]] = set()
        self._due: dict[Engine[Any], float] = {}
        self._unvacuumed_s: dict[Engine[Any], float] = defaultdict(float)
        self._woken, self._behind_at, self._expired_at = False, -inf, -inf

    def wake(self, *, behind: bool = False) -> None:
        """After a write, from any thread. `behind` says that a backlog is being drained."""
        if behind:
            self._behind_at = time.monotonic()
        self._woken = True

    def run(self) -> None:
        """Do what is due. A table that fails goes behind the others."""
        now = time.monotonic()
        is_behind = now < self._behind_at + CAUGHT_UP_S
        if self._woken:
            if now >= self._expired_at + EXPIRE_S:
                with self._db.transaction():
                    self._engines = self._engines or tables.engines_of(self._db, self._stream)
                    self._db.run("expire_activity", self._stream.name)
                self._expired_at = now
            self._woken = False
            for engine in self._engines:
                if (pause := engine.pause(0)) is not None:
                    self._pending.add(engine)
                    due = self._due.setdefault(engine, now + pause)
                    if is_behind:  # so that the roll-up follows the backlog's end
                        self._due[engine] = min(due, now + pause)
        if is_behind and self._is_applying():
            self._behind_at = now
        delay = CATCHING_UP_S if is_behind else 0
        for engine in sorted(self._pending, key=self._due.__getitem__):
            if now >= self._due[engine] + (0 if engine.follows_clock else delay):
                self._tick(engine)

    def _tick(self, engine: Engine[Any]) -> None:
        began = time.monotonic()
        self._due[engine] = began + (engine.pause(0) or 0)
        with self._db.transaction():
            registry.observe(self._db, self._stream)
            tx = Transaction(self._db)
            is_unfinished = tables.tick(self._stream.pipeline, engine, tx)
        took_s = time.monotonic() - began
        is_urgent = engine.follows_clock and is_unfinished
        self._due[engine] = began + (0 if is_urgent else engine.pause(took_s) or 0)
        if tx.has_applied:  # a timeout has led to deltas, say
            self._woken = True
        if not (is_unfinished or engine.follows_clock):
            self._pending.remove(engine)
        self._unvacuumed_s[engine] += took_s
        if self._unvacuumed_s[engine] >= VACUUM_AFTER_S:
            del self._unvacuumed_s[engine]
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
