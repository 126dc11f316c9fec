"""Brings topics and tables in line with the declared streams. Safe to repeat, and under load."""

from collections.abc import Callable, Mapping
from typing import Any

from psycopg import errors
from psycopg.types.json import Jsonb

from inorder.broker.clients import Cluster
from inorder.broker.topics import MissingTopicError, Topics
from inorder.operations import layout, recovery
from inorder.operations.expected import stage_keyed, stage_query
from inorder.operations.plan import Plan, make_plan
from inorder.postgres.database import Database
from inorder.postgres.statements import defined, listed, quote
from inorder.schemas import InorderError, Settings, Stream
from inorder.schemas.catalog import Streams, load_streams
from inorder.sinks import registry, relations, totals, totals_sql

PARTITIONS = 8
OLDEST_POSTGRESQL = 15
_SOURCE_CONFIG = {"message.timestamp.type": "LogAppendTime"}
_ORDERED_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(7 * 24 * 3600 * 1000)}


def migrate(
    settings: Settings,
    *,
    partitions: int = PARTITIONS,
    dry_run: bool = False,
    accept_loss: bool = False,
    show: Callable[[Plan], None] = lambda _: None,
) -> list[Plan]:
    """Show each stream's plan, then carry them out. If one is refused, none is."""
    streams = load_streams(settings.streams)
    with Database(settings) as db:
        plans = db.transact(lambda: _plan(db, streams))
        for plan in plans:
            show(plan)
        for plan in plans:
            _check(plan, accept_loss)
        if not dry_run:
            topics = Topics(Cluster(settings))
            for stream in streams.values():
                _ensure_topics(topics, stream, partitions)
            migrate_database(db, streams, lambda new: recovery.begin(db, topics, new), accept_loss)
    return plans


def migrate_database(
    db: Database, streams: Streams, begin: Callable[[Stream[Any]], None], accept_loss: bool = False
) -> None:
    """`begin` is called for each new stream, in the transaction that creates its tables."""
    db.transact(lambda: _run_migrations(db))
    for stream in streams.values():
        try:
            _migrate_stream(db, stream, begin, accept_loss)
        except errors.DependentObjectsStillExist as error:
            users = "; ".join((error.diag.message_detail or "").splitlines())
            raise InorderError(
                f"{stream.name} cannot change, as {users}; drop or change that first."
            ) from None


def _migrate_stream(
    db: Database, stream: Stream[Any], begin: Callable[[Stream[Any]], None], accept_loss: bool
) -> None:
    def current_plan() -> Plan:
        db.lock("migrate")
        (plan,) = _plan(db, {stream.name: stream})
        _check(plan, accept_loss)
        return plan

    def add_fields() -> None:
        # Apart from the rest, because this locks readers out of the history until the commit.
        for name in current_plan().added_fields:
            registry.redeclare(db, stream.name)
            column = defined([stream.columns[name]])
            db.execute(f"ALTER TABLE {quote(stream.history)} ADD COLUMN IF NOT EXISTS {column}")

    def apply() -> None:
        plan = current_plan()
        if not plan.steps:
            return
        registry.redeclare(db, stream.name)
        if plan.is_new:
            layout.create_history(db, stream)
            begin(stream)
        layout.index_history(db, stream)
        _change_tables(db, stream, plan)
        db.run("declare_stream", stream.name, stream.fingerprint, Jsonb(stream.description))

    db.transact(add_fields)
    db.transact(apply)


def _change_tables(db: Database, stream: Stream[Any], plan: Plan) -> None:
    """The slow part, reading the history, comes before any lock that readers would wait for."""
    keyed = [table for name, table in stream.keyed.items() if name in plan.built]
    summed = [table for name, table in stream.totals.items() if name in plan.built]
    folded = {table: stage_keyed(db, stream, table, pruned=False) for table in keyed}
    counted = {
        table: stage_query(
            db, table.name, totals_sql.merged(table, totals_sql.of_rows(table, source))
        )
        for table in summed
        if table.strategy in ("deltas", "trigger")
        for source in [
            folded[table.over].rows if table.over in folded else totals.source_of(stream, table)
        ]
    }
    for name in reversed(plan.dropped):
        layout.drop_table(db, name)
    for table in summed:
        layout.detach_totals(db, table.name)
    for state, staged in folded.items():
        layout.shape_keyed(db, state)
        columns = listed(state.columns.values())
        db.execute(
            f"INSERT INTO {quote(state.name)} ({columns}) SELECT {columns} FROM {staged.rows}"
        )
        db.execute(f"INSERT INTO anomalies SELECT * FROM {staged.anomalies}")
    for table in summed:
        layout.shape_totals(db, stream, table)
        if table in counted:
            totals.recompute(db, stream, table, f"SELECT * FROM {counted[table]}")
    for name in stream.keyed:  # they are kept current only while a table is folded
        db.run("drop_loose_checkpoints", checkpoints=quote(relations.checkpoints(name)))
    for name in plan.dropped_fields:
        db.execute(f"ALTER TABLE {quote(stream.history)} DROP COLUMN {quote(name)}")


def _plan(db: Database, streams: Streams) -> list[Plan]:
    known: Mapping[str, Any] = {}
    if db.value("relation_kind", "_streams"):
        registry.check_version(db.value("last_migration"))
        known = {name: (old, pruned) for name, old, pruned in db.run("declared_streams")}
    plans = []
    for name, stream in streams.items():
        old, pruned = known.get(name, (None, False))
        plan = make_plan(name, old, stream.description, pruned=pruned)
        ours = (
            {*old["keyed"], *old["totals"], *map(relations.summary, old["totals"]), stream.history}
            if old
            else set()
        )
        for taken in (
            r for r in stream.relations if r not in ours and db.value("relation_kind", r)
        ):
            plan.refusals.append(f"the schema already has a relation {taken}; use another name")
        plans.append(plan)
    return plans


def _check(plan: Plan, accept_loss: bool) -> None:
    if plan.refusals:
        raise InorderError(f"{plan.stream} cannot be migrated: {'; also, '.join(plan.refusals)}.")
    if plan.losses and not accept_loss:
        raise InorderError(
            f"{plan.stream} is not migrated: {'; '.join(plan.losses)}. "
            "If that is what you want, pass --accept-loss."
        )


def _run_migrations(db: Database) -> None:
    db.lock("migrate")
    version, encoding = db.run("server_facts").fetchone() or (0, "")
    if version < OLDEST_POSTGRESQL * 10_000 or encoding != "UTF8":
        raise InorderError(
            f"This is PostgreSQL {version // 10_000} with the encoding {encoding}; "
            f"use version {OLDEST_POSTGRESQL} or later and a UTF8 database."
        )
    if not db.value("schema_exists", db.namespace):  # IF NOT EXISTS needs a right that we may lack
        db.execute(f"CREATE SCHEMA {quote(db.namespace)}")
    db.run("create_migrations")
    last = db.value("last_migration") or 0
    for number, migration in registry.migrations().items():
        if number > last:
            db.execute(migration)
            db.run("record_migration", number)


def _ensure_topics(topics: Topics, stream: Stream[Any], partitions: int) -> None:
    namespace = topics.cluster.settings.namespace
    try:
        name = stream.source_topic(namespace)
        source = (
            topics.find(name) if stream.topic else topics.ensure(name, partitions, _SOURCE_CONFIG)
        )
    except MissingTopicError:
        raise InorderError(
            f"{stream.name} reads the topic {stream.topic}, which does not exist; create it, or "
            "leave out topic= to have one made."
        ) from None
    topics.ensure(stream.ordered_topic(namespace), source.partitions, _ORDERED_CONFIG)
