"""Holds events in event-time windows and releases them sorted.

Times are epoch microseconds. These rules decide only delay and calm: the sink gets the tables
right whatever the order.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from inorder.processors import lateness
from inorder.processors.frames import LATE, OFFSET, PARTITION, RECEIVED, compacted, weight
from inorder.schemas.windows import Window, micros

MAX_BYTES = 64 << 20
CLOCK_SKEW = 1_000_000
NEVER, ALWAYS = 2**62, -(2**62)

_DUE = "_due"
_TIME = pl.col("event_time").to_physical()


@dataclass
class _Lane:
    """One partition's clock, and the least values among the events that it holds."""

    backlog_end: int = 0
    newest: int = ALWAYS
    released_before: int = ALWAYS
    time: int = NEVER
    due: int = NEVER
    offset: int = NEVER


class ReorderBuffer:
    """The events that one stream holds. Partitions share a frame but each has its own clock."""

    def __init__(
        self, window: Window, grace: timedelta, order: Sequence[str], limit: int = MAX_BYTES
    ) -> None:
        self._length, self._hop, self._shift = map(micros, (window.size, window.hop, window.offset))
        self._grace = micros(grace)
        self._order = order
        self._limit = limit
        self._lanes: list[_Lane] = []
        self._held: list[pl.DataFrame] = []
        self._late: list[pl.DataFrame] = []
        self.size = 0

    def credit_backlog(self, ends: Mapping[int, int]) -> None:
        """Count the hold of the records below `ends` from their timestamps, not from now.

        They have been waiting in their partitions, so a takeover need not hold them over again.
        """
        for partition, end in ends.items():
            self._lane(partition).backlog_end = end

    def add(self, events: pl.DataFrame, now: int) -> list[int]:
        """Take events in arrival order. Returns their lateness histogram."""
        self._lane(events.select(pl.col(PARTITION).max()).item())
        # A time ahead of the clock must not close windows that others are still filling.
        clock = pl.col(RECEIVED).to_physical().clip(upper_bound=now)
        trusted = pl.when(clock + CLOCK_SKEW >= _TIME).then(pl.min_horizontal(_TIME, clock))
        newest = pl.max_horizontal(trusted, self._each("newest")).cum_max().over(PARTITION)
        since = pl.when(pl.col(OFFSET) < self._each("backlog_end")).then(clock).otherwise(now)
        events = events.with_columns(
            (self._each("released_before") > _TIME).alias(LATE),
            (since + (self._length + self._grace)).alias(_DUE),
            _newest=newest,
        )
        for partition, time in events.group_by(PARTITION).agg(pl.max("_newest")).iter_rows():
            self._lanes[partition].newest = time
        behind = events.drop_in_place("_newest") - events["event_time"].to_physical()
        if events[LATE].any():
            self._late.append(events.filter(LATE))
            events = events.filter(~pl.col(LATE))
        self._hold(events)
        return lateness.histogram(behind)

    def release(self, now: int, behind: Collection[int] = ()) -> pl.DataFrame | None:
        """The events that leave now, sorted.

        The wall clock flushes no partition that is `behind`: what its windows wait for may be in
        the partition already, unread.
        """
        for lane in self._lanes:
            if lane.newest > ALWAYS:
                lane.released_before = max(lane.released_before, self._closed_before(lane.newest))
        overdue = [p for p, lane in enumerate(self._lanes) if lane.due <= now and p not in behind]
        full = self.size > self._limit
        leaving, self._late = self._late, []
        if overdue or full or any(lane.time < lane.released_before for lane in self._lanes):
            leaving.append(self._take(overdue, full, now))
        return (
            pl.concat(leaving).drop(_DUE).sort(self._order, maintain_order=True)
            if leaving
            else None
        )

    def lowest_offset(self, partition: int) -> int:
        """The lowest offset still held after a `release`, or `NEVER`."""
        return self._lane(partition).offset

    def complete_before(self, partition: int, now: int, behind: bool) -> int:
        """A time before which only late events can still come, or `ALWAYS`."""
        lane = self._lane(partition)
        quiet = ALWAYS if behind else min(lane.time, now - self._length - self._grace)
        return max(lane.released_before, quiet)

    def next_due(self) -> int:
        return min((lane.due for lane in self._lanes), default=NEVER)

    def _closed_before(self, newest: int) -> int:
        """An event leaves when the last window that holds it has ended and the grace has passed."""
        last_closed = (newest - self._grace - self._length - self._shift) // self._hop
        return (last_closed + 1) * self._hop + self._shift

    def _take(self, overdue: list[int], full: bool, now: int) -> pl.DataFrame:
        held = pl.concat(self._held)
        expired = (pl.col(_DUE) <= now) & pl.col(PARTITION).is_in(overdue)
        if overdue:  # one stamped far ahead leaves alone, or it would cut short the others' grace
            self._release_through(held.filter(expired, now - self._grace >= _TIME), _TIME.max())
        if full:
            self._release_through(held, _TIME.quantile(0.5, "lower").cast(pl.Int64), now)
        leaves = expired | (self._each("released_before") > _TIME)
        if full:
            leaves |= _TIME.quantile(0.5, "lower").over(PARTITION) >= _TIME
        mask = held.select(leaves).to_series()
        self._held, self.size = [], 0
        for lane in self._lanes:
            lane.time = lane.due = lane.offset = NEVER
        self._hold(held.filter(~mask))
        return held.filter(mask)

    def _release_through(self, events: pl.DataFrame, time: pl.Expr, cap: int = NEVER) -> None:
        for partition, through in events.group_by(PARTITION).agg(time).iter_rows():
            lane = self._lanes[partition]
            lane.released_before = max(lane.released_before, min(through, cap) + 1)

    def _hold(self, events: pl.DataFrame) -> None:
        if events.is_empty():
            return
        if len(self._held) >= 256:  # a trickle under a long window must not pile up tiny frames
            self._held = [compacted(pl.concat(self._held))]
        self._held.append(events)
        self.size += weight(events)
        least = events.group_by(PARTITION).agg(_TIME.min(), pl.min(_DUE), pl.min(OFFSET))
        for partition, time, due, offset in least.iter_rows():
            lane = self._lanes[partition]
            lane.time, lane.due = min(lane.time, time), min(lane.due, due)
            lane.offset = min(lane.offset, offset)

    def _lane(self, partition: int) -> _Lane:
        self._lanes += (_Lane() for _ in range(len(self._lanes), partition + 1))
        return self._lanes[partition]

    def _each(self, attribute: str) -> pl.Expr:
        """For each event, this attribute of its partition."""
        values = pl.Series([getattr(lane, attribute) for lane in self._lanes], dtype=pl.Int64)
        return pl.lit(values).gather(pl.col(PARTITION))
