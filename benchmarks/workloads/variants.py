"""A workload for each kind of table. Every event passes through a table of that kind."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from .bundled import BUNDLED
from .dice import Dice, label
from .model import Events, Shape, Table, Topic, Workload, declared, histories, in_order, sessions

Tables = dict[str, Table]
_START, _MINUTE = pl.col("window_start"), pl.col("event_time").dt.truncate("1m")


def _variant(name: str, changed: Callable[[Events, Tables], list[Table]]) -> Workload:
    """The bundled workload, with tables that are added to its own or take their place."""

    def oracle(events: Events, horizon: datetime) -> list[Table]:
        tables = {table.name: table for table in BUNDLED.oracle(events, horizon)}
        return list((tables | {table.name: table for table in changed(events, tables)}).values())

    return Workload(name, BUNDLED.topics, oracle, declared("tables", name))


def _sessions(events: Events, _: Tables) -> list[Table]:
    def table(name: str, stream: str, by: str) -> Table:
        rows = sessions(events[stream], by, timedelta(minutes=1), "events")
        return Table(name, [by, "window_start"], rows, f"{by} <> 'closer'")

    return [
        table("user_sessions", "reservations", "user_id"),
        table("caller_sessions", "friend-calls", "caller_id"),
    ]


def _distinct(events: Events, tables: Tables) -> list[Table]:
    def with_users(table: Table, stream: str, user: str) -> Table:
        users = events[stream].group_by(table.key[0], window_start=_MINUTE)
        return replace(table, rows=table.rows.join(users.agg(users=pl.n_unique(user)), table.key))

    return [
        with_users(tables["reservation_actions_1m"], "reservations", "user_id"),
        with_users(tables["friend_calls_1m"], "friend-calls", "caller_id"),
    ]


def _fold(_: Events, tables: Tables) -> list[Table]:
    states = tables["reservations"].rows.drop("event_time")
    return [Table("reservations", ["reservation_id"], states, "reservation_id <> 'closer'")]


def _two_folds(events: Events, tables: Tables) -> list[Table]:
    callers = in_order(events["friend-calls"]).group_by("caller_id")
    rows = callers.agg(calls=pl.len(), friend=pl.last("friend"))
    return [*_fold(events, tables), Table("callers", ["caller_id"], rows, "caller_id <> 'closer'")]


def _daylong(_: Events, tables: Tables) -> list[Table]:
    rows = (
        tables["friend_calls_1m"]
        .rows.join(pl.LazyFrame({"back": range(24 * 60)}), how="cross")
        .group_by("friend", _START - pl.duration(minutes="back"))
        .agg(pl.sum("calls"))
        .with_columns(window_end=_START.dt.offset_by("24h"))
    )
    return [Table("friend_calls_24h", ["friend", "window_start"], rows, "friend <> 'closer'")]


def _shop_topic(stream: str, soonest_s: int, latest_s: int) -> Topic:
    """Each order has one event on each topic, so many seconds after its slot."""

    def draw(dice: Dice, _: Shape, first: int, count: int) -> pl.DataFrame:
        return pl.select(slot=pl.int_range(first, first + count)).with_columns(
            after_ms=dice.between(soonest_s * 1000, latest_s * 1000, count),
            order_id=label("order", pl.col("slot")),
            cents=dice.between(100, 50_000, count),
        )

    return Topic(stream, pl.col("order_id"), draw, {"order_id": "closer"})


def _order_facts(events: Events, horizon: datetime) -> list[Table]:
    paid = events["payments"].group_by("order_id").agg(paid=pl.sum("cents"))
    shipped = events["shipments"].group_by("order_id").agg(shipped_at=pl.min("event_time"))
    rows = events["orders"].drop("event_id").join(paid, "order_id").join(shipped, "order_id")
    facts = Table("order_facts", ["order_id"], rows, "order_id <> 'closer'")
    return [*histories(events, horizon), facts]


_SHOP = [
    _shop_topic("orders", 0, 0),
    _shop_topic("payments", 1, 20),
    _shop_topic("shipments", 20, 90),
]
KINDS = [
    _variant("expressions", lambda *_: []),
    _variant("sessions", _sessions),
    _variant("distinct", _distinct),
    _variant("fold", _fold),
    _variant("two-folds", _two_folds),
    Workload("query", _SHOP, _order_facts, declared("shop")),
]
DAYLONG = _variant("daylong", _daylong)
