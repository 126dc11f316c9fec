"""Holds events in event-time windows and releases them sorted.

Times are epoch microseconds. These rules decide only delay and calm: the sink gets the tables
right whatever the order.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import reduce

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
LATE_WAIT = 250_000, 5_000_000
"""A late event waits for one hop, within these bounds, for a batch to leave with."""
UNREAD = 2_000_000
"""The time that a record waited in Kafka for a fetch counts as held, up to this or one hop."""
NEVER, ALWAYS = 2**62, -(2**62)
SLICE, SLICE_EVERY, PACE, LAST_SLICE = 2_000, 100_000, 4, 2_000_000
"""A large window leaves in slices of at least 2,000 events, about 100 ms apart: 4 times as fast as
it came, and after 2 s the rest. In one batch, its oldest events would wait for all the others.
"""

_DUE = "_due"
_NEW_PARTITION = {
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
        self._late_wait = min(max(self._hop, LATE_WAIT[0]), LATE_WAIT[1])
        self._order = order
        self._limit = limit
        self._partitions = {name: np.full(1, value) for name, value in _NEW_PARTITION.items()}
        self._held: list[pl.DataFrame] = []
        self._late, self._late_due = 0, NEVER
        self._burst: tuple[int, int] | None = None
        """While a window leaves in slices: when that began, and when its first event was due."""
        self._sliced_at = ALWAYS
        self.size = 0

    def credit_backlog(self, ends: Mapping[int, int]) -> None:
        """Count the hold of the records below `ends` from their timestamps, not from now.

        They have been waiting in their partitions, so a takeover need not hold them over again.
        """
        for partition, end in ends.items():
            self._including(partition)["backlog_end"][partition] = end

    def add(self, events: pl.DataFrame, now: int) -> list[int]:
        """Take events in arrival order. Returns their lateness histogram."""
        partition, time, offset, received = numbers(
            events, PARTITION, "event_time", OFFSET, RECEIVED
        )
        state = self._including(partition.max())
        # A time ahead of the clock must not close windows that others are still filling.
        clock = np.minimum(received, now)
        newest = np.where(clock + CLOCK_SKEW >= time, np.minimum(time, clock), ALWAYS)
        for number in np.bincount(partition).nonzero()[0]:
            rows = partition == number
            running = np.maximum.accumulate(np.maximum(newest[rows], state["newest"][number]))
            newest[rows], state["newest"][number] = running, running[-1]
        arrived = np.maximum(clock, now - min(UNREAD, self._hop))
        since = np.where(offset < state["backlog_end"][partition], clock, arrived)
        late = pl.Series(LATE, state["released_before"][partition] > time)
        due = pl.Series(_DUE, since + (self._length + self._grace))
        self._hold(events.with_columns(late, due), now)
        return lateness.histogram(newest - time)

    def release(self, now: int, behind: Collection[int] = ()) -> pl.DataFrame | None:
        """The events that leave now, sorted.

        The wall clock flushes no partition that is `behind`: what its windows wait for may be in
        the partition already, unread.
        """
        state = self._partitions
        closed = np.where(state["newest"] > ALWAYS, self._closed_before(state["newest"]), ALWAYS)
        state["released_before"] = np.maximum(state["released_before"], closed)
        overdue = state["due"] <= now
        overdue[[partition for partition in behind if partition < len(overdue)]] = False
        full = self.size > self._limit
        has_closed = (state["time"] < state["released_before"]).any()
        if not (full or overdue.any() or has_closed or now >= self._late_due):
            return None
        released = self._take(overdue, full, now)
        released.drop_in_place(_DUE)
        return released.sort(self._order, maintain_order=True) if released.height else None

    def lowest_offset(self, partition: int) -> int:
        """The lowest offset still held after a `release`, or `NEVER`."""
        return int(self._including(partition)["offset"][partition])

    def complete_before(self, partition: int, now: int, behind: bool) -> int:
        """A time before which only late events can still come, or `ALWAYS`."""
        state = self._including(partition)
        quiet = ALWAYS if behind else now - self._length - self._grace
        return int(min(state["time"][partition], max(state["released_before"][partition], quiet)))

    def next_due(self) -> int:
        """When the clock alone will next release something."""
        if self._burst:
            return self._sliced_at + SLICE_EVERY
        return min(int(self._partitions["due"].min()), self._late_due)

    def _closed_before(self, newest: Numbers) -> Numbers:
        """An event leaves when the last window that holds it has ended and the grace has passed."""
        last_closed = (newest - self._grace - self._length - self._shift) // self._hop
        return np.asarray((last_closed + 1) * self._hop + self._shift)

    def _take(self, overdue: Numbers, full: bool, now: int) -> pl.DataFrame:
        held = reduce(pl.DataFrame.vstack, self._held)
        partition, time, due = numbers(held, PARTITION, "event_time", _DUE)
        released_before = self._partitions["released_before"]
        leaves = (due <= now) & overdue[partition]
        # One stamped far ahead leaves alone, or it would cut short the others' grace.
        dragging = leaves & (time <= now - self._grace)
        np.maximum.at(released_before, partition[dragging], time[dragging] + 1)
        for number in np.unique(partition) if full else ():
            rows = partition == number
            middle = np.quantile(time[rows], 0.5, method="lower")
            released_before[number] = max(released_before[number], min(middle, now) + 1)
            leaves |= rows & (time <= middle)
        closed = released_before[partition] > time
        leaves |= closed & (time <= self._slice_end(time[closed], due[closed], now, full))
        self._held, self.size, self._late, self._late_due = [], 0, 0, NEVER
        for least in ("time", "due", "offset"):
            self._partitions[least][:] = NEVER
        staying = held.filter(pl.Series(~leaves))
        # A filter keeps every chunk, even one that it has emptied.
        self._hold(compacted(staying) if staying.n_chunks() > 32 else staying, now)
        return held.filter(pl.Series(leaves))

    def _slice_end(self, times: Numbers, dues: Numbers, now: int, full: bool) -> int:
        """Of events whose windows have closed, the last time that may leave now."""
        if len(times) > 2 * SLICE and not full:
            began, first_due = self._burst = self._burst or (now, int(dues.min()))
            ready = dues <= max(now, first_due + SLICE_EVERY + PACE * (now - began))
            end = int(times[ready].max(initial=np.partition(times, SLICE - 1)[SLICE - 1]))
            if end < times.max() and now < began + LAST_SLICE:
                self._sliced_at = now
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
        if count := int(late.sum()):
            self._late += count
            since = min(now, int(due[late > 0].min()) - self._length - self._grace)
            waited_for = since + self._late_wait if self._late < SLICE else now
            self._late_due = min(self._late_due, waited_for)
        time = np.where(late, NEVER, time)
        for least, value in {"time": time, "due": due, "offset": offset}.items():
            np.minimum.at(self._partitions[least], partition, value)

    def _including(self, partition: int) -> dict[str, Numbers]:
        """The partitions' state, grown to include this one."""
        if (more := partition + 1 - len(self._partitions["due"])) > 0:
            for name, value in _NEW_PARTITION.items():
                self._partitions[name] = np.append(self._partitions[name], np.full(more, value))
        return self._partitions
