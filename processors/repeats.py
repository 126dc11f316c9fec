"""Drops recent exact repeats, which spares the sink its slower path. The sink catches the rest.

A repeat has its twin's time, so it either leaves the reorder buffer together with it or is late.
Only late events are therefore looked for among those that left before.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from inorder.schemas.frames import LATE, Numbers, among, compacted, weight

MAX_BYTES = 16 << 20
MAX_LOOSE = 16


class _Run(NamedTuple):
    events: pl.DataFrame
    hashes: Numbers
    """Of their IDs, sorted."""
    size: int

    def may_hold(self, hashes: Numbers) -> bool:
        return bool(
            (self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes).any()
        )


class RecentEvents:
    """Remembers about `limit` bytes of the events that were released last."""

    def __init__(self, columns: Sequence[str], limit: int = MAX_BYTES) -> None:
        self._columns, self._limit = list(columns), limit
        self._runs: list[_Run] = []
        self._loose: list[_Run] = []

    def admit(self, released: pl.DataFrame) -> pl.DataFrame:
        """The sorted events of a release, less the repeats. Hashes only say where to look."""
        hashes, late = released["event_id"].hash().to_numpy(), released[LATE].to_numpy()
        twins = np.concatenate([[False], hashes[1:] == hashes[:-1], [False]])
        wanted = hashes[late]
        runs = self._runs + self._loose if len(wanted) else []
        earlier = [run.events for run in runs if run.may_hold(wanted)]
        if earlier or twins.any():
            suspect = twins[1:] | twins[:-1] | late
            suspects = released.filter(pl.Series(suspect))[self._columns]
            seen = [events.filter(among(events, suspects["event_id"])) for events in earlier]
            is_first = pl.concat([*seen, suspects]).to_struct().is_first_distinct()
            kept = ~suspect
            kept[suspect] = is_first.tail(suspects.height).to_numpy()
            released, hashes = released.filter(pl.Series(kept)), hashes[kept]
        if released.height:
            self._remember(released[self._columns], hashes)
        return released

    def _remember(self, events: pl.DataFrame, hashes: Numbers) -> None:
        """Small runs are joined, because a few large ones are quicker to search."""
        self._loose.append(_Run(events, np.sort(hashes), weight(events) + hashes.nbytes))
        is_large = _size(self._loose) >= self._limit // 16
        if len(self._loose) >= (2 if is_large else MAX_LOOSE):
            frames, each, sizes = zip(*self._loose, strict=True)
            joined = compacted(pl.concat(frames))
            self._loose = [_Run(joined, np.sort(np.concatenate(each)), sum(sizes))]
        if is_large:
            self._runs.append(self._loose.pop())
        while len(self._runs) > 1 and _size(self._runs + self._loose) > self._limit:
            del self._runs[0]


def _size(runs: Sequence[_Run]) -> int:
    return sum(run.size for run in runs)
