"""Records a keyed table's changes. `inorder.sinks.changes` reads them."""

from dataclasses import replace
from functools import partial

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import Parameters, listed, quote
from inorder.postgres.transfer import bound
from inorder.schemas.columns import Column, Kind
from inorder.schemas.tables.keyed import KeyedTable
from inorder.sinks.changes import channel
from inorder.sinks.engines.contract import Transaction
from inorder.sinks.engines.folding import ABSENT
from inorder.sinks.engines.keys import key_texts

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
