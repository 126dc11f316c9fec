"""The worst traffic that can follow a day of the usual."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from .dice import Dice

_TIME = pl.col("event_time")


@dataclass(frozen=True)
class Flood:
    """`make` gets a topic's usual records, already stored, and the time that has passed since."""

    name: str
    make: Callable[[pl.DataFrame, Dice, timedelta], pl.DataFrame]
    is_bad: bool = False  # whether to send it `spoiled`


def anew(events: pl.DataFrame, dice: Dice, time: pl.Expr) -> pl.DataFrame:
    """Other events with the same fields."""
    moved = events.with_columns(event_time=time)
    return moved.with_columns(event_id=dice.uuids(len(moved), moved["event_time"].dt.epoch("ms")))


def spoiled(records: pl.DataFrame) -> pl.DataFrame:
    """By turns: cut short, without an ID, with a time that has no zone, and on 30 February."""
    value, turn = pl.col("value"), pl.int_range(pl.len()) % 4
    return records.with_columns(
        pl.when(turn == 0)
        .then(value.str.head(-10))
        .when(turn == 1)
        .then(value.str.replace("event_id", "id"))
        .when(turn == 2)
        .then(value.str.replace('Z"', '"'))
        .otherwise(value.str.replace(r"-\d\d-\d\dT", "-02-30T"))
    )


def _same(usual: pl.DataFrame, *_: object) -> pl.DataFrame:
    return usual


def _retried(usual: pl.DataFrame, dice: Dice, since: timedelta) -> pl.DataFrame:
    few = anew(usual.head(usual.height // 100), dice, _TIME + since)
    return few.select(pl.all().gather(pl.int_range(few.height * 100) // 100))


def _day_late(usual: pl.DataFrame, dice: Dice, _: timedelta) -> pl.DataFrame:
    return anew(usual, dice, _TIME - timedelta(days=1))


def _scattered(usual: pl.DataFrame, dice: Dice, _: timedelta) -> pl.DataFrame:
    seconds = pl.lit(dice.between(0, 30 * 86_400, len(usual)))
    return anew(usual, dice, _TIME - pl.duration(seconds=seconds))


def _one_key(usual: pl.DataFrame, dice: Dice, since: timedelta) -> pl.DataFrame:
    keys = [name for name in ("reservation_id", "friend", "order_id") if name in usual.columns]
    return anew(usual, dice, _TIME + since).with_columns(pl.lit("one").alias(key) for key in keys)


_NORMAL = Flood("normal", _same)
_DAY_LATE = Flood("late, a day before each key's stored events", _day_late)
_ONE_KEY = Flood("one key", _one_key)

FLOODS = {
    "bundled": [
        _NORMAL,
        Flood("bad records", _same, is_bad=True),
        Flood("repeats, each event 100 times", _retried),
        Flood("repeats of stored events", _same),
        _DAY_LATE,
        Flood("late, scattered over 30 days", _scattered),
        _ONE_KEY,
    ],
    "orders": [_NORMAL, _DAY_LATE, _ONE_KEY],
}
"""By workload, its normal traffic and then the floods. The orders' machine needs repairs."""
