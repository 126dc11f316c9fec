"""What inorder reports of the sale. It decides nothing: the database allocates the seats."""

from decimal import Decimal
from typing import Literal

from inorder.schemas import Count, Event, State, Stream, Sum, Totals


class TicketEvent(Event):
    ticket_id: int
    kind: Literal["sold", "refunded"]
    show: str
    seat: str
    price: Decimal


tickets = Stream(
    "tickets",
    TicketEvent,
    key="ticket_id",
    tables={
        "tickets": State(
            on="kind",
            initial="new",
            transitions={"new": {"sold": "held"}, "held": {"refunded": "refunded"}},
            keep=["show", "seat", "price"],
        ),
        "seats_taken": Totals(
            over="tickets",
            by="show",
            where={"status": "held"},
            columns={"seats": Count(), "revenue": Sum("price")},
        ),
    },
)
