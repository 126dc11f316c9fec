"""Gives a stream's history its shape."""

from collections.abc import Iterable
from typing import Any

from psycopg.types.json import Jsonb

from inorder.operations.plan import Fields
from inorder.postgres import catalog
from inorder.postgres.database import Database
from inorder.postgres.statements import defined, literal, quote, sql_type
from inorder.schemas import Stream
from inorder.schemas.columns import Column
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


def stage(db: Database, stream: Stream[Any], fields: Fields, *, dry_run: bool) -> None:
    """Show the history as it will be, under a temporary name. Altering it would lock readers out.

    That is a view or, where the history cannot have the indexes yet that tables need, a copy.
    """
    name, formers = quote(stream.history), {now: was for was, now in fields.renamed.items()}
    stored = (
        f"{_converted(quote(formers.get(c.name, c.name)), c, fields)} AS {quote(c.name)}"
        for c in history_columns(stream)
        if c.name not in fields.added
    )
    filled = (f"{_filled(stream, c, fields)} AS {quote(c.name)}" for c in history_columns(stream))
    rows = f"SELECT {', '.join(stored)}, applied_at FROM {quote(db.namespace)}.{name}"
    query = f"SELECT {', '.join(filled)} FROM ({rows}) AS stored"
    wanted = _indexes(stream)
    present = [tuple(formers.get(column, column) for column in index) for index in wanted]
    rewritten = {*fields.converted, *fields.added, *fields.restored}
    if any(rewritten & {*index} for index in wanted) or (
        dry_run and catalog.missing_indexes(db, stream.history, present)
    ):
        catalog.stage_copy(db, stream.history, query, wanted)
    else:
        catalog.set_indexes(db, stream.history, present, drop=False)
        db.execute(f"CREATE TEMP VIEW {name} AS {query}")


def alter(db: Database, stream: Stream[Any], fields: Fields) -> None:
    name, columns = quote(stream.history), {c.name: c for c in history_columns(stream)}
    db.execute(f"DROP {db.value('temporary_kind', stream.history)} pg_temp.{name}")
    # An earlier version could leave a column behind when it refused a migration.
    taken = {*fields.erased, *fields.added, *fields.renamed.values()}
    for field in taken & {column.name for column in catalog.columns_in(db, stream.history)}:
        db.execute(f"ALTER TABLE {name} DROP COLUMN {quote(field)}")
    for former, field in fields.renamed.items():
        catalog.rename_column(db, stream.history, former, field)
        db.run("rename_field", stream.name, former, field)
    catalog.convert(db, stream.history, [columns[field] for field in fields.converted])
    for field in fields.added:
        constant = literal(stream.defaults.get(field)) if _is_constant(stream, field) else "NULL"
        db.execute(f"ALTER TABLE {name} ADD COLUMN {defined([columns[field]])} DEFAULT {constant}")
        db.execute(f"ALTER TABLE {name} ALTER COLUMN {quote(field)} DROP DEFAULT")
    for field in (*fields.restored, *(f for f in fields.added if not _is_constant(stream, f))):
        value = _filled(stream, columns[field], fields)
        db.run("fill_field", history=name, field=quote(field), value=value)
    catalog.set_indexes(db, stream.history, _indexes(stream))
    db.run(
        "declare_stream", stream.name, stream.fingerprint, Jsonb(stream.description), fields.retired
    )


def _indexes(stream: Stream[Any]) -> list[tuple[str, ...]]:
    """One for each key by which a table looks up events."""
    keys = stream.pipeline.lookups(stream.history)
    return [(*key, "event_time") for key in keys if key != ("event_id",)]


def _converted(value: str, column: Column, fields: Fields) -> str:
    return f"{value}::text::{sql_type(column)}" if column.name in fields.converted else value


def _filled(stream: Stream[Any], column: Column, fields: Fields) -> str:
    """A column's value, or its default in the events that were stored while it was not declared."""
    name, is_added = quote(column.name), column.name in fields.added
    if not (is_added or column.name in fields.restored):
        return name
    default = literal(stream.defaults.get(column.name))
    if not _is_constant(stream, column.name) and stream.tag and stream.tag not in fields.added:
        default = _case(
            (
                f"{quote(stream.tag)} = {literal(tag)}",
                literal(stream.defaults_of(model).get(column.name)),
            )
            for tag, model in stream.tagged.items()
        )
    elif stream.deleted:
        default = _case([(f"NOT {quote(stream.deleted)}", default)])
    default = f"({default})::text::{sql_type(column)}"
    if is_added:
        return default
    since = literal(fields.restored[column.name])
    return f"coalesce({name}, {_case([(f'applied_at >= {since}', default)])})"


def _is_constant(stream: Stream[Any], field: str) -> bool:
    """Whether all past events get the same value. A Debezium delete has nothing but its key."""
    defaults = {stream.defaults_of(model).get(field) for model in stream.models}
    return len(defaults | ({None} if stream.deleted else set())) == 1


def _case(branches: Iterable[tuple[str, str]]) -> str:
    return f"CASE {' '.join(f'WHEN {test} THEN {value}' for test, value in branches)} END"
