"""Throughput, lag, delay and lateness over a period. Times are epoch milliseconds."""

from collections import deque
from datetime import timedelta
from typing import Any

from inorder.api.dashboard.rows import as_dicts
from inorder.operations.status.advice import Lateness
from inorder.operations.status.monitor import Status, as_json
from inorder.postgres.database import Database
from inorder.processors.lateness import bucket_end
from inorder.schemas import Stream

STEP = timedelta(seconds=10)
"""Of `_activity`."""
POINTS = 90


class LagLog:
    """Kafka keeps no history of lag, so this is a day of what this process was asked for."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int, int]] = deque(maxlen=timedelta(days=1) // STEP)

    def note(self, status: Status) -> None:
        at = _floor(int(status.at.timestamp() * 1000), STEP)
        if status.lag:
            if self._samples and self._samples[-1][0] == at:
                self._samples.pop()
            self._samples.append((at, status.lag.processor, status.lag.sink))

    def worst(self, step: timedelta) -> dict[int, tuple[int, int]]:
        """By the start of each step, its sample with the most lag."""
        by_lag = sorted(self._samples.copy(), key=lambda sample: sample[1] + sample[2])
        return {_floor(at, step): (processor, sink) for at, processor, sink in by_lag}


def series(db: Database, stream: Stream[Any], period: timedelta, lags: LagLog) -> dict[str, Any]:
    """One value of each name for each step. The last step is still filling."""
    step = STEP * -(-period // (STEP * POINTS))
    steps = as_dicts(db.run("activity_series", stream.name, period, step))
    columns = {name: [row[name] for row in steps] for name in steps[0]}
    worst = lags.worst(step)
    processor, sink = zip(*(worst.get(at, (None, None)) for at in columns["at"]), strict=True)
    return {"step_s": step.total_seconds(), **columns, "processor_lag": processor, "sink_lag": sink}


def lateness(db: Database, stream: Stream[Any], period: timedelta) -> dict[str, Any]:
    """Each bucket as the seconds at which it ends, and its count."""
    found = Lateness.read(db, stream.name, period)
    buckets = [(bucket_end(b).total_seconds(), n) for b, n in enumerate(found.histogram) if n]
    return {"buckets": buckets, "advice": as_json(found.advice())}


def _floor(at_ms: int, step: timedelta) -> int:
    return at_ms - at_ms % (step // timedelta(milliseconds=1))
