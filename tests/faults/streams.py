"""The bundled streams, and one whose state depends on every step, so late events need repair."""

from typing import Literal

from inorder.schemas import Count, Event, State, Stream, Sum, Totals
from inorder.schemas.bundled import friend_calls, reservations, user_activity

__all__ = ["friend_calls", "orders", "reservations", "user_activity"]


class OrderEvent(Event):
    order_id: str
    kind: Literal["placed", "paid", "shipped", "returned"]
    amount: int


orders = Stream(
    "orders",
    OrderEvent,
    key="order_id",
    tables={
        "orders": State(
            on="kind",
            initial="new",
            keep=["amount"],
            transitions={
                "new": {"placed": "open"},
                "open": {"paid": "paid"},
                "paid": {"shipped": "shipped"},
                "shipped": {"returned": "returned"},
            },
        ),
        "orders_by_status": Totals(
            over="orders", by="status", columns={"orders": Count(), "value": Sum("amount")}
        ),
    },
)
