"""Drops recent exact repeats, which spares the sink its slower path. The sink catches the rest.

A repeat has its twin's time, so it either leaves the reorder buffer together with it or is late.
Only late events are therefore looked for among those that left before.
"""

from collections.abc import Sequence

import polars as pl

from inorder.processors.frames import LATE, among, compacted, weight

MAX_BYTES = 16 << 20


class RecentEvents:
    """Remembers about `limit` bytes of the events that were released last."""

    def __init__(self, columns: Sequence[str], limit: int = MAX_BYTES) -> None:
        self._columns, self._limit = list(columns), limit
        self._frames: list[tuple[pl.DataFrame, int]] = []

    def admit(self, released: pl.DataFrame) -> pl.DataFrame:
        """The sorted events of a release, less the repeats."""
        ids = released["event_id"]
        suspect = (ids == ids.shift()).fill_null(False)
        suspect = suspect | suspect.shift(-1, fill_value=False) | released[LATE]
        if suspect.any():
            suspects = released.select(self._columns).filter(suspect)
            seen = self._seen_at(released["event_time"].filter(released[LATE]))
            events = pl.concat([*seen, suspects]).to_struct()
            is_first = events.is_first_distinct().tail(suspects.height)
            released = released.filter((~suspect).scatter(suspect.arg_true(), is_first))
        self._remember(released.select(self._columns))
        return released

    def _seen_at(self, times: pl.Series) -> list[pl.DataFrame]:
        if times.is_empty() or not self._frames:
            return []
        recent = pl.concat(frame for frame, _ in self._frames)
        return [recent.filter(among(recent, times))]

    def _remember(self, events: pl.DataFrame) -> None:
        frames = self._frames
        frames.append((events, weight(events)))
        while len(frames) > 1 and frames[-2][1] + frames[-1][1] < self._limit // 16:
            (last, size), (before, more) = frames.pop(), frames.pop()  # few frames search quickly
            frames.append((compacted(pl.concat([before, last])), size + more))
        while len(frames) > 1 and sum(size for _, size in frames) > self._limit:
            del frames[0]
