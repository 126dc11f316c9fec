"""A glance at any table: its largest groups, its newest windows, or else its first rows."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from inorder.api import listings
from inorder.api.dashboard.rows import as_texts
from inorder.api.listings import Listing
from inorder.operations.status.monitor import count_rows
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, quote
from inorder.schemas import Stream
from inorder.schemas.columns import NUMBERS
from inorder.schemas.tables.base import BaseTable
from inorder.schemas.windows import zone_sql
from inorder.sinks.engines import engines

MOST_READ = 20_000
"""Rows behind one reading."""
GROUPS = 8
WINDOWS = 30
ROWS = 10

Found = dict[str, Any]


def glance(db: Database, stream: Stream[Any], table: BaseTable, measure: str | None) -> Found:
    """Values are text. `shape` says what else there is; a `query` stands for too many rows."""
    listing = listings.of_engine(db, stream.pipeline, table)
    if measure is None:
        return _first_rows(db, listing)
    (engine,) = engines(db, stream.pipeline, [table])
    is_small = count_rows(db, engine.stored_in, MOST_READ + 1) <= MOST_READ
    ranking = _Ranking(db, listing, measure)
    found = None
    if table.window and table.window.is_fixed:
        if is_small or listing.summary:  # which is indexed by time too
            found = ranking.windows(table.window.zone or "UTC", is_small)
    elif is_small:
        found = ranking.groups()
    order = f"{'window_start DESC, ' * bool(table.window)}{quote(measure)} DESC"
    query = f"SELECT * FROM {quote(db.namespace)}.{quote(table.name)} ORDER BY {order} LIMIT {ROWS}"
    return found or {"shape": "query", "query": query}


def _first_rows(db: Database, listing: Listing) -> Found:
    order = listing.order and f"ORDER BY {listed(listing.full_order)}"
    values = as_texts(listing.columns.values())
    found = db.run("first_rows", ROWS + 1, source=listing.source, values=values, order=order or "")
    rows = [row for (row,) in found]
    columns, by = list(listing.columns), [column.name for column in listing.order]
    return {
        "shape": "rows",
        "columns": columns,
        "by": by,
        "rows": rows[:ROWS],
        "more": len(rows) > ROWS,
    }


class _Ranking:
    def __init__(self, db: Database, listing: Listing, measure: str) -> None:
        self._db, self._listing, self._measure = db, listing, listing.columns[measure]
        self._is_number = self._measure.kind in NUMBERS
        self._fragments = {
            "source": listing.source,
            "value": quote(measure),
            "text": as_texts([self._measure]),
        }

    def groups(self) -> Found:
        """`rows` are `[group, value]`, for the largest of `groups`."""
        by = self._listing.order
        found = self._db.run("leading_groups", GROUPS, group=as_texts(by), **self._fragments)
        rows = found.fetchall()
        return {
            "shape": "groups",
            "by": [column.name for column in by],
            "is_number": self._is_number,
            "rows": [(group, value) for group, value, _ in rows],
            "groups": rows[0][-1] if rows else 0,
        }

    def windows(self, zone: str, is_small: bool) -> Found | None:
        """`windows` are `[start in ms, start on the zone's clock]`, and `series` has for the
        largest of `groups` the group, and its values by their windows' starts."""
        db, listing = self._db, self._listing
        after = None
        if listing.summary and not is_small:
            after = db.value("window_cutoff", MOST_READ, summary=quote(listing.summary))
        names = {"source": listing.source, "zone": zone_sql(zone)}
        newest = db.run("newest_windows", after, "now", WINDOWS + 1, **names).fetchall()
        if not newest and is_small:  # all of them lie ahead
            newest = db.run("newest_windows", None, "infinity", WINDOWS + 1, **names).fetchall()
        if not newest and not is_small:
            return None
        shown = _adjacent(newest)
        rows = (
            shown
            and db.run(
                "leading_series",
                *(shown[0][0], shown[-1][0], GROUPS),
                group=as_texts(listing.key),
                key=listed(listing.key) or "()",
                size=f"abs({quote(self._measure.name)})" if self._is_number else "1",
                **self._fragments,
            ).fetchall()
        )
        return {
            "shape": "windows",
            "by": [column.name for column in listing.key],
            "is_number": self._is_number,
            "zone": zone,
            "windows": [(round(start.timestamp() * 1000), wall) for start, _, wall in shown],
            "step_ms": _step(newest) / timedelta(milliseconds=1) if newest else None,
            "older": len(shown) < len(newest) or after is not None,
            "series": [(group, values) for group, values, _ in rows],
            "groups": rows[0][-1] if rows else 0,
        }


def _step(newest: list[tuple[Any, ...]]) -> timedelta:
    """From one window to the next, if none is missing."""
    starts: list[datetime] = [start for start, *_ in newest]
    return min([newest[0][1] - starts[0], *(later - start for later, start in pairwise(starts))])


def _adjacent(newest: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Oldest first. One from last year would squeeze the others into a sliver."""
    if not newest:
        return []
    last, step = newest[0][0], _step(newest)
    return [window for window in newest[:WINDOWS] if (last - window[0]) / step < WINDOWS][::-1]
