"""An order is placed, then paid or cancelled. Run it with INORDER_STREAMS=orders.py."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from inorder.schemas import Count, Event, State, Stream, Sum, Totals, Tumbling


class OrderEvent(Event):  # brings event_id and event_time
    order_id: str
    region: str
    kind: Literal["placed", "paid", "cancelled"]
    amount: Decimal


orders = Stream(
    "orders",
    OrderEvent,
    key="order_id",
    reorder=Tumbling(timedelta(seconds=5)),
    grace=timedelta(seconds=1),
    tables={
        "orders": State(
            on="kind",
            initial="new",
            keep=["region"],
            transitions={
                "new": {"placed": "open"},
                "open": {"paid": "paid", "cancelled": "cancelled"},
            },
        ),
        "orders_by_status": Totals(over="orders", by="status", columns={"orders": Count()}),
        "sales_daily": Totals(
            by="region",
            where={"kind": "paid"},
            window=Tumbling(timedelta(days=1), zone="Europe/Paris"),
            columns={"payments": Count(), "revenue": Sum("amount")},
        ),
    },
)
