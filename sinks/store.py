"""Applies events to all of a stream's tables. Doing so twice changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from inorder.postgres.database import Database
from inorder.processors.aggregate import aggregate, merge
from inorder.schemas import Stream
from inorder.schemas.frames import LATE
from inorder.sinks import history, rejects, totals
from inorder.sinks.keyed import KeyedWriter
from inorder.sinks.registry import Gate


@dataclass(frozen=True)
class Partials:
    """What processors have aggregated of a frame of events."""

    covered: pl.Series
    """Whether each event is in them."""
    deltas: Mapping[str, Sequence[pl.DataFrame]]
    """By the name of each table in `Stream.aggregated`."""


@dataclass
class Outcome:
    applied: int = 0
    late: int = 0
    repeated: int = 0
    repaired: int = 0
    dead: int = 0
    refusals: dict[str, pl.DataFrame] = field(default_factory=dict)
    """By kind of dead letter, the valid events that the history refused."""

    def __iadd__(self, other: "Outcome") -> Self:
        for name, count in other.counts().items():
            setattr(self, name, getattr(self, name) + count)
        return self

    def counts(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}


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
    admitted = history.admit(db, stream, gate, events, optimistic=optimistic)
    new = admitted.new
    outcome = Outcome(applied=new.height, late=int(new[LATE].sum()), refusals=admitted.refused)
    outcome.repeated = events.height - new.height - sum(map(len, admitted.refused.values()))
    for kind, refused in admitted.refused.items():
        outcome.dead += rejects.keep_events(db, stream, topic_id, kind, refused)
    if new.is_empty():
        return outcome
    for table in stream.totals_over(None):
        if partials is None or new.height < events.height:
            totals.add_deltas(db, table, aggregate(table, new))
        else:
            parts, rest = list(partials.deltas[table.name]), new.filter(~partials.covered)
            parts += [aggregate(table, rest)] if rest.height else []
            totals.add_deltas(db, table, merge(table, pl.concat(parts)) if parts[1:] else parts[0])
    writers = [KeyedWriter(db, stream, table) for table in stream.keyed.values()]
    outcome.repaired = sum(writer.apply(new, optimistic=optimistic) for writer in writers)
    for writer in writers:
        writer.finish()
    return outcome
