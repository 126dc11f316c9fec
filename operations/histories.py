"""Gives a stream's history its shape."""

from collections.abc import Collection
from typing import Any

from inorder.operations.plan import Plan
from inorder.postgres.catalog import columns_in, set_indexes
from inorder.postgres.database import Database
from inorder.postgres.statements import defined, literal, quote, sql_type
from inorder.schemas import Stream
from inorder.schemas.frames import history_columns


def create(db: Database, stream: Stream[Any]) -> None:
    history, count = quote(stream.history), stream.history_partitions
    db.run(
        "create_history",
        history=history,
        columns=defined(history_columns(stream)),
        index=quote(f"_{stream.history}_key"),
        partitioning="PARTITION BY HASH (event_id)" if count > 1 else "",
    )
    for number in range(count) if count > 1 else ():
        db.run(
            "create_history_partition",
            partition=quote(f"_{stream.history}_{number}"),
            history=history,
            modulus=str(count),
            remainder=str(number),
        )


def index(db: Database, stream: Stream[Any], *, without: Collection[str] | None = None) -> None:
    """An index for each key by which a table looks up events.

    With `without`, it leaves out the keys with those fields and drops nothing, so no reader waits.
    """
    keys = (key for key in stream.pipeline.lookups(stream.history) if key != ("event_id",))
    wanted = [(*key, "event_time") for key in keys if not {*key} & {*(without or ())}]
    set_indexes(db, stream.history, wanted, drop=without is None)


def stage(db: Database, stream: Stream[Any], plan: Plan) -> None:
    """Show the history, as it will be, in a temporary view. Altering it would lock readers out."""
    values = (
        f"{literal(stream.defaults.get(c.name))}::{sql_type(c)} AS {quote(c.name)}"
        if c.name in plan.added_fields
        else quote(c.name)
        for c in history_columns(stream)
    )
    name = quote(stream.history)
    db.execute(
        f"CREATE TEMP VIEW {name} AS SELECT {', '.join(values)} FROM {quote(db.namespace)}.{name}"
    )


def alter(db: Database, stream: Stream[Any], plan: Plan) -> None:
    name = quote(stream.history)
    db.execute(f"DROP VIEW pg_temp.{name}")
    present = {column.name for column in columns_in(db, stream.history)}
    for field in present & {*plan.dropped_fields, *plan.added_fields}:
        db.execute(f"ALTER TABLE {name} DROP COLUMN {quote(field)}")
    for field in plan.added_fields:
        column, default = defined([stream.columns[field]]), literal(stream.defaults.get(field))
        db.execute(f"ALTER TABLE {name} ADD COLUMN {column} DEFAULT {default}")
        db.execute(f"ALTER TABLE {name} ALTER COLUMN {quote(field)} DROP DEFAULT")
    index(db, stream)
