"""`Query` and `View`, and chains of tables."""

from inorder.schemas import Count, Latest, Max, Query, Totals, View
from tests.contract.kit import Kind

OWED = """
    SELECT key, coalesce(billed, 0) - coalesce(paid, 0) AS owed, coalesce(n, 0) AS n
    FROM (SELECT key, sum(amount) AS billed, count(*) AS n FROM all_moves GROUP BY 1) AS moves
    FULL JOIN (SELECT ref AS key, sum(paid) AS paid FROM all_pays GROUP BY 1) AS pays USING (key)"""
NEWEST = "SELECT DISTINCT ON (key) * FROM all_moves ORDER BY key, event_time DESC, event_id DESC"
LINES = """
    SELECT key, item->>'sku' AS sku, (item->>'qty')::bigint AS qty, ARRAY[part] AS parts
    FROM all_moves, jsonb_array_elements(items) AS item"""


def kind(name, declaration, oracle):
    return Kind(name, declaration, oracle, own=False)


KINDS = [
    kind(
        "owed",
        Query(
            per={"moves_history": "key", "pays_history": "ref"},
            sql="""
                SELECT coalesce(sum(amount), 0) - (SELECT coalesce(sum(paid), 0) FROM pays_history)
                    AS owed, count(*) AS n
                FROM moves_history;""",
        ),
        OWED,
    ),
    Kind(  # a key of two columns, one of them optional; it counts on the order of its input
        "firsts",
        Query(
            per={"moves_history": ("tag", "kind")}, sql="SELECT amount FROM moves_history LIMIT 2"
        ),
        """SELECT tag, kind, amount FROM (
            SELECT *, row_number() OVER (PARTITION BY tag, kind ORDER BY event_time, event_id) AS n
            FROM all_moves WHERE tag IS NOT NULL) AS ranked WHERE n <= 2""",
    ),
    Kind(  # it fails on some keys, until a later event
        "ratios",
        Query(
            per={"moves_history": "key"},
            sql="SELECT 60 / (count(*) % 3) AS ratio FROM moves_history",
        ),
        """SELECT key, 60 / (count(*) % 3) AS ratio FROM all_moves
            GROUP BY 1 HAVING count(*) % 3 > 0""",
    ),
    Kind("newest", Latest(keep=["part", "amount"]), f"SELECT key, part FROM ({NEWEST}) AS newest"),
    kind(  # rows move from one key to another
        "by_part",
        Query(per={"newest": "part"}, sql="SELECT array_agg(key) AS keys FROM newest"),
        f"SELECT part, array_agg(key ORDER BY key) AS keys FROM ({NEWEST}) AS newest GROUP BY 1",
    ),
    kind(  # rows repeat
        "lines",
        Query(
            per={"moves_history": "key"},
            sql="""
                SELECT sku, qty, ARRAY[part] AS parts, to_json(qty) AS spelled
                FROM moves_history, jsonb_to_recordset(items) AS item(sku text, qty int)""",
        ),
        LINES,
    ),
    kind(
        "by_sku",
        Query(per={"lines": "sku"}, sql="SELECT sum(qty), max(parts[1]) FROM lines"),
        f"SELECT sku, sum(qty), max(parts[1]) FROM ({LINES}) AS lines GROUP BY 1",
    ),
    kind(
        "sold",
        Totals(over="lines", by="sku", columns={"n": Count(), "most": Max("qty")}),
        f"SELECT sku, count(*) AS n, max(qty) AS most FROM ({LINES}) AS lines GROUP BY 1",
    ),
    kind(
        "debtors",
        View("SELECT key, owed FROM owed ORDER BY owed DESC, key LIMIT 3"),
        f"SELECT key, owed FROM ({OWED}) AS owed ORDER BY owed DESC, key LIMIT 3",
    ),
]
