"""Finds the rows of a file that an earlier file may have brought already.

Rows without IDs get theirs from the whole file, so those of a longer or corrected export differ.
Only content shows the overlap, and only the user knows whether equal rows are the same events.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from inorder.broker.clients import Cluster
from inorder.broker.readers import read_ranges
from inorder.broker.topics import Topics
from inorder.postgres.database import Database
from inorder.postgres.statements import quote, statement
from inorder.postgres.transfer import read_chunks
from inorder.processors.formats import decoder_for
from inorder.processors.records import Records
from inorder.producers.files.staging import Staged
from inorder.schemas import InorderError, Settings, Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.nested import dump, from_jsonb
from inorder.sinks import progress

_MADE_ID = r"[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-a[0-9a-f]{3}-[0-9a-f]{2}00[0-9a-f]{8}"
_ALWAYS = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Overlap:
    equal: pl.Series
    """The places, among the staged rows, of those that equal an earlier file's event."""
    changed: list[str]
    """The IDs of earlier events that have the key and the time of a row, but other values."""

    def __bool__(self) -> bool:
        return bool(len(self.equal) or self.changed)


def find_overlap(settings: Settings, stream: Stream[Any], staged: Staged) -> Overlap:
    """Compares with the history, and with the records in Kafka that are not yet applied."""
    period = staged.period or _ALWAYS
    found = [_digests(stream, events) for events in _from_files(settings, stream, period)]
    earlier = pl.concat(found).unique("event_id") if found else pl.DataFrame()
    if earlier.is_empty():
        return Overlap(pl.Series(dtype=pl.UInt32), [])
    rows = pl.concat(_digests(stream, events, "stamped") for events in staged.events())
    rows = rows.with_row_index("place").filter(pl.col("event_id").str.starts_with(staged.id_start))
    rows = rows.join(earlier, "event_id", "anti", maintain_order="left")  # duplicates count once
    earlier = earlier.filter(~pl.col("event_id").str.starts_with(staged.id_start))

    timed = _pairs(rows.filter(~pl.col("stamped")), earlier, ["content", "event_time"])
    earlier = earlier.join(timed, "event_id", "anti")
    untimed = _pairs(rows.filter("stamped"), earlier, ["content"])
    others = rows.filter(~pl.col("stamped")).join(timed, "place", "anti")
    changed = _pairs(others, earlier, ["key", "event_time"])
    return Overlap(pl.concat([timed["place"], untimed["place"]]), sorted(changed["event_id"]))


def _pairs(rows: pl.DataFrame, earlier: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """Each row's `place` beside an earlier `event_id`. Of three equal rows, two match two."""
    nth = pl.int_range(pl.len()).over(on)
    return rows.select("place", *on, nth=nth).join(
        earlier.select("event_id", *on, nth=nth), [*on, "nth"]
    )


def _from_files(
    settings: Settings, stream: Stream[Any], period: tuple[datetime, datetime]
) -> Iterator[pl.DataFrame]:
    topics = Topics(Cluster(settings))
    source = topics.find(stream.source_topic(settings.namespace))
    positions = {}
    if settings.database:
        with Database(settings) as db, db.transaction():
            # The positions first: an event that is applied meanwhile is then seen twice.
            positions = progress.positions(db, stream.name)
            query = statement("events_from_files", history=quote(stream.history))
            yield from read_chunks(db, list(stream.columns.values()), query, *period)
    elif any(topics.firsts(source).values()):
        raise InorderError("Kafka no longer has the oldest events, and INORDER_DATABASE is unset.")
    ranges = progress.unapplied(positions, topics, source)
    group, decoder = stream.processor_group(settings.namespace), decoder_for(stream, settings)
    has_made_id = re.compile(_MADE_ID.encode()).search
    for messages in read_ranges(topics.cluster, group, source.name, ranges):
        if some := [message for message in messages if has_made_id(message.value() or b"")]:
            events = decoder.decode(Records.from_messages(source.id, [some])).events
            yield events.filter(
                pl.col("event_id").str.contains(_MADE_ID), pl.col("event_time").is_between(*period)
            )


def _digests(stream: Stream[Any], events: pl.DataFrame, *kept: str) -> pl.DataFrame:
    fields = [c for c in stream.columns.values() if c.name not in ("event_id", "event_time")]
    content, key = _digest(map(_comparable, fields)), _digest(map(pl.col, stream.key_fields))
    return events.select("event_id", "event_time", *kept, content=content, key=key)


def _digest(values: Iterable[pl.Expr]) -> pl.Expr:
    named = (value.alias(str(number)) for number, value in enumerate(values))
    return pl.struct(pl.col("event_id").is_null(), *named).hash()  # there may be no values


def _comparable(column: Column) -> pl.Expr:
    """A spreadsheet saves 19.90 as 19.9, and PostgreSQL reorders JSON."""
    values = pl.col(column.name)
    if column.kind is Kind.DECIMAL:
        return values.str.replace(r"\.0*$|(\.[0-9]*[1-9])0+$", "${1}")
    if column.kind is Kind.JSON:
        return values.map_elements(lambda text: dump(from_jsonb(text)).decode(), pl.String)
    return values
