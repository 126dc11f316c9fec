"""What a workload is made of: its knobs, its topics and the tables that it must produce."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from .dice import Dice

Events = Mapping[str, pl.LazyFrame]
"""By stream, the distinct events in the order of their arrival."""


@dataclass(frozen=True)
class Shape:
    """The knobs of a backlog. Equal shapes give equal events."""

    events: int = 1_000_000  # distinct; repeats come on top
    per_second: int = 2_000  # of event time, over all the topics
    partitions: int = 8
    keys: int | None = None  # None gives each reservation or order a key of its own
    friends: int = 1_000
    random_ids: bool = False
    delayed: float = 0.10  # the share delayed by 1 to 5 s
    late: float = 0.01  # the share delayed by up to five minutes
    repeated: float = 0.01
    seed: int = 1


def as_json(events: pl.DataFrame) -> pl.DataFrame:
    times = pl.col(pl.Datetime).dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
    return events.with_columns(times).select(value=pl.struct(pl.all()).struct.json_encode())


@dataclass(frozen=True)
class Topic:
    """One stream of events, which has `share` of them for each that another has.

    `draw(dice, shape, first, count)` returns `count` events, numbered from `first`: their fields,
    and `after_ms`, the time from an event's slot in the steady flow to its event time, with that
    slot's number in `slot`. Events without an `event_id` get a UUID. `closer` holds the fields
    that mark the event that closes the last window. `encode` gives the records' `value`, and any
    other column that it gives is a header.
    """

    stream: str
    key: pl.Expr
    draw: Callable[[Dice, Shape, int, int], pl.DataFrame]
    closer: Mapping[str, Any]
    share: int = 1
    encode: Callable[[pl.DataFrame], pl.DataFrame] = as_json

    def records(self, events: pl.DataFrame) -> pl.DataFrame:
        return events.select(key=self.key.cast(pl.String)).hstack(self.encode(events))


@dataclass(frozen=True)
class Table:
    """The rows that a relation must hold once the backlog is applied.

    `where` is SQL that leaves out whatever the closing events added. The sum of the integer
    column `total` tells when the table is finished, or with `is_state` the rows that have the
    newest `event_time`. Any other table but a history is only checked afterwards.
    """

    name: str
    key: Sequence[str]
    rows: pl.LazyFrame
    where: str = "true"
    total: str | None = None
    is_state: bool = False

    @property
    def is_history(self) -> bool:
        return self.name.endswith("_history")


@dataclass(frozen=True)
class Workload:
    """Topics, and the oracle, which gets their events and a time that only closers pass."""

    name: str
    topics: Sequence[Topic]
    oracle: Callable[[Events, datetime], Sequence[Table]]
    settings: Mapping[str, str] = field(default_factory=dict)  # such as INORDER_STREAMS
    reads_views: bool = False  # whether reading each view once is part of the job


def declared(module: str, case: str = "") -> dict[str, str]:
    """The settings under which inorder runs a module of `declarations`."""
    file = Path(__file__).parents[1] / "declarations" / f"{module}.py"
    return {"INORDER_STREAMS": str(file), "BENCHMARK_CASE": case}


def histories(events: Events, horizon: datetime) -> list[Table]:
    early = f"event_time < '{horizon}'"
    return [
        Table(f"{stream.replace('-', '_')}_history", ["event_id"], rows, early)
        for stream, rows in events.items()
    ]


def in_order(events: pl.LazyFrame) -> pl.LazyFrame:
    """Events of one instant go by their IDs if those are UUIDv7, and else by their arrival."""
    has_order = pl.col("event_id").str.slice(14, 1) == "7"
    arrival = pl.when(has_order).then(0).otherwise(pl.int_range(pl.len()) + 1)
    return events.sort("event_time", arrival, "event_id")


def sessions(events: pl.LazyFrame, by: str, gap: timedelta, count: str) -> pl.LazyFrame:
    """An event that comes a whole gap after the last one opens a new session."""
    time = pl.col("event_time")
    opens = ((pl.col(by) != pl.col(by).shift()) | (time.diff() >= gap)).fill_null(True)
    return (
        events.sort(by, "event_time")
        .group_by(by, session=opens.cum_sum())
        .agg(pl.len().alias(count), window_start=time.min(), window_end=time.max() + gap)
        .drop("session")
    )
