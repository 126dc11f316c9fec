"""Carries out plans, in the caller's transaction.

The slow part comes first: new and changed tables are filled as temporary ones, which hide the real
ones from this transaction alone. Only then are locks taken that readers would wait for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from psycopg.types.json import Jsonb

from inorder.operations import histories
from inorder.operations.plan import KnownTable, Plan
from inorder.operations.renaming import relation_of
from inorder.postgres import catalog
from inorder.postgres.database import Database
from inorder.postgres.relations import MaterializedView, StoredTable
from inorder.postgres.statements import listed, quote, type_name
from inorder.schemas.errors import DeclarationError
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import Inheritance
from inorder.sinks import registry, tables
from inorder.sinks.engines.contract import Engine, Transaction, scopes

Names = Mapping[str, str]


def reshape(
    db: Database,
    pipeline: Pipeline,
    engines: Sequence[Engine[Any]],
    known: Mapping[str, KnownTable],
    plans: Sequence[Plan],
    *,
    dry_run: bool,
) -> None:
    """Writers are paused already, except in a dry run, whose rows need not be exact."""
    streams = [(pipeline[plan.stream], plan) for plan in plans if plan.stream in pipeline]
    built = {name: inheritance for plan in plans for name, inheritance in plan.built.items()}
    formers = {name: former for plan in plans for name, former in plan.renamed.items()}
    dropped = [name for plan in plans for name in plan.dropped]

    def renamed_fields(engine: Engine[Any]) -> Names:
        own = (plan for plan in plans if plan.stream in (engine.table.streams or pipeline))
        return {former: name for plan in own for former, name in plan.fields.renamed.items()}

    for engine in (engine for engine in engines if engine.name in built and engine.table.inputs):
        _check(db, engine)
    if dry_run:
        db.run("stage_anomalies")
    else:
        db.run("drop_anomalies", [*built, *formers.values(), *dropped])
    for stream, plan in streams:
        if plan.is_new:
            histories.create(db, stream)
        histories.stage(db, stream, plan.fields, dry_run=dry_run)
    read = {source.name for e in engines if e.name in built for source in e.table.inputs}
    for engine in (engine for engine in engines if engine.name in read - built.keys()):
        _index_input(db, engine, dry_run=dry_run)
    db.run("search_first", first="pg_temp", then=quote(db.namespace))
    for engine in (engine for engine in engines if engine.name in built):
        former = formers.get(engine.name, engine.name)
        _backfill(db, pipeline, engine, built[engine.name], former, renamed_fields(engine))
    db.run("search_first", first=quote(db.namespace), then="pg_temp")
    if dry_run:
        registry.redeclare(db, [plan.stream for plan in plans])

    # A table that names no input may read any of the others, so it is set free and put back.
    installed = [engine for engine in engines if engine.name in built or not engine.table.inputs]
    known = {**known, **{n: _rename(db, known[was], was, n) for n, was in formers.items()}}
    grants = _clear_the_way(db, known, dropped, installed)
    for stream, plan in streams:
        histories.alter(db, stream, plan.fields)
        for table in stream.reached if plan.fields.erased else ():
            gone = [name for name in plan.fields.erased if name not in (table.columns or ())]
            db.run("erase_in_changes", table.name, gone)
    for engine in installed:
        _rename_columns(db, engine, renamed_fields(engine))
    changed = {stream.name for stream, _ in streams}
    for engine in engines:
        if engine.name in built and not engine.table.inputs:
            _check(db, engine)
        if engine in installed or changed & {*engine.table.streams}:
            _install(db, engine, grants, is_built=engine in installed)


def _check(db: Database, engine: Engine[Any]) -> None:
    try:
        engine.check(db)
    except DeclarationError as error:
        raise DeclarationError(f"table {engine.name!r}: {error}") from None


def _index_input(db: Database, engine: Engine[Any], *, dry_run: bool) -> None:
    """For the keys by which new tables read it. An index holds up sinks, so a dry run copies it."""
    (relation,) = (r for r in engine.relations() if r.name == engine.name)
    assert isinstance(relation, StoredTable)
    if not dry_run:
        catalog.set_indexes(db, relation.name, relation.further_indexes, drop=False)
    elif catalog.missing_indexes(db, relation.name, relation.further_indexes):
        catalog.stage_copy(db, relation.name, f"TABLE {quote(relation.name)}", relation.indexes)


def _backfill(
    db: Database,
    pipeline: Pipeline,
    engine: Engine[Any],
    inheritance: Inheritance,
    former: str,
    fields: Names,
) -> None:
    stored = [relation for relation in engine.relations() if isinstance(relation, StoredTable)]
    for relation in stored:
        relation.stage(db)
        if relation.kept and inheritance.applies:
            earlier = relation_of(relation.name, engine.name, former)
            _inherit(db, relation, earlier, inheritance, fields)
    tx = Transaction(db, is_backfill=True)
    for scope in scopes(tx, engine):
        tables.repair(pipeline, engine, tx, scope)
    while engine.follows_clock and tables.tick(pipeline, engine, tx):
        pass
    db.run("use_any_plan")
    for relation in stored:
        db.execute(f"ANALYZE {quote(relation.name)}")


def _inherit(
    db: Database, relation: StoredTable, earlier: str, inheritance: Inheritance, fields: Names
) -> None:
    if not (old := {c.name: c for c in catalog.columns_in(db, earlier)}):
        return
    old = {fields[name]: column for name, column in old.items() if name in fields} | old
    values = []
    for column in relation.columns:
        source, kind = (
            old.get(inheritance.sources.get(column.name, column.name) or ""),
            type_name(column),
        )
        fits = source and (type_name(source) == kind or catalog.widens(type_name(source), kind))
        value = quote(source.name) if source and fits else "NULL"
        values.append(f"{value}::{kind} AS {quote(column.name)}")
    rows = f"SELECT {', '.join(values)} FROM {quote(db.namespace)}.{quote(earlier)}"
    db.execute(
        f"INSERT INTO {quote(relation.name)} ({listed(relation.columns)}) "
        f"SELECT * FROM ({rows}) AS earlier WHERE {relation.kept}"
    )


def _rename(db: Database, table: KnownTable, former: str, name: str) -> KnownTable:
    db.run("rename_table", former, name)
    relations = [catalog.rename(db, r, relation_of(r, former, name)) for r in table.relations]
    return table._replace(relations=relations)


def _rename_columns(db: Database, engine: Engine[Any], fields: Names) -> None:
    """Those that go by a field's name follow it, in the table's changes too."""
    for relation in engine.relations() if fields else ():
        has = {column.name for column in catalog.columns_in(db, relation.name)}
        columns = relation.columns if isinstance(relation, StoredTable) else engine.columns.values()
        wanted = {column.name for column in columns}
        for former, name in fields.items():
            if former in has - wanted and name in wanted - has:
                catalog.rename_column(db, relation.name, former, name)
                if relation.name == engine.name:
                    db.run("rename_in_changes", engine.name, former, name)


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
