"""What the tables of `streams.py` must hold, worked out naively, with no code of the product."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

from tests.support.oracle import windows

PARIS = ZoneInfo("Europe/Paris")
SALES = "n, total, round(mean::numeric, 4), least, most"
PLAIN_SALES = ["sales", "sales_by_trigger", "sales_materialized", "sales_grouped"]
QUERIES = {
    "orders_history": "event_id::text, event_time, order_id, customer, kind, amount, coupon",
    "orders": "order_id, status, amount, coupon, event_time, event_id::text",
    "anomalies": "table_name, key, event_id, event_time, event, status",
    "customers": "customer, status, amount, event_time",
    **dict.fromkeys(PLAIN_SALES, f"customer, {SALES}"),
    "sales_hopping": f"customer, window_start, window_end, {SALES}",
    "sales_daily": f"customer, window_start, window_end, {SALES}",
    "order_book": "status, n, total",
    "readings_history": "event_id, event_time, meter, level",
    "meters": "meter, level, event_time",
    "reading_count": "n",
}


def expected(orders, readings, horizon):
    """The rows that `QUERIES` select, after a prune at `horizon`."""
    orders, readings = (sorted(events, key=_time) for events in (orders, readings))
    rows, refused = _fold(orders)
    amounts = defaultdict(list)
    for _, status, amount, *_ in rows:
        amounts[status].append(amount)
    customers = {e["customer"]: e for e in orders}.values()
    meters = {e["meter"]: e for e in readings}.values()
    hopping = lambda at: windows(at, timedelta(hours=10), timedelta(hours=4))  # noqa: E731
    return {
        "orders_history": [tuple(e.values()) for e in orders if _time(e) >= horizon],
        "orders": rows,
        "anomalies": [anomaly for anomaly in refused if anomaly[3] >= horizon],
        "customers": [
            (e["customer"], "buying" if e["kind"] == "placed" else "idle", e["amount"], _time(e))
            for e in customers
        ],
        **dict.fromkeys(PLAIN_SALES, _sales(orders, lambda _: [()])),
        "sales_hopping": [row for row in _sales(orders, hopping) if row[2] > horizon],
        "sales_daily": [row for row in _sales(orders, _paris_day) if row[2] > horizon],
        "order_book": [(status, len(some), sum(some)) for status, some in amounts.items()],
        "readings_history": [tuple(e.values()) for e in readings if _time(e) >= horizon],
        "meters": [(e["meter"], e["level"], _time(e)) for e in meters],
        "reading_count": [(len(readings),)],
    }


def wrong_rows(pipeline, orders, readings, horizon):
    """For each wrong relation, some rows that it lacks and some that it should not have."""
    wrong = {}
    with pipeline.connect() as connection:
        for name, rows in expected(orders, readings, horizon).items():
            want = Counter(rows)
            have = Counter(connection.execute(f"SELECT {QUERIES[name]} FROM {name}"))
            if want != have:
                wrong[name] = {"lacks": list(want - have)[:3], "has": list(have - want)[:3]}
    return wrong


def _time(event):
    return event["event_time"]


def _fold(orders):
    rows, refused = {}, []
    for e in orders:
        key = e["order_id"]
        _, status, amount, coupon, *_ = rows.get(key, (key, "new", None, None))
        match status, e["kind"]:
            case "new" | "cancelled", "placed":
                status = "open"
            case "open", "paid":
                status = "paid" if e["amount"] >= amount else "open"
            case "open" | "paid", "cancelled":
                status = "cancelled"
            case _:
                refused.append(("orders", key, e["event_id"], _time(e), e["kind"], status))
                continue
        rows[key] = (key, status, e["amount"], e["coupon"] or coupon, _time(e), e["event_id"])
    return list(rows.values()), refused


def _paris_day(at):
    day = at.astimezone(PARIS).date()
    days = (day, day + timedelta(days=1))
    return [tuple(datetime.combine(each, time(), PARIS).astimezone(UTC) for each in days)]


def _sales(orders, windows_of):
    groups = defaultdict(list)
    for e in orders:
        if e["kind"] == "paid":
            for window in windows_of(_time(e)):
                groups[e["customer"], *window].append(e["amount"])
    return [
        (*group, len(some), sum(some), _rounded(sum(some) / len(some)), min(some), max(some))
        for group, some in groups.items()
    ]


def _rounded(mean):
    return mean.quantize(Decimal("0.0001"), ROUND_HALF_UP)
