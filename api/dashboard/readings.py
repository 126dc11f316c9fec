"""Shares each reading among all viewers, and repeats it no more often than its cost allows."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from inorder.api.backend import Backend
from inorder.postgres.database import Database
from inorder.schemas import InorderError
from inorder.schemas.errors import UnreachableError

T = TypeVar("T")

_OUTAGE = object()


@dataclass(frozen=True)
class Reading(Generic[T]):
    outcome: T | InorderError
    taken_at: float
    expires_at: float

    @property
    def value(self) -> T:
        if isinstance(self.outcome, InorderError):
            raise self.outcome.with_traceback(None)
        return self.outcome


class Readings(Generic[T]):
    """Takes one reading at a time, so it never holds more than one connection.

    A reading is kept until taking it was at most `share` of the time, but `longest_s` at most.
    Keys must come from a fixed set, since none is ever dropped.
    """

    def __init__(
        self,
        backend: Backend,
        share: float,
        longest_s: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._backend, self._share, self._longest_s, self._clock = backend, share, longest_s, clock
        self._kept: dict[Hashable, Reading[T]] = {}
        self._turn = asyncio.Lock()

    async def get(
        self, key: Hashable, shortest_s: float, read: Callable[[Database], T]
    ) -> Reading[T]:
        """A failure is kept like any reading. An outage answers for all keys for `shortest_s`."""
        if fresh := self._fresh(key):
            return fresh
        async with self._turn:
            if fresh := self._fresh(key) or self._fresh(_OUTAGE):
                return fresh
            try:
                reading = await self._backend.run(lambda db: self._take(db, shortest_s, read))
            except InorderError as failure:
                reading = Reading(failure, self._clock(), self._clock() + shortest_s)
            self._kept[_OUTAGE if isinstance(reading.outcome, UnreachableError) else key] = reading
            return reading

    def forget(self) -> None:
        self._kept.clear()

    def _fresh(self, key: Hashable) -> Reading[T] | None:
        kept = self._kept.get(key)
        return kept if kept and self._clock() < kept.expires_at else None

    def _take(self, db: Database, shortest_s: float, read: Callable[[Database], T]) -> Reading[T]:
        _ = db.connection  # opening one is no part of the cost
        began = self._clock()
        try:
            outcome: T | InorderError = read(db)
        except UnreachableError:
            raise
        except InorderError as failure:  # a query that timed out was the costliest of all
            outcome = failure
        now = self._clock()
        keep_s = max(shortest_s, min(self._longest_s, (now - began) / self._share))
        return Reading(outcome, now, now + keep_s)
