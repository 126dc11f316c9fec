"""What the bundled tables must hold, worked out naively. It imports nothing from the product."""

from collections import Counter
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)

QUERIES = {
    "reservations_history": "event_id::text, event_time, reservation_id, user_id, action",
    "reservations": "reservation_id, user_id, status, event_time",
    "reservation_actions_1m": "action, window_start, window_end, events",
    "friend_calls_history": "event_id::text, event_time, friend, caller_id, reservation_id",
    "friend_call_counts": "friend, calls",
    "friend_calls_1m": "friend, window_start, window_end, calls",
    "friend_calls_5m": "friend, window_start, window_end, calls",
    "user_activity_history": "event_id::text, event_time, user_id, kind, name",
    "users": "user_id, name",
    "friend_counts": "user_id, friends",
    "servant_counts": "user_id, servants",
}


def moment(value):
    """RFC 3339 text, epoch milliseconds or a datetime."""
    if isinstance(value, int):
        return EPOCH + timedelta(milliseconds=value)
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def in_order(events):
    """The distinct events, by time and then ID."""
    distinct = {}
    for event in events:
        distinct.setdefault(str(event["event_id"]), event)
    parsed = [
        {**e, "event_id": i, "event_time": moment(e["event_time"])} for i, e in distinct.items()
    ]
    return sorted(parsed, key=lambda event: (event["event_time"], event["event_id"]))


def windows(time, size, hop, offset=timedelta(0)):
    start = time - (time - EPOCH - offset) % hop
    while start + size > time:
        yield start, start + size
        start -= hop


def expected(reservations=(), friend_calls=(), user_activity=()):
    """For each relation, its rows as a multiset of the tuples that `QUERIES` selects."""
    bookings, calls, activity = map(in_order, (reservations, friend_calls, user_activity))
    statuses = {"register": "registered", "cancel": "cancelled"}
    last = {e["reservation_id"]: e for e in bookings}
    names = {e["user_id"]: e["name"] for e in activity if e["kind"] == "named"}
    friends = {}
    for e in activity:
        if e["kind"] in ("friend_added", "friend_removed"):
            step = 1 if e["kind"] == "friend_added" else -1
            friends[e["user_id"]] = friends.get(e["user_id"], 0) + step
    tables = {
        "reservations_history": _fields(bookings, "reservation_id", "user_id", "action"),
        "reservations": [
            (k, e["user_id"], statuses[e["action"]], e["event_time"]) for k, e in last.items()
        ],
        "reservation_actions_1m": _windowed(bookings, "action", MINUTE),
        "friend_calls_history": _fields(calls, "friend", "caller_id", "reservation_id"),
        "friend_call_counts": Counter(e["friend"] for e in calls).items(),
        "friend_calls_1m": _windowed(calls, "friend", MINUTE),
        "friend_calls_5m": _windowed(calls, "friend", 5 * MINUTE),
        "user_activity_history": _fields(activity, "user_id", "kind", "name"),
        "users": names.items(),
        "friend_counts": friends.items(),
        "servant_counts": Counter(
            e["user_id"] for e in activity if e["kind"] == "servant_acquired"
        ).items(),
    }
    return {name: Counter(list(rows)) for name, rows in tables.items()}


def stored(tables):
    """The same, read from the database."""
    with tables.connect() as connection:
        return {
            name: Counter(connection.execute(f"SELECT {columns} FROM {name}").fetchall())
            for name, columns in QUERIES.items()
        }


def wrong_rows(tables, **events):
    """For each wrong relation, some rows that it lacks and some that it should not have."""
    want, have = expected(**events), stored(tables)
    return {
        name: {
            "missing": list(want[name] - have[name])[:3],
            "unexpected": list(have[name] - want[name])[:3],
        }
        for name in QUERIES
        if want[name] != have[name]
    }


def _fields(events, *names):
    return [(e["event_id"], e["event_time"], *(e.get(name) for name in names)) for e in events]


def _windowed(events, field, size):
    counts = Counter((e[field], *w) for e in events for w in windows(e["event_time"], size, MINUTE))
    return [(*group, count) for group, count in counts.items()]
