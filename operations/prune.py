"""Bounds the history. Each engine keeps what the pruned events had led to."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from inorder.operations.rebuild import by_scope
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.schemas.pipeline import Pipeline, linked
from inorder.sinks import registry, tables
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Engine, Transaction, propagate


@dataclass(frozen=True)
class Pruned:
    streams: tuple[str, ...]
    """A table that folds several streams has them pruned together."""
    events: int
    dead_letters: int
    kept_for: str = ""
    """What still needs the whole history, if that was left as it is."""


def prune(
    db: Database, stream: Stream[Any], horizon: datetime, *, accept_loss: bool = False
) -> Pruned:
    """Remove the events before `horizon`, the windows that end by it, and older dead letters.

    From then on an event before it is a dead letter, since it can no longer be told from a repeat.
    If interrupted, it can simply be run again.
    """
    streams, readers = db.transact(partial(_readers, db, stream))
    if kept_for := db.transact(partial(_kept_for, db, streams, readers, accept_loss)):
        return Pruned((stream.name,), 0, 0, kept_for)
    return _prune(db, streams, readers, horizon)


def is_half_pruned(db: Database, stream: Stream[Any], gate: registry.Gate) -> bool:
    """Whether a prune has begun, and has yet to delete its events."""
    history = quote(stream.history)
    if not (gate.horizon and db.value("has_events_before", gate.horizon, history=history)):
        return False
    return all(engine.survives_prune for engine in _readers(db, stream)[1])


def finish_prune(db: Database, stream: Stream[Any]) -> None:
    _prune(db, *db.transact(partial(_readers, db, stream)), datetime.min.replace(tzinfo=UTC))


def _prune(
    db: Database, streams: list[Stream[Any]], readers: list[Engine[Any]], wanted: datetime
) -> Pruned:
    stream, pipeline = streams[0], streams[0].pipeline

    def close_the_gates() -> datetime:
        """An earlier prune may have reached further, and left its work unfinished."""
        for each in streams:
            registry.pause_writers(db, each.name)
        horizon = max(wanted, *(registry.check(db, each).horizon or wanted for each in streams))
        for each in streams:
            db.run("raise_horizon", each.name, horizon)
        db.run("mark_pruned", [engine.name for engine in readers])
        return horizon

    def time_out(engine: Engine[Any]) -> bool:
        registry.maintain(db, stream)
        return tables.tick(pipeline, engine, Transaction(db), horizon)

    def delete() -> Pruned:
        registry.maintain(db, stream)
        tx, events, letters = Transaction(db), 0, 0
        with tx.ordinary_planner():
            for engine in readers:
                engine.prune(tx, horizon)
            for each in streams:
                events += db.run("prune_history", horizon, history=quote(each.history)).rowcount
                letters += db.value("prune_dead_letters", each.name, horizon)
            db.run("prune_anomalies", [engine.name for engine in readers], horizon)
            propagate(tx, [], {})
        return Pruned(tuple(each.name for each in streams), events, letters)

    horizon = db.transact(close_the_gates)  # apart, so that sinks are held up for a moment only
    for engine in readers:
        while engine.follows_clock and db.transact(partial(time_out, engine)):
            pass
        by_scope(db, pipeline, engine, partial(engine.seal, horizon=horizon))
    return db.transact(delete)


def _readers(db: Database, stream: Stream[Any]) -> tuple[list[Stream[Any]], list[Engine[Any]]]:
    """The streams that are pruned with this one, and the engines that read their histories."""
    registry.observe(db, stream)
    pipeline: Pipeline = stream.pipeline
    read = {
        engine: {source.stream.name for source in engine.table.inputs if source.stream}
        for engine in engines(db, pipeline, pipeline.in_order)
    }
    together = linked(pipeline, (names for engine, names in read.items() if engine.survives_prune))
    streams = together[stream.name]
    return [pipeline[name] for name in streams], [
        e for e, names in read.items() if names & {*streams}
    ]


def _kept_for(
    db: Database, streams: list[Stream[Any]], readers: list[Engine[Any]], accept_loss: bool
) -> str:
    if names := [engine.name for engine in readers if not engine.survives_prune]:
        return f"{', '.join(names)} would be wrong without its old events"
    ours = [relation.name for engine in readers for relation in engine.relations()]
    views = [view for each in streams for (view,) in db.run("views_of_history", each.history, ours)]
    if views and not accept_loss:
        return f"the view {', '.join(views)} reads its old events; --accept-loss prunes them anyway"
    return ""
