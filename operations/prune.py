"""Bounds the history. What the pruned events added up to is kept as a baseline."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from inorder.operations.expected import stage_keyed
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, literal, quote
from inorder.schemas import Stream
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.totals import TotalsTable
from inorder.sinks import registry, relations, totals, totals_sql


@dataclass(frozen=True)
class Pruned:
    events: int
    dead_letters: int


def prune(db: Database, stream: Stream[Any], horizon: datetime) -> Pruned:
    """Remove the events before `horizon`, the windows that end by it, and older dead letters.

    From then on an event before it is a dead letter, since it can no longer be told from a repeat.
    """

    def close_the_gate() -> None:
        registry.pause_writers(db, stream.name)
        registry.check(db, stream)
        db.run("raise_horizon", stream.name, horizon)

    def move_to_baselines() -> Pruned:
        cut = registry.maintain(db, stream).horizon
        assert cut
        for keyed in stream.keyed.values():
            _pin(db, stream, keyed, cut)
        summed = [table for table in stream.totals.values() if not table.over]
        old = f"(SELECT * FROM {quote(stream.history)} WHERE event_time < {literal(cut)}) AS old"
        for table in summed:
            db.execute(
                totals_sql.added_to(
                    table, relations.baseline(table.name), totals_sql.of_rows(table, old)
                )
            )
        events = db.run("prune_history", cut, history=quote(stream.history)).rowcount
        for table in (table for table in summed if table.window):
            _drop_windows(db, table, cut)
        db.run("prune_anomalies", stream.name, cut)
        return Pruned(events, db.run("prune_dead_letters", stream.name, cut).rowcount)

    # The gate closes first and apart, so that sinks are held up for a moment only.
    db.transact(close_the_gate)
    return db.transact(move_to_baselines)


def _pin(db: Database, stream: Stream[Any], table: KeyedTable, cut: datetime) -> None:
    staged = stage_keyed(db, stream, table, only=f"event_time < {literal(cut)}")
    db.run(
        "pin_rows",
        checkpoints=quote(relations.checkpoints(table.name)),
        rows=staged.rows,
        key=quote(table.key.name),
        columns=listed(table.columns.values()),
        horizon=literal(cut),
    )
    db.run("prune_changes", table.name, cut)


def _drop_windows(db: Database, table: TotalsTable, cut: datetime) -> None:
    db.lock(totals.summary_lock(table))
    db.run("prune_windows", cut, relation=quote(relations.baseline(table.name)))
    if table.takes_deltas:
        totals.roll_up(db, table)
    if table.strategy in ("deltas", "trigger"):
        db.run("prune_windows", cut, relation=quote(relations.summary(table.name)))
