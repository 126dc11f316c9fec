"""The streams that run when `INORDER_STREAMS` names no others."""

from datetime import timedelta
from typing import Literal, Self

from pydantic import model_validator

from inorder.schemas import (
    Count,
    Event,
    FirstOf,
    Hopping,
    Identifier,
    Latest,
    State,
    Stream,
    Sum,
    Totals,
    Tumbling,
)

MINUTE = timedelta(minutes=1)


class ReservationEvent(Event):
    reservation_id: Identifier
    user_id: Identifier
    action: Literal["register", "cancel"]


class FriendCall(Event):
    friend: Identifier
    caller_id: Identifier
    reservation_id: Identifier | None = None


class UserActivity(Event):
    user_id: Identifier
    kind: Literal["named", "friend_added", "friend_removed", "servant_acquired"]
    name: str | None = None

    @model_validator(mode="after")
    def _named_has_a_name(self) -> Self:
        if self.kind == "named" and self.name is None:
            raise ValueError("a 'named' event needs a name")
        return self


_LAST_ACTION_DECIDES = {"register": "registered", "cancel": "cancelled"}

reservations = Stream(
    "reservations",
    ReservationEvent,
    key="reservation_id",
    tables={
        "reservations": State(
            on="action",
            initial="new",
            transitions=dict.fromkeys(("new", "registered", "cancelled"), _LAST_ACTION_DECIDES),
            keep=["user_id"],
            expects="register",
        ),
        "reservation_actions_1m": Totals(
            by="action", window=Tumbling(MINUTE), columns={"events": Count()}
        ),
    },
)

friend_calls = Stream(
    "friend-calls",
    FriendCall,
    key=FirstOf("reservation_id", "caller_id"),  # never `friend`: one partition would be hot
    tables={
        "friend_call_counts": Totals(by="friend", columns={"calls": Count()}),
        "friend_calls_1m": Totals(by="friend", window=Tumbling(MINUTE), columns={"calls": Count()}),
        "friend_calls_5m": Totals(
            by="friend", window=Hopping(5 * MINUTE, MINUTE), columns={"calls": Count()}
        ),
    },
)

# Three tables rather than one wide row, so a friend request and a draw never share a lock.
user_activity = Stream(
    "user-activity",
    UserActivity,
    key="user_id",
    tables={
        "users": Latest(keep=["name"], where={"kind": "named"}),
        "friend_counts": Totals(
            by="user_id",
            where={"kind": ["friend_added", "friend_removed"]},
            columns={"friends": Sum("kind", values={"friend_added": 1, "friend_removed": -1})},
        ),
        "servant_counts": Totals(
            by="user_id", where={"kind": "servant_acquired"}, columns={"servants": Count()}
        ),
    },
)
