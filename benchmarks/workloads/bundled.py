"""Half reservations, half friend calls, and the tables that they must give."""

from datetime import datetime, timedelta

import polars as pl

from .dice import Dice, flows, label
from .model import Events, Shape, Table, Topic, Workload, histories, in_order

USERS = 100_000


def draw_reservations(dice: Dice, shape: Shape, first: int, count: int) -> pl.DataFrame:
    """One to four events a reservation, registering and cancelling by turns."""
    return flows(dice, dice.between(1, 4, count), first, count).select(
        "slot",
        "after_ms",
        reservation_id=label("reservation", pl.col("slot"), shape.keys),
        user_id=label("user", pl.col("slot"), USERS),
        action=(pl.col("step") % 2).replace_strict({0: "register", 1: "cancel"}),
    )


def draw_calls(dice: Dice, shape: Shape, first: int, count: int) -> pl.DataFrame:
    """Calls to a few popular friends and many others; half of them name a reservation."""
    return pl.DataFrame({"slot": pl.int_range(first, first + count, eager=True)}).with_columns(
        after_ms=0,
        friend=label("friend", dice.zipf(shape.friends, count)),
        caller_id=label("user", pl.col("slot"), shape.keys or USERS),
        reservation_id=pl.when(dice.uniform(count) < 0.5).then(
            label("reservation", pl.col("slot"), shape.keys)
        ),
    )


def oracle(events: Events, horizon: datetime) -> list[Table]:
    """Every table, as a batch job would compute it."""
    reservations, calls = events["reservations"], events["friend-calls"]
    latest = (
        in_order(reservations)
        .unique("reservation_id", keep="last", maintain_order=True)
        .select(
            "reservation_id",
            "user_id",
            pl.col("action")
            .replace_strict({"register": "registered", "cancel": "cancelled"})
            .alias("status"),
            "event_time",
        )
    )
    counts = calls.group_by("friend").agg(calls=pl.len())
    early = f"event_time < '{horizon}'"

    def windows(name: str, source: pl.LazyFrame, by: str, total: str, minutes: int) -> Table:
        minute = pl.col("event_time").dt.truncate("1m")
        rows = (
            pl.concat(
                source.select(by, window_start=minute - timedelta(minutes=back))
                for back in range(minutes)
            )
            .group_by(by, "window_start")
            .agg(pl.len().alias(total))
            .with_columns(window_end=pl.col("window_start") + timedelta(minutes=minutes))
        )
        return Table(name, [by, "window_start"], rows, f"window_start < '{horizon}'", total)

    return [
        *histories(events, horizon),
        Table("reservations", ["reservation_id"], latest, early, is_state=True),
        Table("friend_call_counts", ["friend"], counts, "friend <> 'closer'", "calls"),
        windows("friend_calls_1m", calls, "friend", "calls", 1),
        windows("friend_calls_5m", calls, "friend", "calls", 5),
        windows("reservation_actions_1m", reservations, "action", "events", 1),
    ]


BUNDLED = Workload(
    "bundled",
    topics=[
        Topic(
            "reservations",
            pl.col("reservation_id"),
            draw_reservations,
            closer={"reservation_id": "closer", "user_id": "closer", "action": "register"},
        ),
        Topic(
            "friend-calls",
            pl.coalesce("reservation_id", "caller_id"),
            draw_calls,
            closer={"friend": "closer", "caller_id": "closer", "reservation_id": "closer"},
        ),
    ],
    oracle=oracle,
)
