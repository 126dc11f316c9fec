"""Seats that are held for an hour."""

from datetime import timedelta
from typing import Literal

from inorder.schemas import After, Event, State, Stream


class Hold(Event):
    seat: str
    action: Literal["hold", "pay"]


machine = State(
    on="action",
    initial="free",
    transitions={"free": {"hold": "held"}, "held": {"pay": "paid"}},
    timeouts={"held": After(timedelta(hours=1), "expired")},
)
holds = Stream("holds", Hold, key="seat", tables={"seats": machine})
