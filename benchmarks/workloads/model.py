"""What a workload is made of: its knobs, its topics and the tables that it must produce."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from .dice import Dice

EVENTS_PER_SECOND = 2_000  # of event time, over all the topics of a workload


@dataclass(frozen=True)
class Shape:
    """The knobs of a backlog. Equal shapes give equal events."""

    events: int = 1_000_000  # distinct; repeats come on top
    partitions: int = 8
    keys: int | None = None  # None gives each reservation or order a key of its own
    friends: int = 1_000
    random_ids: bool = False
    late: float = 0.01  # the share delayed by up to five minutes
    padding: int = 0  # bytes of an undeclared field in each record
    seed: int = 1


@dataclass(frozen=True)
class Topic:
    """One stream of events.

    `draw(dice, shape, first, count)` returns `count` events, numbered from `first`: their fields,
    and `after_ms`, the time from an event's slot in the steady flow to its event time, with that
    slot's number in `slot`. `closer` holds the fields of the event that closes the last window.
    """

    stream: str
    key: pl.Expr
    draw: Callable[[Dice, Shape, int, int], pl.DataFrame]
    closer: Mapping[str, str]
    encode: Callable[[str], bytes] = str.encode  # from an event's JSON to its record


@dataclass(frozen=True)
class Table:
    """The rows that a relation must hold once the backlog is applied.

    `where` is SQL that leaves out whatever the closing events added. A table of totals names a
    column in `total`; any other has an `event_time` and a one-column key.
    """

    name: str
    key: Sequence[str]
    rows: pl.LazyFrame
    where: str = "true"
    total: str | None = None
    is_polled: bool = True  # False if too large to sum while the clock runs; it is still checked


@dataclass(frozen=True)
class Workload:
    """Topics, and the oracle: distinct events by stream, and a time that only closers pass."""

    topics: Sequence[Topic]
    oracle: Callable[[Mapping[str, pl.LazyFrame], datetime], Sequence[Table]]
    settings: Mapping[str, str] = field(default_factory=dict)  # such as INORDER_STREAMS
