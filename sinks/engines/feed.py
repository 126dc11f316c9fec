"""Records a keyed table's changes. `inorder.sinks.changes` reads them."""

from dataclasses import replace
from functools import partial

import polars as pl
from psycopg.types.json import Jsonb

from inorder.postgres.database import Database
from inorder.postgres.statements import Parameters, listed, quote, statement
from inorder.postgres.transfer import bound
from inorder.schemas.columns import Column, Kind
from inorder.schemas.tables.keyed import KeyedTable
from inorder.sinks.changes import channel
from inorder.sinks.engines.contract import Transaction
from inorder.sinks.engines.folding import ABSENT
from inorder.sinks.engines.keys import key_texts
from inorder.sinks.engines.timeline import TIME, Timeline

_OWN = (
    Column("_line", Kind.INTEGER),
    Column("_key", Kind.TEXT),
    Column("_event_id", Kind.TEXT),
    Column("_event_time", Kind.TIME),
)


def record(tx: Transaction, table: KeyedTable, steps: pl.DataFrame | None, *, repair: bool) -> None:
    """Record, as the last thing before the commit, those of `steps` that change something.

    The table's other writers wait from then on, which makes changes commit in their order.
    """
    if table.feed and not tx.is_backfill and steps is not None:
        compared = range(1 if table.has_status else len(table.row) + 1)
        differs = (pl.col(f"_old{n}").ne_missing(pl.col(f"_new{n}")) for n in compared)
        if (steps := steps.filter(pl.any_horizontal(differs))).height:
            tx.last.append(partial(_insert, tx.db, table, steps, repair))


def erase(
    tx: Transaction,
    table: KeyedTable,
    timeline: Timeline,
    lines: pl.DataFrame,
    column: Column | None,
    values: list[str],
) -> None:
    """Take a subject out of the changes, last of all. `lines` are its events, and `column` has it.

    The changes of its own keys go. In those of a key that others share, a row that may hold
    something of it keeps only its key and status.
    """
    key, db = list(table.key), tx.db
    ids = lines.select(timeline.field("event_id")).to_series().to_list()
    firsts = lines.group_by(key).agg(pl.col(TIME.name).min())
    since = dict(zip(key_texts(firsts[key]), map(str, firsts[TIME.name]), strict=True))
    shown = [*key, *["status"] * table.has_status]
    parameters = table.name, column and column.name, values, ids, _accumulates(table), list(since)
    fragments = {}
    for side, is_earlier in ("old", "true"), ("new", "changed_at <> now()"):
        fragments[f"{side}_is_erased"] = statement(
            "row_is_erased", side=side, is_earlier=is_earlier
        )
        fragments[f"blank_{side}"] = statement("blank_row", side=side)

    def run() -> None:
        if column and [column.name] == key:
            db.run("erase_changes", table.name, values)
        elif column and column.name in key:
            db.run("erase_changes_by_field", table.name, column.name, values)
        db.run("blank_changes", *parameters, Jsonb(since), shown, **fragments)

    tx.last.append(run)


def _accumulates(table: KeyedTable) -> bool:
    """Whether a row can hold something of an event other than the one that it names."""
    has_kept = table.has_status and any(column.optional for column in table.row)
    return has_kept or not table.time


def _insert(db: Database, table: KeyedTable, steps: pl.DataFrame, repair: bool) -> None:
    sides = {
        side: [replace(c, name=f"_{side}{n}") for n, c in enumerate((*table.row, ABSENT))]
        for side in ("old", "new")
    }

    def as_json(side: str) -> str:
        *values, absent = sides[side]
        pairs = zip(values, table.row, strict=True)
        shown = [f"{v.name} AS {quote(c.name)}" for v, c in pairs if c.name in table.columns]
        row = ", ".join([listed(table.key_columns), *shown])
        return f"(SELECT to_jsonb(_row) FROM (SELECT {row}) AS _row WHERE NOT {absent.name})"

    parameters = Parameters([table.name, repair, table.has_status])
    steps = steps.with_row_index("_line").with_columns(_key=key_texts(steps[list(table.key)]))
    given = bound(steps, [*_OWN, *table.key_columns, *sides["old"], *sides["new"]], parameters)
    db.lock(f"feed {table.name}")
    db.run("record_changes", *parameters, given=given, old=as_json("old"), new=as_json("new"))
    db.run("announce_changes", channel(db.namespace), table.name)
