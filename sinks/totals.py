"""Keeps totals tables. Sinks only ever INSERT deltas, so none waits for another on a counter."""

from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import listed, quote, statement
from inorder.postgres.transfer import copy_in
from inorder.schemas import Stream
from inorder.schemas.totals import TotalsTable
from inorder.sinks import relations, totals_sql

SWOLLEN_BYTES = 1 << 20
FEW_WINDOWS = 16
TURN_ROWS = 20_000
"""Of the summary, written in one turn."""


def source_of(stream: Stream[Any], table: TotalsTable) -> str:
    """The relation whose rows the table totals, quoted."""
    return quote(table.over.name if table.over else stream.history)


def summary_lock(table: TotalsTable) -> str:
    return f"summary {table.name}"


def add_deltas(db: Database, table: TotalsTable, deltas: pl.DataFrame) -> None:
    copy_in(db, relations.deltas(table.name), deltas, table.delta_columns.values())


def roll_up(db: Database, table: TotalsTable, *, in_turns: bool = False) -> bool:
    """Move the deltas into the summary. Returns False if some are left.

    They all are if someone else is at work on it. With `in_turns`, where each delta stands for very
    many windows, only the groups that have waited longest move; the others' deltas are merged.
    """
    if not db.lock(summary_lock(table), "try"):
        return False
    if table.strategy == "materialized":
        _refresh(db, table)
        return True
    summary, window = relations.summary(table.name), table.window
    overlap = window.size // window.hop if window else 1
    names = {"deltas": quote(relations.deltas(table.name))}
    if window is None or window.hop == window.size:
        names["add"] = totals_sql.added_to(table, summary, totals_sql.spread(table, "_drained"))
        query = statement("roll_up", **names)
    else:
        cells = (
            f"{c.merge}({quote(c.column.name)}) AS {quote(c.column.name)}" for c in table.cells
        )
        query = statement(
            "roll_up_hopping",
            add=totals_sql.added_to(table, summary, totals_sql.spread(table, "_moving")),
            by=listed(table.by) or "true",
            group=listed(table.delta_group),
            cells=", ".join(cells),
            columns=listed(table.delta_columns.values()),
            turns=str(
                max(1, TURN_ROWS // overlap) if in_turns and overlap > FEW_WINDOWS else 2**62
            ),
            **names,
        )
    emptied, any_left = db.execute(query).fetchone() or (None, False)
    if emptied:
        db.run("delete_places", emptied, relation=quote(summary))
    return not any_left


def recompute(
    db: Database, stream: Stream[Any], table: TotalsTable, totals: str | None = None
) -> None:
    """Fill the summary afresh. Sinks go on adding deltas, and readers stay exact throughout.

    `totals` is a query for the answer, where writers are paused and it is known already.
    """
    db.lock(summary_lock(table))
    if table.strategy == "materialized":
        _refresh(db, table)
    elif table.strategy != "group-by":
        summary = quote(relations.summary(table.name))
        db.execute(f"DELETE FROM {summary}")  # TRUNCATE would look empty to older snapshots
        db.run(
            "refill_summary",
            summary=summary,
            deltas=quote(relations.deltas(table.name)),
            columns=totals_sql.stored_columns(table),
            totals=totals or totals_sql.from_scratch(table, source_of(stream, table)),
        )


def vacuum(db: Database, table: TotalsTable) -> None:
    """Reclaim drained deltas now: every read scans them, and autovacuum comes once a minute.

    Giving pages back takes a brief exclusive lock, so only what a backlog has left is cut off.
    """
    name = f"{quote(db.namespace)}.{quote(relations.deltas(table.name))}"
    with db.transaction():
        is_swollen = db.value("relation_size", name) > SWOLLEN_BYTES
    with db.explaining():
        db.connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE {is_swollen}) {name}".encode())


def _refresh(db: Database, table: TotalsTable) -> None:
    db.execute(f"DELETE FROM {quote(relations.deltas(table.name))}")
    db.execute(f"REFRESH MATERIALIZED VIEW CONCURRENTLY {quote(relations.summary(table.name))}")
