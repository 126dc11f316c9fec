"""The bundled streams, and two with a table of every kind, so that late events need repair."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from inorder.schemas import (
    After,
    Count,
    Distinct,
    Event,
    Fold,
    Query,
    Refuse,
    Sessions,
    State,
    Stream,
    Sum,
    Table,
    Timeout,
    Totals,
)
from inorder.schemas.bundled import friend_calls, reservations, user_activity  # noqa: F401

LAPSE = timedelta(seconds=90)


class OrderEvent(Event):
    order_id: str
    kind: Literal["placed", "paid", "shipped", "returned"]
    amount: int


class Payment(Event):
    order_ref: str
    amount: int


class Account(BaseModel):
    owed: int
    charged_at: datetime | None = None


def settle(account, event):
    """What an order owes. A debt that stands for too long costs a fee, once."""
    owed = account.owed if account else 0
    if isinstance(event, Timeout):
        return Account(owed=owed + 7)
    if isinstance(event, OrderEvent):
        return Account(owed=owed + event.amount, charged_at=event.event_time + LAPSE)
    if event.amount > owed:
        raise Refuse("more than is owed")
    return Account(owed=owed - event.amount) if owed > event.amount else None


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
            feed=True,
        ),
        "orders_by_status": Totals(
            over="orders", by="status", columns={"orders": Count(), "value": Sum("amount")}
        ),
        "holds": State(
            on="kind",
            initial="new",
            transitions={"new": {"placed": "held"}, "held": {"paid": "paid"}},
            timeouts={"held": After(LAPSE, "expired")},
            unmatched="ignore",
        ),
    },
)
payments = Stream(
    "payments",
    Payment,
    key="order_ref",
    tables={
        "bands": Totals(
            by={"band": "amount / 100"},
            columns={"payers": Distinct("order_ref"), "doubled": Sum("amount * 2")},
        ),
        "bursts": Totals(by="order_ref", window=Sessions(LAPSE), columns={"n": Count()}),
    },
)

accounts = Table(
    "accounts",
    Fold(settle, row=Account, due="charged_at", inputs={orders: "order_id", payments: "order_ref"}),
)
statements = Table(
    "statements",
    Query(
        per={"orders": "order_id", "accounts": "order_id"},
        sql="SELECT status, owed FROM orders, accounts",
    ),
)
owed_by_status = Table(
    "owed_by_status", Totals(over="statements", by="status", columns={"owed": Sum("owed")})
)
cancels = Table(
    "cancels",
    Query(
        per={"reservations_history": "reservation_id"},
        sql="SELECT count(*) AS n FROM reservations_history WHERE action = 'cancel'",
    ),
)
