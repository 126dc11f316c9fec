"""63-bit IDs of time, worker number and counter, with worker numbers that nobody assigns.

A lease is a worker number together with a span of milliseconds. PostgreSQL never gives out the
same pair twice, and a holder never steps outside its span. So no clock, pause or lost lease can
cause a duplicate; clocks only decide how true the time in an ID is.
"""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from inorder.producers.database import draw
from inorder.producers.forks import after_fork
from inorder.schemas.errors import InorderError, UnreachableError

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
WORKER_BITS, COUNTER_BITS, TIME_BITS = 10, 12, 41
_MS = timedelta(milliseconds=1)
_LAST_COUNT = (1 << COUNTER_BITS) - 1

# Extends our own lease if nobody has taken it over, or else takes one that has run out.
_LEASE = b"""
WITH clock AS (
    SELECT floor(extract(epoch FROM clock_timestamp() - %(epoch)s) * 1000)::bigint AS now_ms
), chosen AS (
    SELECT worker FROM inorder_app.snowflake_leases, clock
    WHERE leased_until_ms <= now_ms OR (worker, leased_until_ms) = (%(worker)s, %(until_ms)s)
    ORDER BY worker <> %(worker)s, worker
    LIMIT 1 FOR UPDATE OF snowflake_leases SKIP LOCKED
)
UPDATE inorder_app.snowflake_leases AS lease
SET leased_until_ms = greatest(leased_until_ms, now_ms, %(until_ms)s) + %(length_ms)s
FROM clock, chosen WHERE lease.worker = chosen.worker
RETURNING lease.worker, leased_until_ms
"""


class Snowflake:
    """One process's IDs always increase. It asks the database once in each `lease`.

    Time is the database's at the start of a lease, plus what `clock_ns` has counted since.
    """

    def __init__(
        self,
        database: str,
        *,
        lease: timedelta = timedelta(seconds=10),
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        if not _MS <= lease <= timedelta(hours=1):
            raise InorderError(f"lease is {lease}; use a millisecond to an hour.")
        self._database = database
        self._length_ms = lease // _MS
        self._clock_ns = clock_ns
        self._reset()
        after_fork(self, Snowflake._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._worker = -1
        self._ms = self._count = self._until_ms = self._offset_ms = 0

    def __call__(self) -> int:
        with self._lock:
            ms, count = self._clock_ns() // 1_000_000 + self._offset_ms, 0
            if ms <= self._ms:  # once a millisecond's counter is used up, borrow the next one
                ms, count = self._ms + (self._count == _LAST_COUNT), (self._count + 1) & _LAST_COUNT
            if ms >= self._until_ms:
                ms, count = self._lease(), 0
            self._ms, self._count = ms, count
            return (ms << WORKER_BITS | self._worker) << COUNTER_BITS | count

    @staticmethod
    def time_of(snowflake: int, epoch: datetime = EPOCH) -> datetime:
        return epoch + (snowflake >> WORKER_BITS + COUNTER_BITS) * _MS

    def _lease(self) -> int:
        """Take a new span, and return its first millisecond."""
        held = {"worker": self._worker, "until_ms": self._until_ms}
        row = draw(self._database, _LEASE, {"epoch": EPOCH, "length_ms": self._length_ms, **held})
        if row is None:
            raise UnreachableError(
                f"All {1 << WORKER_BITS:,} Snowflake worker numbers are leased; "
                "try again when a lease has run out, or use uuid7."
            )
        if row[1] >> TIME_BITS:
            raise InorderError("PostgreSQL's clock is past the last Snowflake time, in 2094.")
        self._worker, self._until_ms = row
        start_ms: int = self._until_ms - self._length_ms
        self._offset_ms = start_ms - self._clock_ns() // 1_000_000
        return start_ms
