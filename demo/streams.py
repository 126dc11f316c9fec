"""The bundled streams, and seats that are held for a quarter of an hour."""

from datetime import timedelta
from typing import Literal

from inorder.schemas import After, Event, State, Stream
from inorder.schemas.bundled import friend_calls, reservations, user_activity

__all__ = ["friend_calls", "reservations", "seats", "user_activity"]


class SeatEvent(Event):
    seat: str
    action: Literal["hold", "pay"]


seats = Stream(
    "seats",
    SeatEvent,
    key="seat",
    tables={
        "holds": State(
            on="action",
            initial="free",
            transitions={"free": {"hold": "held"}, "held": {"pay": "paid"}},
            timeouts={"held": After(timedelta(minutes=15), "expired")},
            feed=True,
        )
    },
)
