"""Scores the tables, and a consumer that takes events as they come, against a batch job."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from inorder.demo.events import Sent
from inorder.postgres.database import Database

Table = Mapping[Any, Any]

_QUERIES = {
    "reservations": "SELECT reservation_id, status FROM reservations",
    "friend_call_counts": "SELECT friend, calls FROM friend_call_counts",
    "friend_calls_1m": "SELECT friend, window_start, calls FROM friend_calls_1m",
    "friend_calls_5m": "SELECT friend, window_start, calls FROM friend_calls_5m",
    "users": "SELECT user_id, name FROM users",
    "friend_counts": "SELECT user_id, friends FROM friend_counts",
    "servant_counts": "SELECT user_id, servants FROM servant_counts",
}


class Score(NamedTuple):
    table: str
    rows: int
    wrong_as_they_came: int
    wrong_here: int


def score(db: Database, arrived: list[Sent]) -> list[Score]:
    """Rows that others have put in the tables are left out of account."""
    distinct = {event["event_id"]: (stream, event) for stream, event in arrived}.values()
    right = _apply(sorted(distinct, key=lambda sent: (sent[1]["event_time"], sent[1]["event_id"])))
    naive = _apply(arrived)
    with db.transaction():
        stored = {
            name: {tuple(key): value for *key, value in db.execute(query)}
            for name, query in _QUERIES.items()
        }
    return [
        Score(name, len(rows), _wrong(rows, naive[name]), _wrong(rows, stored[name]))
        for name, rows in right.items()
    ]


def _apply(events: Iterable[Sent]) -> Mapping[str, Table]:
    tables: dict[str, Any] = {name: Counter() for name in _QUERIES}
    minutes = [timedelta(minutes=n) for n in range(5)]
    for stream, event in events:
        if stream == "reservations":
            status = "registered" if event["action"] == "register" else "cancelled"
            tables["reservations"][event["reservation_id"],] = status
        elif stream == "friend-calls":
            friend, minute = event["friend"], event["event_time"].replace(second=0, microsecond=0)
            tables["friend_call_counts"][friend,] += 1
            tables["friend_calls_1m"][friend, minute] += 1
            for earlier in minutes:
                tables["friend_calls_5m"][friend, minute - earlier] += 1
        elif event["kind"] == "named":
            tables["users"][event["user_id"],] = event["name"]
        else:
            counts = "friend_counts" if event["kind"] == "friend_added" else "servant_counts"
            tables[counts][event["user_id"],] += 1
    return tables


def _wrong(right: Table, other: Table) -> int:
    return sum(other.get(key) != value for key, value in right.items())
