"""What the tables must hold after millions of events. It imports nothing from the product.

Times are epoch milliseconds.
"""

from tempfile import TemporaryFile

import polars as pl

MINUTE, LAPSE = 60_000, 90_000
_MOVES = {
    ("new", "placed"): "open",
    ("open", "paid"): "paid",
    ("paid", "shipped"): "shipped",
    ("shipped", "returned"): "returned",
}
_TIMES = {"event_time", "window_start", "window_end"}


def expected(events, broken, horizon=0):
    """Yield each relation's name and rows. Three of the streams are pruned up to `horizon`."""
    kept = pl.col("event_time") >= horizon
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
    yield "user_activity_history", activity.filter(kept)
    yield "users", named.select("user_id", "name")
    yield "friend_counts", friendly.group_by("user_id").sum()
    yield "servant_counts", drawn.group_by("user_id").len("servants")
    yield "orders_history", events["orders"].filter(kept)
    yield "payments_history", events["payments"].filter(kept)
    orders = dict(_orders(events["orders"], kept))
    orders |= _accounts(events["orders"], events["payments"], kept)
    yield from orders.items()
    statements = orders["orders"].join(orders["accounts"], on="order_id")
    yield "statements", statements.select("order_id", "status", "owed")
    yield "owed_by_status", statements.group_by("status").agg(pl.sum("owed"))
    is_cancel = pl.col("action") == "cancel"
    yield "cancels", bookings.group_by("reservation_id").agg(n=is_cancel.sum())
    yield from _payments(events["payments"], horizon)
    yield "holds", _holds(events["orders"])
    yield "dead_letters WHERE kind <> 'pruned'", broken.select("stream", payload="value")


def wrong_tables(tables, events, broken, horizon):
    """For each relation that differs, a line that says how."""
    wrong = {}
    for name, rows in expected(events, broken, horizon):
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


def _orders(events, kept):
    events, statuses, moves = events.sort("event_time", "event_id"), {}, []
    for order, kind in events.select("order_id", "kind").iter_rows():
        moves.append(_MOVES.get((statuses.get(order, "new"), kind)))
        if moves[-1]:
            statuses[order] = moves[-1]
    events = events.with_columns(status=pl.Series(moves, dtype=pl.String))
    orders = events.drop_nulls("status").unique("order_id", keep="last")
    yield "orders", orders.select("order_id", "status", "event_time", "amount")
    yield "orders_by_status", orders.group_by("status").agg(orders=pl.len(), value=pl.sum("amount"))
    refused = events.filter(pl.col("status").is_null(), kept).select("event_id", key="order_id")
    yield "anomalies WHERE table_name = 'orders'", refused


def _payments(events, horizon):
    bands = events.group_by(band=pl.col("amount") // 100)
    yield "bands", bands.agg(payers=pl.n_unique("order_ref"), doubled=pl.sum("amount") * 2)
    time = pl.col("event_time")
    opens = (time.diff().over("order_ref") >= LAPSE).fill_null(True)
    bursts = (
        events.sort("order_ref", "event_time")
        .group_by("order_ref", burst=opens.cum_sum())
        .agg(window_start=time.min(), window_end=time.max() + LAPSE, n=pl.len())
    )
    yield "bursts", bursts.drop("burst").filter(pl.col("window_end") > horizon)


def _holds(events):
    """The first `placed` holds, and a `paid` within the lapse after it pays."""
    events = events.sort("event_time", "event_id").with_row_index("place")
    placed = events.filter(kind="placed").unique("order_id", keep="first")
    paid = placed.join(events.filter(kind="paid"), on="order_id", suffix="_paid").filter(
        pl.col("place_paid") > pl.col("place"),
        pl.col("event_time_paid") <= pl.col("event_time") + LAPSE,
    )
    is_paid = pl.col("order_id").is_in(paid["order_id"].implode())
    status = pl.when(is_paid).then(pl.lit("paid")).otherwise(pl.lit("expired"))
    return placed.select("order_id", status=status)


def _accounts(orders, payments, kept):
    columns = "event_time", "is_payment", "event_id", "order_id", "amount"
    both = pl.concat(
        [
            orders.with_columns(is_payment=False).select(columns),
            payments.with_columns(is_payment=True, order_id="order_ref").select(columns),
        ]
    ).sort(columns[:3])
    debts, dues, refusals = {}, {}, []
    for time, is_payment, _, order, amount in both.iter_rows():
        if dues.get(order, time) < time:
            debts[order] += 7
            del dues[order]
        refusals.append(is_payment and amount > debts.get(order, 0))
        if not is_payment:
            debts[order], dues[order] = debts.get(order, 0) + amount, time + LAPSE
        elif not refusals[-1]:
            dues.pop(order, None)
            if owed := debts.pop(order, 0) - amount:
                debts[order] = owed
    owed = [debt + 7 * (order in dues) for order, debt in debts.items()]
    yield "accounts", pl.DataFrame({"order_id": list(debts), "owed": owed})
    refused = both.filter(pl.Series(refusals), kept).select("event_id", key="order_id")
    yield "anomalies WHERE table_name = 'accounts'", refused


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
