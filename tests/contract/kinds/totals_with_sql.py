"""`Totals` that PostgreSQL evaluates. Some rows make their SQL fail."""

from inorder.schemas import (
    Calendar,
    Count,
    Distinct,
    Latest,
    Max,
    Mean,
    Percentile,
    Sessions,
    Sum,
    Totals,
    Tumbling,
)
from tests.contract.kinds.totals import HOUR, MEASURES, NEWEST, sessions
from tests.contract.kit import Kind

ITEMS = "jsonb_to_recordset(items) AS item(sku text, qty int)"
LINES = Totals(
    where="kind <> 'z'",
    each=ITEMS,
    by={"sku": "upper(item.sku)"},
    window=Calendar("day", zone="Europe/Paris"),
    columns={
        "revenue": Sum("item.qty * amount"),
        "bulk": Count(where="qty >= 2"),
        "each": Max("12 / qty", where="qty > 0"),
        "buyers": Distinct("key"),
        "median": Percentile("qty", 0.5),
    },
)
LINES_SQL = f"""
    SELECT upper(sku) AS sku, window_start, sum(qty * amount) AS revenue,
        count(*) FILTER (WHERE qty >= 2) AS bulk, max(12 / nullif(qty, 0)) AS each,
        count(DISTINCT key) AS buyers, percentile_disc(0.5) WITHIN GROUP (ORDER BY qty) AS median
    FROM all_moves, {ITEMS}, date_trunc('day', event_time, 'Europe/Paris') AS window_start
    WHERE kind <> 'z' AND window_start + interval '25 hours' > (TABLE horizon) GROUP BY 1, 2"""
FAILING = Totals(each=ITEMS, by="part", columns={"n": Count(), "shares": Sum("12 / qty")})
FAILING_SQL = f"""
    SELECT part, count(*) AS n, sum(12 / nullif(qty, 0)) AS shares FROM all_moves, {ITEMS}
    WHERE NOT items @> '[{{"qty": 0}}]' GROUP BY 1"""
DUE = "event_time + key * interval '6 hours'"
BY_DUE = Totals(window=Tumbling(HOUR), time=DUE, columns={"n": Count()})
BY_DUE_SQL = (
    f"SELECT date_trunc('hour', {DUE}) AS window_start, count(*) AS n FROM all_moves GROUP BY 1"
)
WAIT = "amount * interval '1 hour'"
OVER = Totals(
    over="newest",
    where="1 / (ascii(kind) - ascii('z')) <= 0",
    by={"tens": "floor(amount / 20)"},
    columns={"mean": Mean(WAIT), "longest": Max(WAIT), "median": Percentile(WAIT, 0.5)},
)
OVER_SQL = f"""
    SELECT floor(amount / 20) AS tens, avg({WAIT}) AS mean, max({WAIT}) AS longest,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY {WAIT}) AS median
    FROM ({NEWEST}) AS newest WHERE kind <> 'z' GROUP BY 1"""
VISITS = Totals(where="amount > 5", by="kind", window=Sessions(HOUR), columns=MEASURES)

KINDS = [
    Kind("lines", LINES, LINES_SQL),
    Kind("failing", FAILING, FAILING_SQL),
    Kind("by_due", BY_DUE, BY_DUE_SQL),
    Kind("visits", VISITS, sessions("kind", 60, "all_moves WHERE amount > 5")),
    Kind(
        "newest",
        Latest(keep=["part", "kind", "amount"]),
        f"SELECT key, amount FROM ({NEWEST}) AS newest",
    ),
    Kind("over_newest", OVER, OVER_SQL),
]
