"""What a sink does between deliveries."""

import logging
import time
from typing import Any

from inorder.schemas import Stream
from inorder.schemas.totals import TotalsTable
from inorder.sinks import registry, totals
from inorder.sinks.database import ClashError, Database

ROLL_UP_S = 1.0
ROLL_UP_SHARE = 0.03
"""Of a sink's time, the most that rolling up one table may take."""
EVICT_S = 2.0
EXPIRE_S = 3600.0

log = logging.getLogger("inorder.sink")


class Upkeep:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pending: dict[TotalsTable, Stream[Any]] = {}
        self._due: dict[object, float] = {}

    def wrote_to(self, stream: Stream[Any]) -> None:
        for table in stream.totals.values():
            if table.takes_deltas and table not in self._pending:
                self._pending[table] = stream
                self._due[table] = max(self._due.get(table, 0), time.monotonic() + ROLL_UP_S)
        if self._is_due(stream, EXPIRE_S):
            with self._db.transaction():
                self._db.run("expire_activity", stream.name)

    def run(self) -> None:
        if self._is_due("evict", EVICT_S) and (evicted := self._db.evict_frozen_sinks()):
            log.warning("Ended the transactions of %d sinks that had stopped answering.", evicted)
        due = [table for table in self._pending if time.monotonic() >= self._due[table]]
        if done := [table for table in due if self._roll_up(table)]:
            totals.vacuum(self._db, done)

    def _roll_up(self, table: TotalsTable) -> bool:
        began = time.monotonic()
        try:
            with self._db.transaction():
                registry.enter(self._db, self._pending[table])
                done = totals.roll_up(self._db, table)
        except ClashError:
            done = False
        self._due[table] = began + max(ROLL_UP_S, (time.monotonic() - began) / ROLL_UP_SHARE * done)
        if done:
            del self._pending[table]
        return done

    def _is_due(self, job: object, every: float) -> bool:
        if is_due := time.monotonic() >= self._due.get(job, 0):
            self._due[job] = time.monotonic() + every
        return is_due
