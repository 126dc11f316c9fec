"""What the tables must hold after millions of events. It imports nothing from the product.

Times are epoch milliseconds.
"""

from tempfile import TemporaryFile

import polars as pl

MINUTE = 60_000
_MOVES = {
    ("new", "placed"): "open",
    ("open", "paid"): "paid",
    ("paid", "shipped"): "shipped",
    ("shipped", "returned"): "returned",
}
_TIMES = {"event_time", "window_start", "window_end"}


def expected(events, broken):
    """Yield each relation's name and rows, one relation at a time."""
    bookings, calls, activity = (
        events[stream].sort("event_time", "event_id")
        for stream in ("reservations", "friend-calls", "user-activity")
    )
    kind = pl.col("kind")
    status = pl.col("action").replace_strict({"register": "registered", "cancel": "cancelled"})
    step = kind.replace_strict({"friend_added": 1, "friend_removed": -1}, default=None)
    last = bookings.unique("reservation_id", keep="last")
    named = activity.filter(kind == "named").unique("user_id", keep="last")
    friendly = activity.select("user_id", friends=step).drop_nulls()
    drawn = activity.filter(kind == "servant_acquired")

    yield "reservations_history", bookings
    yield "reservations", last.select("reservation_id", "user_id", "event_time", status=status)
    yield "reservation_actions_1m", _windowed(bookings, "action", 1, "events")
    yield "friend_calls_history", calls
    yield "friend_call_counts", calls.group_by("friend").len("calls")
    yield "friend_calls_1m", _windowed(calls, "friend", 1, "calls")
    yield "friend_calls_5m", _windowed(calls, "friend", 5, "calls")
    yield "user_activity_history", activity
    yield "users", named.select("user_id", "name")
    yield "friend_counts", friendly.group_by("user_id").sum()
    yield "servant_counts", drawn.group_by("user_id").len("servants")
    yield "orders_history", events["orders"]
    yield from _orders(events["orders"])
    yield "dead_letters", broken.select("stream", payload="value")


def wrong_tables(tables, events, broken):
    """For each relation that differs, a line that says how."""
    wrong = {}
    for name, rows in expected(events, broken):
        want, have = rows.cast(pl.String), _stored(tables, name, rows.columns)
        signed = pl.concat([want.with_columns(_sign=1), have.with_columns(_sign=-1)])
        surplus = signed.group_by(want.columns).sum()
        missing, unexpected = (surplus.filter(pl.col("_sign") * way > 0) for way in (1, -1))
        if missing.height or unexpected.height:
            wrong[name] = (
                f"{missing.height} rows missing {missing.drop('_sign').head(1).rows()}, "
                f"{unexpected.height} unexpected {unexpected.drop('_sign').head(1).rows()}"
            )
    return wrong


def _orders(events):
    events, statuses, moves = events.sort("event_time", "event_id"), {}, []
    for order, kind in events.select("order_id", "kind").iter_rows():
        moves.append(_MOVES.get((statuses.get(order, "new"), kind)))
        if moves[-1]:
            statuses[order] = moves[-1]
    events = events.with_columns(status=pl.Series(moves, dtype=pl.String))
    orders = events.drop_nulls("status").unique("order_id", keep="last")
    yield "orders", orders.select("order_id", "status", "event_time", "amount")
    yield "orders_by_status", orders.group_by("status").agg(orders=pl.len(), value=pl.sum("amount"))
    yield "anomalies", events.filter(pl.col("status").is_null()).select("event_id", key="order_id")


def _windowed(events, field, minutes, total):
    starts = (
        events.select(field, window_start=(pl.col("event_time") // MINUTE - back) * MINUTE)
        for back in range(minutes)
    )
    counts = pl.concat(starts).group_by(field, "window_start").len(total)
    return counts.with_columns(window_end=pl.col("window_start") + minutes * MINUTE)


def _stored(tables, name, columns):
    readable = {column: f"trim_scale(extract(epoch FROM {column}) * 1000)" for column in _TIMES}
    readable["payload"] = "convert_from(payload, 'UTF8')"
    selected = ", ".join(f"{readable.get(column, column)} AS {column}" for column in columns)
    query = f"COPY (SELECT {selected} FROM {name}) TO STDOUT (FORMAT csv, HEADER)"
    with tables.connect() as connection, TemporaryFile() as file:
        with connection.cursor().copy(query) as lines:
            file.writelines(lines)
        file.seek(0)
        return pl.read_csv(file, infer_schema=False)
