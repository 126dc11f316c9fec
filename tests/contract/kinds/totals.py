"""`Totals` that need no SQL, and so replay with no server."""

from datetime import timedelta

from inorder.schemas import (
    Calendar,
    Count,
    Distinct,
    Hopping,
    Latest,
    Max,
    Mean,
    Min,
    Percentile,
    Sessions,
    Sum,
    Totals,
    Tumbling,
)
from tests.contract.kit import Kind

HOUR = timedelta(hours=1)
MEASURES = {
    "n": Count(),
    "sum": Sum("amount"),
    "mean": Mean("key"),
    "least": Min("amount"),
    "last": Max("part"),
}
IN_SQL = "count(*) AS n, sum(amount), avg(key) AS mean, min(amount) AS least, max(part) AS last"
BY_TAG = f"SELECT tag, {IN_SQL} FROM all_moves GROUP BY 1"
HOPPING = f"""
    SELECT kind, window_start, {IN_SQL}
    FROM all_moves, generate_series(0, 2) AS hop,
        date_trunc('hour', event_time - hop * interval '1 hour') AS window_start
    WHERE window_start + interval '3 hours' > (TABLE horizon) GROUP BY 1, 2"""
DAILY = f"""
    SELECT window_start, {IN_SQL}
    FROM all_moves, date_trunc('day', event_time, 'Europe/Paris') AS window_start
    WHERE window_start + interval '25 hours' > (TABLE horizon) GROUP BY 1"""
TALLIED = MEASURES | {
    "parts": Distinct("part"),
    "tags": Distinct("tag", where={"kind": ["x", "y"]}),
    "median": Percentile("amount", 0.5),
    "p90": Percentile("amount", 0.9),
    "of_x": Sum("key", where={"kind": "x", "tag": None}),
}
TALLIED_SQL = f"""{IN_SQL}, count(DISTINCT part) AS parts,
    count(DISTINCT tag) FILTER (WHERE kind <> 'z') AS tags,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) AS median,
    percentile_disc(0.9) WITHIN GROUP (ORDER BY amount) AS p90,
    coalesce(sum(key) FILTER (WHERE kind = 'x' AND tag IS NULL), 0) AS of_x"""
WEEKLY = f"""
    SELECT kind AS sort, window_start, window_start + interval '168 hours' AS window_end, {IN_SQL}
    FROM all_moves, date_trunc('week', event_time, 'UTC') AS window_start GROUP BY 1, 2"""
NEWEST = "SELECT DISTINCT ON (key) * FROM all_moves ORDER BY key, event_time DESC, event_id DESC"


def totals(columns=MEASURES, **options):
    return Totals(columns=columns, **options)


def sessions(by, minutes, rows="all_moves"):
    gap, order = f"interval '{minutes} min'", f"OVER (PARTITION BY {by} ORDER BY event_time)"
    return f"""
        SELECT {by}, min(event_time) AS window_start, max(event_time) + {gap} AS window_end,
            {IN_SQL}
        FROM (
            SELECT *, count(*) FILTER (WHERE since >= {gap}) {order} AS session
            FROM (SELECT *, event_time - lag(event_time) {order} AS since FROM {rows}) AS apart
        ) AS numbered
        GROUP BY {by}, session HAVING max(event_time) + {gap} > (TABLE horizon)"""


KINDS = [
    Kind(
        "overall", totals(where={"kind": "x"}), f"SELECT {IN_SQL} FROM all_moves WHERE kind = 'x'"
    ),
    Kind("by_deltas", totals(by="tag"), BY_TAG),
    Kind("by_trigger", totals(by="tag", strategy="trigger"), BY_TAG),
    Kind("by_refresh", totals(by="tag", strategy="materialized"), BY_TAG),
    Kind("by_reading", totals(by="tag", strategy="group-by"), BY_TAG),
    Kind("hopping", totals(by="kind", window=Hopping(3 * HOUR, HOUR)), HOPPING),
    Kind("daily", totals(window=Tumbling(24 * HOUR, zone="Europe/Paris")), DAILY),
    Kind("weekly", totals(by={"sort": "kind"}, window=Calendar("week")), WEEKLY),
    Kind(
        "visits", totals(by=["tag", "kind"], window=Sessions(2 * HOUR)), sessions("tag, kind", 120)
    ),
    Kind("tallied", totals(TALLIED), f"SELECT {TALLIED_SQL} FROM all_moves"),
    Kind(
        "tallied_hops",
        totals(TALLIED, by="kind", window=Hopping(3 * HOUR, HOUR)),
        HOPPING.replace(IN_SQL, TALLIED_SQL),
    ),
    Kind(
        "newest",
        Latest(keep=["part", "kind", "tag", "amount"]),
        f"SELECT key, amount FROM ({NEWEST}) AS newest",
    ),
    Kind(
        "tallied_over",
        totals(TALLIED, over="newest", by="tag"),
        f"SELECT tag, {TALLIED_SQL} FROM ({NEWEST}) AS newest GROUP BY 1",
    ),
]
