"""Holds events in event-time windows and releases them sorted.

Times are epoch microseconds. These rules decide only delay and calm: the sink gets the tables
right whatever the order.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from inorder.processors import lateness
from inorder.schemas.frames import (
    LATE,
    OFFSET,
    PARTITION,
    RECEIVED,
    Numbers,
    compacted,
    numbers,
    weight,
)
from inorder.schemas.windows import Window, micros

MAX_BYTES = 64 << 20
CLOCK_SKEW = 1_000_000
LATE_WAIT = 250_000
"""How long a late event waits for a batch to leave with, before it gets one of its own."""
NEVER, ALWAYS = 2**62, -(2**62)
BURST, FIRST_SLICE, PACE, LAST_SLICE = 2_000, 100_000, 4, 2_000_000
"""A window of more events than this leaves in slices: what came in its first 100 ms at once, then
4 times as fast as it came, and after 2 s the rest. In one batch, its oldest would wait for all.
"""

_DUE = "_due"
_NEW_LANE = {
    "backlog_end": 0,
    "newest": ALWAYS,
    "released_before": ALWAYS,
    "time": NEVER,
    "due": NEVER,
    "offset": NEVER,
}
"""A partition's clock, and the least due time, offset and (late ones aside) time that it holds."""


class ReorderBuffer:
    """The events that one stream holds. Partitions share a frame but each has its own clock."""

    def __init__(
        self, window: Window, grace: timedelta, order: Sequence[str], limit: int = MAX_BYTES
    ) -> None:
        self._length, self._hop, self._shift = map(micros, (window.size, window.hop, window.offset))
        self._grace = micros(grace)
        self._order = order
        self._limit = limit
        self._lanes = {name: np.full(1, value) for name, value in _NEW_LANE.items()}
        self._held: list[pl.DataFrame] = []
        self._late_due = NEVER
        self._burst: tuple[int, int] | None = None
        """While a window leaves in slices: when that began, and when its first event was due."""
        self.size = 0

    def credit_backlog(self, ends: Mapping[int, int]) -> None:
        """Count the hold of the records below `ends` from their timestamps, not from now.

        They have been waiting in their partitions, so a takeover need not hold them over again.
        """
        for partition, end in ends.items():
            self._through(partition)["backlog_end"][partition] = end

    def add(self, events: pl.DataFrame, now: int) -> list[int]:
        """Take events in arrival order. Returns their lateness histogram."""
        partition, time, offset, received = numbers(
            events, PARTITION, "event_time", OFFSET, RECEIVED
        )
        lanes = self._through(partition.max())
        # A time ahead of the clock must not close windows that others are still filling.
        clock = np.minimum(received, now)
        newest = np.where(clock + CLOCK_SKEW >= time, np.minimum(time, clock), ALWAYS)
        for lane in np.bincount(partition).nonzero()[0]:
            rows = partition == lane
            running = np.maximum.accumulate(np.maximum(newest[rows], lanes["newest"][lane]))
            newest[rows], lanes["newest"][lane] = running, running[-1]
        since = np.where(offset < lanes["backlog_end"][partition], clock, now)
        late = pl.Series(LATE, lanes["released_before"][partition] > time)
        due = pl.Series(_DUE, since + (self._length + self._grace))
        self._hold(events.with_columns(late, due), now)
        return lateness.histogram(newest - time)

    def release(self, now: int, behind: Collection[int] = ()) -> pl.DataFrame | None:
        """The events that leave now, sorted.

        The wall clock flushes no partition that is `behind`: what its windows wait for may be in
        the partition already, unread.
        """
        lanes = self._lanes
        closed = np.where(lanes["newest"] > ALWAYS, self._closed_before(lanes["newest"]), ALWAYS)
        lanes["released_before"] = np.maximum(lanes["released_before"], closed)
        overdue = lanes["due"] <= now
        overdue[[partition for partition in behind if partition < len(overdue)]] = False
        full = self.size > self._limit
        has_closed = (lanes["time"] < lanes["released_before"]).any()
        if not (full or overdue.any() or has_closed or now >= self._late_due):
            return None
        released = self._take(overdue, full, now)
        released.drop_in_place(_DUE)
        return released.sort(self._order, maintain_order=True) if released.height else None

    def lowest_offset(self, partition: int) -> int:
        """The lowest offset still held after a `release`, or `NEVER`."""
        return int(self._through(partition)["offset"][partition])

    def complete_before(self, partition: int, now: int, behind: bool) -> int:
        """A time before which only late events can still come, or `ALWAYS`."""
        lanes = self._through(partition)
        quiet = ALWAYS if behind else now - self._length - self._grace
        return int(min(lanes["time"][partition], max(lanes["released_before"][partition], quiet)))

    def next_due(self) -> int:
        return ALWAYS if self._burst else min(int(self._lanes["due"].min()), self._late_due)

    def _closed_before(self, newest: Numbers) -> Numbers:
        """An event leaves when the last window that holds it has ended and the grace has passed."""
        last_closed = (newest - self._grace - self._length - self._shift) // self._hop
        return np.asarray((last_closed + 1) * self._hop + self._shift)

    def _take(self, overdue: Numbers, full: bool, now: int) -> pl.DataFrame:
        held = pl.concat(self._held)
        partition, time, due = numbers(held, PARTITION, "event_time", _DUE)
        released_before = self._lanes["released_before"]
        leaves = (due <= now) & overdue[partition]
        # One stamped far ahead leaves alone, or it would cut short the others' grace.
        dragging = leaves & (time <= now - self._grace)
        np.maximum.at(released_before, partition[dragging], time[dragging] + 1)
        for lane in np.unique(partition) if full else ():
            rows = partition == lane
            middle = np.quantile(time[rows], 0.5, method="lower")
            released_before[lane] = max(released_before[lane], min(middle, now) + 1)
            leaves |= rows & (time <= middle)
        closed = released_before[partition] > time
        leaves |= closed & (time <= self._slice_end(time[closed], due[closed], now, full))
        self._held, self.size, self._late_due = [], 0, NEVER
        for least in ("time", "due", "offset"):
            self._lanes[least][:] = NEVER
        staying = held.filter(pl.Series(~leaves))
        # A filter keeps every chunk, even one that it has emptied.
        self._hold(compacted(staying) if staying.n_chunks() > 32 else staying, now)
        return held.filter(pl.Series(leaves))

    def _slice_end(self, times: Numbers, dues: Numbers, now: int, full: bool) -> int:
        """Of events whose windows have closed, the last time that may leave now."""
        if len(times) > BURST and not full:
            began, first_due = self._burst = self._burst or (now, int(dues.min()))
            ready = dues <= max(now, first_due + FIRST_SLICE + PACE * (now - began))
            end = int(times[ready].max(initial=ALWAYS))
            if end < times.max() and now < began + LAST_SLICE:
                return end
        self._burst = None
        return NEVER

    def _hold(self, events: pl.DataFrame, now: int) -> None:
        if events.is_empty():
            return
        if len(self._held) >= 256:  # a trickle under a long window must not pile up tiny frames
            self._held = [compacted(pl.concat(self._held))]
        self._held.append(events)
        self.size += weight(events)
        partition, time, due, offset, late = numbers(
            events, PARTITION, "event_time", _DUE, OFFSET, LATE
        )
        if late.any():
            self._late_due = min(self._late_due, now + LATE_WAIT)
        time = np.where(late, NEVER, time)
        for least, value in {"time": time, "due": due, "offset": offset}.items():
            np.minimum.at(self._lanes[least], partition, value)

    def _through(self, partition: int) -> dict[str, Numbers]:
        """The lanes, with one for every partition up to this."""
        if (more := partition + 1 - len(self._lanes["due"])) > 0:
            for name, value in _NEW_LANE.items():
                self._lanes[name] = np.append(self._lanes[name], np.full(more, value))
        return self._lanes
