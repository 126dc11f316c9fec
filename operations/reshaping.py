"""Carries out plans, in the caller's transaction.

The slow part comes first: new and changed tables are filled as temporary ones, which hide the real
ones from this transaction alone. Only then are locks taken that readers would wait for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from psycopg.types.json import Jsonb

from inorder.operations import histories
from inorder.operations.plan import KnownTable, Plan
from inorder.postgres import catalog
from inorder.postgres.database import Database
from inorder.postgres.relations import MaterializedView, StoredTable
from inorder.postgres.statements import listed, quote, type_name
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import Inheritance
from inorder.sinks import tables
from inorder.sinks.engines.contract import Engine, Transaction, scopes


def reshape(
    db: Database,
    pipeline: Pipeline,
    engines: Sequence[Engine[Any]],
    known: Mapping[str, KnownTable],
    plans: Sequence[Plan],
) -> None:
    """The streams of `plans` have their histories, and their writers are paused."""
    streams = [(pipeline[plan.stream], plan) for plan in plans if plan.stream in pipeline]
    built = {name: inheritance for plan in plans for name, inheritance in plan.built.items()}
    dropped = [name for plan in plans for name in plan.dropped]
    for name in {*built, *dropped}:
        db.run("drop_anomalies", name)
    for stream, plan in streams:
        histories.index(db, stream, without=plan.added_fields)
        histories.stage(db, stream, plan)
    db.run("search_first", first="pg_temp", then=quote(db.namespace))
    for engine in (engine for engine in engines if engine.name in built):
        _backfill(db, pipeline, engine, built[engine.name])
    db.run("search_first", first=quote(db.namespace), then="pg_temp")

    # A table that names no input may read any of the others, so it is set free and put back.
    installed = [engine for engine in engines if engine.name in built or not engine.table.inputs]
    grants = _clear_the_way(db, known, dropped, installed)
    for stream, plan in streams:
        histories.alter(db, stream, plan)
    changed = {stream.name for stream, _ in streams}
    for engine in engines:
        if engine in installed or changed & {*engine.table.streams}:
            _install(db, engine, grants, is_built=engine in installed)
    for stream, _ in streams:
        db.run("declare_stream", stream.name, stream.fingerprint, Jsonb(stream.description))


def _backfill(
    db: Database, pipeline: Pipeline, engine: Engine[Any], inheritance: Inheritance
) -> None:
    stored = [relation for relation in engine.relations() if isinstance(relation, StoredTable)]
    for relation in stored:
        relation.stage(db)
        if relation.kept and inheritance.applies:
            _inherit(db, relation, inheritance)
    tx = Transaction(db, is_backfill=True)
    for scope in scopes(tx, engine):
        tables.repair(pipeline, engine, tx, scope)
    while engine.follows_clock and tables.tick(pipeline, engine, tx):
        pass
    db.run("use_any_plan")
    for relation in stored:
        db.execute(f"ANALYZE {quote(relation.name)}")


def _inherit(db: Database, relation: StoredTable, inheritance: Inheritance) -> None:
    if not (old := {c.name: type_name(c) for c in catalog.columns_in(db, relation.name)}):
        return
    values = []
    for column in relation.columns:
        source, kind = inheritance.sources.get(column.name, column.name), type_name(column)
        value = quote(source) if source and old.get(source) == kind else f"NULL::{kind}"
        values.append(f"{value} AS {quote(column.name)}")
    name = quote(relation.name)
    rows = f"SELECT {', '.join(values)} FROM {quote(db.namespace)}.{name}"
    db.execute(
        f"INSERT INTO {name} ({listed(relation.columns)}) "
        f"SELECT * FROM ({rows}) AS earlier WHERE {relation.kept}"
    )


def _clear_the_way(
    db: Database,
    known: Mapping[str, KnownTable],
    dropped: Sequence[str],
    installed: Sequence[Engine[Any]],
) -> dict[str, list[str]]:
    """Drop what goes, and set views free of what changes. Returns the grants to give again."""
    staying = {e.name: {r.name for r in e.relations()} for e in installed if e.name in known}
    staying |= {name: set() for name in dropped}
    old = [(name, relation) for name in staying for relation in reversed(known[name].relations)]
    old.sort(key=lambda pair: catalog.kind_of(db, pair[1]) != "VIEW")
    grants = {relation: catalog.detach(db, relation) for _, relation in old}
    for name, relation in old:
        if relation not in staying[name]:
            catalog.drop(db, relation)
    for name in dropped:
        db.run("drop_feed", name)
        db.run("undeclare_table", name)
    return grants


def _install(
    db: Database, engine: Engine[Any], grants: Mapping[str, list[str]], *, is_built: bool
) -> None:
    relations = engine.relations()
    for relation in relations:
        if is_built:
            relation.install(db)
            for grant in grants.get(relation.name, ()):
                db.execute(grant)
        elif isinstance(relation, StoredTable | MaterializedView):
            relation.set_indexes(db)
    table, names = engine.table, [relation.name for relation in relations]
    db.run(
        "declare_table",
        table.name,
        list(table.streams),
        Jsonb(engine.description),
        names,
        table.feed,
    )
