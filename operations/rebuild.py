"""Recomputes a table from its inputs, a scope at a time, while its readers and writers go on."""

from collections.abc import Callable
from functools import partial
from typing import Any

from inorder.operations.audit import Advance
from inorder.postgres.database import Database
from inorder.schemas import Stream
from inorder.schemas.pipeline import Pipeline
from inorder.sinks import registry, tables
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Engine, Scope, Transaction


def rebuild(
    db: Database, stream: Stream[Any], name: str, advance: Advance = lambda _: None
) -> None:
    """Recompute the table `name`, which the stream's events reach, and those kept from it."""
    pipeline, stale = stream.pipeline, {name}
    for table in stream.reached:
        if table.name == name or any(source.name in stale for source in table.inputs):
            stale.add(table.name)
            (engine,) = db.transact(partial(engines, db, pipeline, [table]))
            by_scope(db, pipeline, engine, partial(tables.repair, pipeline, engine), advance)


def by_scope(
    db: Database,
    pipeline: Pipeline,
    engine: Engine[Any],
    work: Callable[[Transaction, Scope], None],
    advance: Advance = lambda _: None,
) -> None:
    """Each scope gets a transaction of its own, so that sinks never wait long for its keys."""

    def next_one(previous: Scope | None) -> Scope | None:
        registry.maintain(db, pipeline[engine.table.streams[0]])
        tx = Transaction(db)
        if (scope := engine.next_scope(tx, previous)) is not None:
            work(tx, scope)
        return scope

    scope = None
    while (scope := db.transact(partial(next_one, scope))) is not None:
        advance(scope.height)
