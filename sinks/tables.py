"""Has an engine do its work, and passes what changes on to the tables that are kept from it."""

from datetime import datetime
from typing import Any

from inorder.postgres.database import Database
from inorder.schemas import Stream
from inorder.schemas.pipeline import Pipeline
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Change, Engine, Scope, Transaction, propagate


def engines_of(db: Database, stream: Stream[Any]) -> list[Engine[Any]]:
    """Of every table that the stream's events reach, in order."""
    return engines(db, stream.pipeline, stream.reached)


def repair(pipeline: Pipeline, engine: Engine[Any], tx: Transaction, scope: Scope) -> None:
    _pass_on(tx, pipeline, engine, engine.repair(tx, scope))


def tick(
    pipeline: Pipeline, engine: Engine[Any], tx: Transaction, through: datetime | None = None
) -> bool:
    """Returns whether work is left. Unless given, `through` is that of all the table's streams."""
    if through is None and engine.follows_clock:
        through = tx.db.value("complete_through", list(engine.table.streams))
    tx.is_unfinished = False
    _pass_on(tx, pipeline, engine, engine.tick(tx, through))
    return tx.is_unfinished


def _pass_on(
    tx: Transaction, pipeline: Pipeline, engine: Engine[Any], change: Change | None
) -> None:
    if not tx.is_backfill and engine.table.streams:  # a backfill fills those tables later
        propagate(tx, engines_of(tx.db, pipeline[engine.table.streams[0]]), {engine.name: change})
