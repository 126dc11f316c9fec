"""Brings topics and tables in line with the declarations: all of them, or none."""

import itertools
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from psycopg import IntegrityError
from psycopg.types.json import Jsonb

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations import recovery
from inorder.operations import topics as kafka
from inorder.operations.forget import extent_of
from inorder.operations.plan import KnownStream, KnownTable, Plan, make_plans
from inorder.operations.reshaping import reshape
from inorder.postgres import catalog
from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, message_of
from inorder.postgres.relations import StoredTable
from inorder.postgres.statements import quote
from inorder.schemas import InorderError, Settings, Stream
from inorder.schemas.catalog import load_streams
from inorder.schemas.names import history_name
from inorder.schemas.pipeline import Pipeline
from inorder.sinks import registry
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Engine

PARTITIONS = 8
OLDEST_POSTGRESQL = 15
WARN_EVERY = 5
"""Tries, each of which has waited 2 s for a lock."""

log = logging.getLogger("inorder.migrate")


class _UndoError(Exception):
    pass


def migrate(
    settings: Settings,
    *,
    partitions: int = PARTITIONS,
    dry_run: bool = False,
    accept_loss: bool = False,
    show: Callable[[Plan], None] = lambda _: None,
) -> list[Plan]:
    """Show each stream's plan, then carry them all out. Safe to repeat, and under load."""
    pipeline, shown = load_streams(settings.streams), list[Plan]()
    with Database(settings) as db:
        db.transact(lambda: _check_server(db))
        topics = Topics(Cluster(settings))
        refusals = {name: kafka.refusals(topics, stream) for name, stream in pipeline.items()}

        def review(plans: list[Plan]) -> None:
            for plan in plans:
                plan.refusals += refusals.get(plan.stream, [])
            if not shown:  # the transaction may be tried again
                shown.extend(plans)
                for plan in plans:
                    show(plan)

        def prepare(stream: Stream[Any], is_new: bool) -> None:
            if not dry_run:
                kafka.ensure(topics, stream, partitions)
                if is_new:
                    recovery.begin(db, topics, stream)
                elif db.value("barred_by_clock", stream.name):  # by an earlier version's `forget`
                    db.run(
                        "end_bars_by_clock", stream.name, Jsonb(extent_of(db, stream, topics).ends)
                    )

        migrate_database(db, pipeline, prepare, accept_loss, dry_run=dry_run, review=review)
    return shown


def migrate_database(
    db: Database,
    pipeline: Pipeline,
    prepare: Callable[[Stream[Any], bool], None],
    accept_loss: bool = False,
    *,
    dry_run: bool = False,
    review: Callable[[list[Plan]], None] = lambda _: None,
) -> None:
    """One transaction. A dry run does all the same, so it meets every refusal, and rolls back.

    Once the plans are accepted, `prepare` is called for each stream, and told whether it is new.
    """

    tries = itertools.count()

    def work() -> None:
        if next(tries) % WARN_EVERY == 1:
            others = ", ".join(name for (name,) in db.run("sessions_in_the_way", db.namespace))
            log.warning("migrate waits for %s to end its transaction.", others or "another session")
        _run_migrations(db, pipeline)
        streams, tables = _known(db)
        every = engines(db, pipeline, pipeline.in_order)
        damaged = [engine.name for engine in every if _is_damaged(db, engine)]
        plans = make_plans(pipeline, every, streams, tables, damaged, accept_loss)
        _refuse_taken_names(db, pipeline, plans, tables)
        review(plans)
        _check(plans, accept_loss)
        for name, stream in pipeline.items():
            prepare(stream, name not in streams)
        if plans := [plan for plan in plans if plan.steps]:
            if not dry_run:
                registry.redeclare(db, [plan.stream for plan in plans])
                if _known(db) != (streams, tables):
                    raise ClashError("A prune or a feed's first change has overtaken the plan.")
            try:
                reshape(db, pipeline, every, tables, plans, dry_run=dry_run)
            except IntegrityError as error:  # no other writer is in the way, so it would recur
                raise InorderError(
                    f"The new rows break a key or constraint ({message_of(error)}); "
                    "change or drop that first."
                ) from None
        if dry_run:
            raise _UndoError

    with suppress(_UndoError):
        db.transact(work)


def _known(db: Database) -> tuple[dict[str, KnownStream], dict[str, KnownTable]]:
    streams = {
        name: KnownStream._make([*rest, catalog.types_in(db, history_name(name))])
        for name, *rest in db.run("declared_streams")
    }
    return streams, {name: KnownTable(*rest) for name, *rest in db.run("declared_tables")}


def _is_damaged(db: Database, engine: Engine[Any]) -> bool:
    return any(isinstance(r, StoredTable) and not r.is_whole(db) for r in engine.relations())


def _refuse_taken_names(
    db: Database, pipeline: Pipeline, plans: list[Plan], tables: Mapping[str, KnownTable]
) -> None:
    ours = {relation for table in tables.values() for relation in table.relations}
    for plan in plans:
        wanted = [name for table in plan.built for name in pipeline.tables[table].relations]
        wanted += [pipeline[plan.stream].history] if plan.is_new else []
        for taken in (name for name in wanted if name not in ours and catalog.kind_of(db, name)):
            plan.refusals.append(f"the schema already has a relation {taken}; use another name")


def _check(plans: list[Plan], accept_loss: bool) -> None:
    for plan in (plan for plan in plans if plan.refusals):
        raise InorderError(f"{plan.stream} cannot be migrated: {'; also, '.join(plan.refusals)}.")
    # The flag accepts all at once, so all is named.
    if not accept_loss and (losing := [plan for plan in plans if plan.losses]):
        losses = "; ".join(loss for plan in losing for loss in plan.losses)
        kept = ", ".join(f"{plan.stream}.{name}" for plan in plans for name in plan.fields.retired)
        raise InorderError(
            f"{losing[0].stream} is not migrated: {losses}. If that is what you want, pass "
            f"--accept-loss{kept and ', which also erases '}{kept}."
        )


def _check_server(db: Database) -> None:
    version, encoding = db.run("server_facts").fetchone() or (0, "")
    if version < OLDEST_POSTGRESQL * 10_000 or encoding != "UTF8":
        raise InorderError(
            f"This is PostgreSQL {version // 10_000} with the encoding {encoding}; "
            f"use version {OLDEST_POSTGRESQL} or later and a UTF8 database."
        )


def _run_migrations(db: Database, pipeline: Pipeline) -> None:
    db.lock("migrate")
    if not db.value("schema_exists", db.namespace):  # IF NOT EXISTS needs a right that we may lack
        db.execute(f"CREATE SCHEMA {quote(db.namespace)}")
    db.run("create_migrations")
    registry.check_version(last := db.value("last_migration") or 0)
    for number, migration in registry.migrations().items():
        if number > last:
            registry.redeclare(db, pipeline)
            db.execute(migration)
            db.run("record_migration", number)
