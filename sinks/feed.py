"""Records a state table's changes of status. `inorder.sinks.changes` reads them."""

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.transfer import copy_in
from inorder.schemas.columns import Column, Kind
from inorder.schemas.keyed import KeyedTable
from inorder.sinks.fold import RESUMED, Folded

_COLUMNS = (
    *(Column(n, Kind.TEXT) for n in ("table_name", "key", "old_status", "new_status", "event_id")),
    Column("event_time", Kind.TIME),
    Column("repair", Kind.BOOLEAN),
)


def channel(namespace: str) -> str:
    """The NOTIFY channel. A notification's payload is the name of the table that changed."""
    return f"{namespace}_changes"


def steps(folded: Folded) -> pl.DataFrame:
    """One change for each event that led to another status."""
    events = folded.lines.filter(pl.col(RESUMED).is_null())
    return _changes(folded.table, events, "_before", "_after", repair=False)


def repairs(table: KeyedTable, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """One change for each key whose status differs after folding it again."""
    old = before.select(table.key.name, _before="status")
    rows = after.join(old, on=table.key.name, how="left")
    return _changes(table, rows, "_before", "status", repair=True)


def record(db: Database, table: KeyedTable, changes: pl.DataFrame) -> None:
    """The last thing before a commit, because the table's other writers wait from here on.

    That wait is what makes changes commit in the order of their IDs.
    """
    if changes.height:
        db.lock(f"feed {table.name}")
        copy_in(db, "changes", changes, _COLUMNS)
        db.run("announce_changes", channel(db.namespace), table.name)


def _changes(
    table: KeyedTable, rows: pl.DataFrame, old: str, new: str, repair: bool
) -> pl.DataFrame:
    return rows.filter(pl.col(old).ne_missing(pl.col(new))).select(
        table_name=pl.lit(table.name),
        key=pl.col(table.key.name).cast(pl.String),
        old_status=old,
        new_status=new,
        event_id=pl.col("event_id").cast(pl.String),
        event_time="event_time",
        repair=pl.lit(repair),
    )
