"""The leading groups of a totals table, where finding them is cheap."""

from typing import Any

from inorder.api.dashboard.rows import as_texts
from inorder.operations.status.monitor import count_rows
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.schemas.columns import NUMBERS
from inorder.schemas.tables.base import BaseTable
from inorder.sinks.engines import engines

MOST_READ = 20_000
"""Rows behind one reading."""
GROUPS = 8
SERIES = 5
WINDOWS = 30


def leaders(db: Database, stream: Stream[Any], table: BaseTable, measure: str) -> dict[str, Any]:
    """`rows` are `[group, value]`, with the window's start in ms after those if there is one.

    They are None if that takes more than `MOST_READ` rows, and `query` is the way to get them.
    """
    (engine,) = engines(db, stream.pipeline, [table])
    view, value = quote(table.name), quote(measure)
    is_number = engine.columns[measure].kind in NUMBERS
    found: dict[str, Any] = {
        "by": list(table.key),
        "hop_s": table.window and table.window.hop.total_seconds(),
        "is_number": is_number,
        "query": f"SELECT * FROM {quote(db.namespace)}.{view} ORDER BY "
        f"{'window_start DESC, ' if table.window else ''}{value} DESC LIMIT {GROUPS}",
        "rows": None,
    }
    source = engine.stored_in
    fragments = {
        "view": view,
        "group": as_texts(engine.columns[name] for name in table.key),
        "value": value,
        "text": as_texts([engine.columns[measure]]),
    }
    is_small = count_rows(db, source, MOST_READ + 1) <= MOST_READ
    if not table.window:
        if is_small:
            found["rows"] = db.run("leading_groups", GROUPS, **fragments).fetchall()
    elif is_small or table.is_quick_by_key:  # it is then indexed by time too
        after = None if is_small else db.value("window_cutoff", MOST_READ, summary=quote(source))
        size = f"abs({value})" if is_number else "1"
        rows = db.run("leading_series", after, WINDOWS, SERIES, size=size, **fragments).fetchall()
        found["rows"] = rows if rows or is_small else None
    return found
