"""Gives a stream's relations their shape. Those that readers use are altered, not replaced."""

import hashlib
from collections.abc import Sequence
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import defined, listed, literal, quote, sql_type, statement
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import history_columns
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.totals import SIZE, TotalsTable
from inorder.sinks import relations, totals, totals_sql

_UPDATED_AT = "updated_at timestamptz NOT NULL DEFAULT now()"


def create_history(db: Database, stream: Stream[Any]) -> None:
    history, count = quote(stream.history), stream.history_partitions
    db.run(
        "create_history",
        history=history,
        columns=defined(history_columns(stream)),
        index=quote(relations.unique_index(stream.history)),
        partitioning="PARTITION BY HASH (event_id)" if count > 1 else "",
    )
    for number in range(count) if count > 1 else ():
        part = quote(f"_{stream.history}_{number}")
        db.run(
            "create_history_partition",
            partition=part,
            history=history,
            modulus=str(count),
            remainder=str(number),
        )


def index_history(db: Database, stream: Stream[Any]) -> None:
    """An index for each key by which a table folds."""
    for key in {table.key.name for table in stream.keyed.values()}:
        index = f"_{stream.history[:48]}_by_{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        if not db.value("relation_kind", index):
            db.execute(
                f"CREATE INDEX {quote(index)} ON {quote(stream.history)} ({quote(key)}, event_time)"
            )


def shape_keyed(db: Database, table: KeyedTable) -> None:
    """Leaves the table empty."""
    columns = list(table.columns.values())
    _shape(db, table.name, columns, quote(table.key.name), own=_UPDATED_AT)
    checkpoints = relations.checkpoints(table.name)
    drop(db, checkpoints)
    db.run(
        "create_checkpoints",
        checkpoints=quote(checkpoints),
        columns=defined(columns),
        index=quote(f"_{table.name}_moments"),
        key=quote(table.key.name),
    )
    db.run("drop_anomalies", table.name)


def detach_totals(db: Database, name: str) -> None:
    """Free a totals table's view, which stays, from all that it reads."""
    if columns := _columns(db, name):
        nulls = (f"NULL::{sql_type(column)} AS {quote(column.name)}" for column in columns)
        db.execute(f"CREATE OR REPLACE VIEW {quote(name)} AS SELECT {', '.join(nulls)}")
    db.execute(f"DROP FUNCTION IF EXISTS {_trigger(name)} CASCADE")


def shape_totals(db: Database, stream: Stream[Any], table: TotalsTable) -> None:
    """Leaves the summary to be recomputed."""
    name, source = table.name, totals.source_of(stream, table)
    summary, baseline = relations.summary(name), relations.baseline(name)
    stored, key = (
        [*table.group, *(cell.column for cell in table.cells)],
        totals_sql.unique_key(table),
    )
    kept_as_table = table.strategy in ("deltas", "trigger")
    grants = []
    if not kept_as_table or db.value("relation_kind", summary) != "TABLE":
        grants = drop(db, summary)
    drop(db, baseline)
    drop(db, relations.deltas(name))
    _shape(db, baseline, stored, key)
    db.execute(
        f"CREATE TABLE {quote(relations.deltas(name))} ({defined(table.delta_columns.values())})"
    )
    if kept_as_table:
        _shape(db, summary, stored, key)
        by_time = quote(f"_{name}_by_time")
        db.execute(f"DROP INDEX IF EXISTS {by_time}")
        if table.window and table.by:
            db.execute(f"CREATE INDEX {by_time} ON {quote(summary)} (window_start)")
    elif table.strategy == "materialized":
        query = totals_sql.materialized(table, source)
        db.execute(f"CREATE MATERIALIZED VIEW {quote(summary)} AS {query}")
        _unique(db, summary, listed(table.group) or SIZE)
    if table.strategy == "trigger":
        _keep_by_trigger(db, stream, table)
    for grant in grants if relations.has_summary(table) else ():
        db.execute(grant)
    _replace_view(db, name, list(table.columns.values()), totals_sql.view(table, source))


def drop_table(db: Database, name: str) -> None:
    """Drop a keyed or totals table with all that is behind it."""
    db.execute(f"DROP FUNCTION IF EXISTS {_trigger(name)} CASCADE")
    behind = [relations.checkpoints]
    if db.value("relation_kind", name) == "VIEW":
        behind = [relations.summary, relations.deltas, relations.baseline]
    for relation in (name, *(named(name) for named in behind)):
        drop(db, relation)
    db.run("drop_anomalies", name)
    db.run("drop_feed", name)


def drop(db: Database, relation: str) -> list[str]:
    """Drop a relation if it exists. Returns the statements that give its readers their rights."""
    kind = db.value("relation_kind", relation)
    grants = [grant for (grant,) in db.run("relation_grants", relation)] if kind else []
    if kind:
        db.execute(f"DROP {kind} {quote(relation)}")
    return grants


def _shape(db: Database, name: str, columns: Sequence[Column], key: str, own: str = "") -> None:
    """An empty table of these columns, unique on `key`, with room in its pages for updates."""
    present = [c for c in _columns(db, name) if c.name != own.partition(" ")[0]]
    if present:
        db.execute(f"DELETE FROM {quote(name)}")
        wanted = [Column(column.name, column.kind) for column in columns]
        changes = [f"DROP COLUMN {quote(c.name)}" for c in present if c not in wanted]
        changes += [f"ADD COLUMN {defined([c])}" for c in wanted if c not in present]
        if changes:
            db.execute(f"ALTER TABLE {quote(name)} {', '.join(changes)}")
        db.execute(f"DROP INDEX IF EXISTS {quote(relations.unique_index(name))}")
    else:
        body = ", ".join(filter(None, [defined(columns), own]))
        db.execute(f"CREATE TABLE {quote(name)} ({body}) WITH (fillfactor = 80)")
        # With no replica identity, a publication of all tables would refuse our updates.
        db.execute(f"ALTER TABLE {quote(name)} REPLICA IDENTITY FULL")
    _unique(db, name, key)


def _unique(db: Database, relation: str, key: str) -> None:
    index = quote(relations.unique_index(relation))
    db.execute(f"CREATE UNIQUE INDEX {index} ON {quote(relation)} ({key}) NULLS NOT DISTINCT")


def _replace_view(db: Database, name: str, columns: Sequence[Column], query: str) -> None:
    """A view can gain columns at its end. For any other change it is made anew, with its grants."""
    present, wanted = _columns(db, name), [Column(column.name, column.kind) for column in columns]
    grants = []
    if set(present) <= set(wanted):
        wanted = present + [column for column in wanted if column not in present]
    else:
        grants = drop(db, name)
    view = (
        f"CREATE OR REPLACE VIEW {quote(name)} AS SELECT {listed(wanted)} FROM ({query}) AS totals"
    )
    for command in (view, *grants):
        db.execute(command)


def _keep_by_trigger(db: Database, stream: Stream[Any], table: TotalsTable) -> None:
    inserted = totals_sql.of_rows(table, "_inserted")
    body = statement(
        "trigger_body",
        lock=literal(db.lock_name(totals.summary_lock(table))),
        add_inserted=totals_sql.added_to(table, relations.summary(table.name), inserted),
    )
    function, history = _trigger(table.name), quote(stream.history)
    db.run("keep_by_trigger", function=function, body=literal(body), history=history)


def _trigger(table: str) -> str:
    return quote(f"_{table}_keep")


def _columns(db: Database, relation: str) -> list[Column]:
    """The relation's columns, less any of a type that inorder never gives."""
    if not db.value("relation_kind", relation):
        return []
    kinds = set(Kind)
    return [
        Column(name, Kind(kind))
        for name, kind in db.run("relation_columns", relation)
        if kind in kinds
    ]
