"""A user's declarations, in the words of the released version. Both versions load this file."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from inorder.schemas import (
    Count,
    Event,
    Hopping,
    If,
    Latest,
    Max,
    Mean,
    Min,
    State,
    Stream,
    Sum,
    Totals,
    Tumbling,
)


class OrderEvent(Event):
    order_id: str
    customer: str
    kind: Literal["placed", "paid", "cancelled"]
    amount: Decimal
    coupon: str | None = None


class Reading(Event):
    event_id: int
    meter: int
    level: float


def covers(event, order):
    return event.amount >= order.amount


def sales(**options):
    return Totals(
        by="customer",
        where={"kind": "paid"},
        columns={
            "n": Count(),
            "total": Sum("amount"),
            "mean": Mean("amount"),
            "least": Min("amount"),
            "most": Max("amount"),
        },
        **options,
    )


orders = Stream(
    "orders",
    OrderEvent,
    key="order_id",
    tables={
        "orders": State(
            on="kind",
            initial="new",
            keep=["amount", "coupon"],
            feed=True,
            transitions={
                "new": {"placed": "open"},
                "open": {"paid": If(covers, "paid", otherwise="open"), "cancelled": "cancelled"},
                "paid": {"cancelled": "cancelled"},
                "cancelled": {"placed": "open"},
            },
        ),
        "customers": State(
            on="kind",
            key="customer",
            initial="new",
            keep=["amount"],
            transitions={
                status: {"placed": "buying", "paid": "idle", "cancelled": "idle"}
                for status in ("new", "buying", "idle")
            },
        ),
        "sales": sales(),
        "sales_by_trigger": sales(strategy="trigger"),
        "sales_materialized": sales(strategy="materialized"),
        "sales_grouped": sales(strategy="group-by"),
        "sales_hopping": sales(window=Hopping(timedelta(hours=10), timedelta(hours=4))),
        "sales_daily": sales(window=Tumbling(timedelta(days=1), zone="Europe/Paris")),
        "order_book": Totals(
            over="orders", by="status", columns={"n": Count(), "total": Sum("amount")}
        ),
    },
)

readings = Stream(
    "readings",
    Reading,
    key="meter",
    history_partitions=2,
    tables={"meters": Latest(keep=["level"]), "reading_count": Totals(columns={"n": Count()})},
)
