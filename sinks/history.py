"""The one gate: an event counts if, and only if, it gets into the history."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import listed, literal, quote, statement
from inorder.postgres.transfer import as_rows, copy_in, read, stored_among
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import ARRIVAL, LATE, STAMPED, among, history_columns
from inorder.sinks.registry import Gate

_LINE = Column("_line", Kind.INTEGER)


@dataclass(frozen=True)
class Admitted:
    new: pl.DataFrame
    refused: dict[str, pl.DataFrame]
    """By kind of dead letter, the events that are neither new nor repeats, with a `_reason`."""
    reread: int
    """How many are the very records that were stored."""


def admit(
    db: Database,
    stream: Stream[Any],
    gate: Gate,
    events: pl.DataFrame,
    *,
    topic_id: str,
    optimistic: bool,
) -> Admitted:
    """Store the events that are new, in the order given.

    If `optimistic`, only the IDs of late events are looked for first: a repeat that a processor has
    let through is late. Either way, the unique index fails the transaction should one of the events
    be there after all.
    """
    events = without_forgotten(db, stream, gate, topic_id, events)
    refused = {}
    if gate.horizon and (too_old := events["event_time"] < gate.horizon).any():
        reason = f"event_time: history is pruned up to {gate.horizon.isoformat()}"
        refused["pruned"] = events.filter(too_old).with_columns(_reason=pl.lit(reason))
        events = events.filter(~too_old)
    is_new = events["event_id"].is_first_distinct()
    if (suspects := events.filter(events[LATE]) if optimistic else events).height:
        is_new &= ~among(events, stored_ids(db, stream, suspects))
    new = events if is_new.all() else events.filter(is_new)
    copy_in(db, stream.history, new, history_columns(stream))
    if new.height == events.height:
        return Admitted(new, refused, 0)
    others = _not_repeats(db, stream, events.filter(~is_new))
    refused["conflict"] = others.drop_nulls("_reason")
    return Admitted(new, refused, others["_reason"].null_count())


def stored_ids(db: Database, stream: Stream[Any], events: pl.DataFrame) -> pl.Series:
    """Those of the events' IDs that the history holds."""
    return stored_among(db, stream.history, stream.columns["event_id"], events)


def without_forgotten(
    db: Database, stream: Stream[Any], gate: Gate, topic_id: str, events: pl.DataFrame
) -> pl.DataFrame:
    for field in stream.columns.keys() & set(gate.forgotten_by):
        column, value = stream.columns[field], f"given.{quote(field)}"
        if column.kind is Kind.DECIMAL:  # it was an integer when its value was forgotten
            value = f"trim_scale({value})"
        columns = _LINE, column, *(c for c in ARRIVAL if c.name != LATE)
        given, arrays = as_rows(events.with_row_index(_LINE.name), columns, first=4)
        found = db.run(
            "forgotten_lines", stream.name, field, topic_id, *arrays, given=given, value=value
        )
        if lines := [line for (line,) in found]:
            events = events.filter(~pl.int_range(pl.len()).is_in(lines))
    return events


def _not_repeats(db: Database, stream: Stream[Any], events: pl.DataFrame) -> pl.DataFrame:
    """Of events whose IDs are stored: conflicts, with a `_reason`, and the very same records."""
    columns = list(stream.columns.values())
    fields = [column for column in columns if column.name != "event_time"]
    given, arrays = as_rows(
        events.with_row_index(_LINE.name),
        [_LINE, Column(STAMPED, Kind.BOOLEAN), *history_columns(stream)],
    )
    differences = (
        f"CASE WHEN {listed([c], 'stored')} IS DISTINCT FROM {listed([c], 'given')} "
        f"THEN {literal(c.name)} END"
        for c in columns
    )
    query = statement(
        "conflicting",
        given=given,
        history=quote(stream.history),
        differences=f"ARRAY[{', '.join(differences)}]",
        stored_fields=listed(fields, "stored"),
        given_fields=listed(fields, "given"),
    )
    found = read(db, [_LINE, Column("_fields", Kind.TEXT)], query, *arrays)
    reasons = "event_id: a stored event has this ID but another " + found["_fields"]
    return events[found[_LINE.name]].with_columns(_reason=reasons)
