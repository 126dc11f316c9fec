"""Computes, into temporary tables, what a table should hold according to the history."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import defined, literal, quote, statement
from inorder.postgres.transfer import copy_in
from inorder.schemas import Stream
from inorder.schemas.keyed import KeyedTable
from inorder.sinks.fold import ANOMALY, anomaly_rows
from inorder.sinks.registry import Gate
from inorder.sinks.timelines import refold

Advance = Callable[[int], None]
"""Told how many more events have been read."""


@dataclass(frozen=True)
class Expected:
    """The names of two temporary tables, quoted. They go at the end of the transaction."""

    rows: str
    anomalies: str


def stage_keyed(
    db: Database,
    stream: Stream[Any],
    table: KeyedTable,
    advance: Advance = lambda _: None,
    *,
    only: str = "true",
    pruned: bool = True,
) -> Expected:
    """`only` and `pruned` are as for `refold`."""
    rows, anomalies = f"_{table.name}_rows", f"_{table.name}_anomalies"
    db.execute(
        f"CREATE TEMP TABLE {quote(rows)} ({defined(table.columns.values())}) ON COMMIT DROP"
    )
    db.execute(f"CREATE TEMP TABLE {quote(anomalies)} (LIKE anomalies) ON COMMIT DROP")
    for chunk in refold(db, stream, table, only=only, pruned=pruned):
        copy_in(db, rows, chunk.rows.drop_nulls("event_id"), table.columns.values())
        copy_in(db, anomalies, anomaly_rows(stream.name, chunk.folded), ANOMALY)
        advance(chunk.folded.lines.height)
    db.execute(f"ANALYZE {quote(rows)}")
    return Expected(quote(rows), quote(anomalies))


def stage_query(db: Database, name: str, query: str) -> str:
    staged = quote(f"_{name}_rows")
    db.execute(f"CREATE TEMP TABLE {staged} ON COMMIT DROP AS {query}")
    return staged


def anomalies_in(relation: str, table: KeyedTable, gate: Gate) -> str:
    """A query for the table's anomalies that a pruned history can still account for."""
    return statement(
        "anomalies_of",
        relation=relation,
        table=literal(table.name),
        horizon=literal(gate.horizon or "-infinity"),
    )
