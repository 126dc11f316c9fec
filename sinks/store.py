"""Applies events to all of a stream's tables. Doing so twice changes nothing."""

from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from inorder.postgres.database import Database
from inorder.schemas import Stream
from inorder.schemas.frames import LATE
from inorder.sinks import history, rejects, samples
from inorder.sinks.engines.contract import FrameChange, Partials, Transaction, propagate
from inorder.sinks.registry import Gate
from inorder.sinks.tables import engines_of

__all__ = ["Outcome", "Partials", "store"]


@dataclass
class Outcome:
    applied: int = 0
    late: int = 0
    repeated: int = 0
    repaired: int = 0
    dead: int = 0
    reread: int = 0
    """Records that were applied already, by `wait=applied` or before a crash."""
    refusals: dict[str, pl.DataFrame] = field(default_factory=dict)
    """By kind of dead letter, the valid events that the history refused."""

    def __iadd__(self, other: "Outcome") -> Self:
        for name in (*other.counts(), "reread"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    def counts(self) -> dict[str, int]:
        return {n: getattr(self, n) for n in ("applied", "late", "repeated", "repaired", "dead")}


def store(
    db: Database,
    stream: Stream[Any],
    gate: Gate,
    topic_id: str,
    events: pl.DataFrame,
    *,
    partials: Partials | None = None,
    optimistic: bool = False,
) -> Outcome:
    """Runs in the caller's transaction, which has entered the stream and should commit next.

    History decides which events are new, and everything else is derived from those.
    """
    tx = Transaction(db, optimistic)
    admitted = history.admit(db, stream, gate, events, topic_id=topic_id, optimistic=optimistic)
    new = admitted.new
    outcome = Outcome(applied=new.height, late=int(new[LATE].sum()), refusals=admitted.refused)
    outcome.reread = admitted.reread
    others = new.height + admitted.reread + sum(map(len, admitted.refused.values()))
    outcome.repeated = events.height - others
    for kind, refused in admitted.refused.items():
        outcome.dead += rejects.keep_events(db, stream, topic_id, kind, refused)
    if new.height:
        change = FrameChange(new, new.clear(), partials if new.height == events.height else None)
        propagate(tx, engines_of(db, stream), {stream.history: change})
        outcome.repaired = tx.repaired
        samples.keep(db, stream, new, tx.repairs)
    return outcome
