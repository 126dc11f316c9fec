"""The bundled streams with other tables. workloads/variants.py has what those must hold."""

import os
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, Field

from inorder.schemas import (
    Count,
    Distinct,
    Fold,
    Hopping,
    Sessions,
    Totals,
    Tumbling,
    bundled,
)
from inorder.schemas.bundled import MINUTE, FriendCall, ReservationEvent


class Reservation(BaseModel):
    user_id: str
    status: str


class Caller(BaseModel):
    calls: int
    friend: str


class CallOfMostUsers(FriendCall):
    caller_id: str = Field(pattern="[^7]$")


def reserve(_: Reservation | None, event: ReservationEvent) -> Reservation:
    status = "registered" if event.action == "register" else "cancelled"
    return Reservation(user_id=event.user_id, status=status)


def call(caller: Caller | None, event: FriendCall) -> Caller:
    return Caller(calls=caller.calls + 1 if caller else 1, friend=event.friend)


def in_sql(totals: Any) -> Any:
    """The same totals, which only PostgreSQL can work out."""
    counts = dict.fromkeys(totals.columns, Count(where=f"length({totals.by}) > 1"))
    return replace(totals, by={totals.by: f"lower({totals.by})"}, columns=counts)


def each_minute(by: str, **columns: Any) -> Totals:
    return Totals(by=by, window=Tumbling(MINUTE), columns=columns)


def visits(by: str) -> Totals:
    return Totals(by=by, window=Sessions(MINUTE), columns={"events": Count()})


ours: dict[str, Any] = dict(bundled.reservations.tables)
calls: dict[str, Any] = dict(bundled.friend_calls.tables)
call_model: type[FriendCall] = FriendCall
match os.environ["BENCHMARK_CASE"]:
    case "expressions":
        ours["reservation_actions_1m"] = in_sql(ours["reservation_actions_1m"])
        calls = {name: in_sql(totals) for name, totals in calls.items()}
    case "sessions":
        ours["user_sessions"], calls["caller_sessions"] = visits("user_id"), visits("caller_id")
    case "distinct":
        users, callers = Distinct("user_id"), Distinct("caller_id")
        ours["reservation_actions_1m"] = each_minute("action", events=Count(), users=users)
        calls["friend_calls_1m"] = each_minute("friend", calls=Count(), users=callers)
    case "fold":
        ours["reservations"] = Fold(reserve, row=Reservation)
    case "two-folds":
        ours["reservations"] = Fold(reserve, row=Reservation)
        calls["callers"] = Fold(call, row=Caller, key="caller_id")
    case "daylong":
        day = Hopping(timedelta(hours=24), MINUTE)
        calls["friend_calls_24h"] = Totals(by="friend", window=day, columns={"calls": Count()})
    case "first-draft":  # which `migrate` then turns into the bundled streams
        del ours["reservations"], calls["friend_calls_5m"]
        call_model = CallOfMostUsers

reservations = replace(bundled.reservations, tables=ours)
friend_calls = replace(bundled.friend_calls, model=call_model, tables=calls)
