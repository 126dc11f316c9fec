"""What a sink does beside its deliveries, on a connection of its own so that they never wait."""

import threading
import time
from contextlib import suppress
from math import inf
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, NotMigratedError
from inorder.schemas import Stream
from inorder.schemas.errors import UnreachableError
from inorder.schemas.totals import TotalsTable
from inorder.sinks import registry, relations, totals

SOONEST_S, LATEST_S = 1.0, 5.0
SHARE = 0.03
"""Of the time, what rolling up one table should take, as far as those bounds allow."""
CATCHING_UP_S = 30.0
"""How long roll-ups wait for a backlog to clear: fewer of them cost less in all."""
EXPIRE_S = 3600.0
TICK_S = 0.25


def queues(stream: Stream[Any]) -> list[str]:
    """The relations whose rows wait for upkeep."""
    return [relations.deltas(name) for name, table in stream.totals.items() if table.takes_deltas]


class Upkeep:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: set[Stream[Any]] = set()
        self._pending: dict[TotalsTable, Stream[Any]] = {}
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
        while self._written:
            stream = self._written.pop()
            for table in (table for table in stream.totals.values() if table.takes_deltas):
                self._pending[table] = stream
                self._due.setdefault(table, now + SOONEST_S)
            if now >= self._due.get(stream, 0):
                self._due[stream] = now + EXPIRE_S
                with self._db.transaction():
                    self._db.run("expire_activity", stream.name)
        delay = CATCHING_UP_S if now < self._behind_at + SOONEST_S else 0
        for table in [table for table in self._pending if now >= self._due[table] + delay]:
            self._roll_up(table)
            totals.vacuum(self._db, table)

    def _roll_up(self, table: TotalsTable) -> None:
        began = time.monotonic()
        self._due[table] = began + SOONEST_S
        with self._db.transaction():
            registry.observe(self._db, self._pending[table])
            done = totals.roll_up(self._db, table, in_turns=True)
        pause = (time.monotonic() - began) / SHARE
        if table.strategy == "deltas":  # a longer pause would only make more to do
            pause = min(pause, LATEST_S)
        self._due[table] = began + max(SOONEST_S, pause)
        if done:
            del self._pending[table]
