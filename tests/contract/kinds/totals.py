"""`Totals`."""

from datetime import timedelta

from inorder.schemas import Count, Hopping, Max, Mean, Min, Sum, Totals, Tumbling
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


def totals(**options):
    return Totals(columns=MEASURES, **options)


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
]
