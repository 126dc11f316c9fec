"""Turns a batch of records into a frame of events and a frame of rejects."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import repeat
from operator import itemgetter
from typing import Any

import polars as pl

from inorder.processors.cloudevents import CloudEventsOpener
from inorder.processors.debezium import DebeziumOpener
from inorder.processors.letters import NO_REJECTS, rejects_of
from inorder.processors.opening import Opener, Unframer
from inorder.processors.records import Records
from inorder.schemas import InvalidEventError, Record, Stream, frames
from inorder.schemas.formats import CloudEvents, Debezium
from inorder.schemas.frames import LATE, OFFSET, PARTITION, RECEIVED, STAMPED, numbers
from inorder.schemas.instances import series
from inorder.schemas.rows import MAX_AHEAD, Row, SkippedError, has_nul, joined, reader_for
from inorder.schemas.windows import micros

_OPENERS: dict[Any, type[Opener]] = {CloudEvents: CloudEventsOpener, Debezium: DebeziumOpener}
_AT_ONCE = 2_000  # Python objects for this many records stay in the CPU's cache
_AHEAD = (
    "event_time: is more than an hour ahead of the record's timestamp; check the sender's clock"
)
_UNTIMED = (
    "event_time: the record has no Kafka timestamp; have the sender set one, "
    "or name a field in time="
)

Verdicts = dict[int, Row | InvalidEventError]
"""By index, the records that are judged already."""


@dataclass(frozen=True)
class Decoded:
    events: pl.DataFrame
    rejects: pl.DataFrame
    skipped: int = 0
    """Records that are left out on purpose: other types, and Debezium's tombstones."""


class Decoder:
    """Judges each record alone, exactly as `RowReader` does, whatever its neighbours hold."""

    def __init__(self, stream: Stream[Any], unframer: Unframer | None = None) -> None:
        """Without an `unframer`, records are JSON, whatever the stream's format."""
        self._stream, self._unframer = stream, unframer
        self._reader = reader_for(stream)
        opener = _OPENERS.get(type(stream.format), Opener)
        plain = opener is Opener and not (unframer or stream.origins)
        self._opener = None if plain else opener(self._reader, unframer)
        self._layout = frames.no_events(stream).columns

    def decode(self, records: Records, now: datetime | None = None) -> Decoded:
        """With `now`, an event may be ahead of its record as long as it is not ahead of that."""
        verdicts: Verdicts = {}
        starts = range(0, max(len(records), 1), _AT_ONCE)
        fields = pl.concat((self._opened(records, at, verdicts) for at in starts), rechunk=True)
        if self._unframer:
            self._unframer.finish_batch()
        events = fields.hstack(records.places).with_columns(self._supplied(records.topic_id))
        events, untimely = self._timed(events[self._layout], now)
        errors = {n: v for n, v in verdicts.items() if isinstance(v, InvalidEventError)}
        if not (errors or untimely):
            return Decoded(events, NO_REJECTS)
        reasons = untimely | {index: str(error) for index, error in errors.items()}
        events = events.filter(~pl.int_range(pl.len()).is_in(list(reasons)))
        kept = {n: why for n, why in reasons.items() if type(errors.get(n)) is not SkippedError}
        rejects = rejects_of(records, kept, now or datetime.now(UTC)) if kept else NO_REJECTS
        return Decoded(events, rejects, len(reasons) - len(kept))

    def validate(self, values: Sequence[Any]) -> tuple[pl.DataFrame, dict[int, str]]:
        """A row of fields for each JSON value, and by index the reasons why some are all null."""
        verdicts: Verdicts = {}
        starts = range(0, max(len(values), 1), _AT_ONCE)
        parts = [self._fields(values[at : at + _AT_ONCE], at, verdicts) for at in starts]
        return pl.concat(parts, rechunk=True), {n: str(why) for n, why in verdicts.items()}

    def _opened(self, records: Records, at: int, verdicts: Verdicts) -> pl.DataFrame:
        """The columns that a few records from `at` on give."""
        part, opener = slice(at, at + _AT_ONCE), self._opener
        if opener is None:
            return self._fields(records.values[part], at, verdicts)
        keys = records.keys[part] if records.keys else repeat(None)
        headers = (
            (dict(h or ()) for h in records.headers[part]) if records.headers else repeat(None)
        )
        bodies, supplied, nothing = [], [], (None,) * len(opener.supplies)
        body: bytes | Row | InvalidEventError
        for index, record in enumerate(zip(records.values[part], keys, headers, strict=False), at):
            try:
                body, more = opener.open(*record)
            except InvalidEventError as error:
                body, more = _bare(error), nothing
            if not isinstance(body, bytes):
                verdicts[index] = body
            bodies.append(body if isinstance(body, bytes) else None)
            supplied.append(more)
        return self._fields(bodies, at, verdicts).hstack(
            [
                series(column.name, list(map(itemgetter(n), supplied)), column.kind)
                for n, column in enumerate(opener.supplies)
            ]
        )

    def _fields(self, values: Sequence[Any], at: int, verdicts: Verdicts) -> pl.DataFrame:
        rows, stream = self._vouched(values), self._stream
        if None in rows:
            rows = [row or self._judged(values[n], at + n, verdicts) for n, row in enumerate(rows)]
        columns = {
            path: series(path, list(map(itemgetter(path), rows)), column.kind)
            for path, column in self._reader.columns.items()
        }
        for name, paths in ("event_id", stream.id_fields), ("event_time", stream.time_fields):
            if paths[1:]:
                columns[name] = pl.Series(
                    map(joined, map(itemgetter(*paths), rows)), dtype=pl.String
                )
            elif paths:
                columns[name] = columns[paths[0]]
        return pl.DataFrame(columns, height=len(rows))

    def _vouched(self, values: Sequence[Any]) -> list[Any]:
        """What `RowReader.vouch` gives for each value, but with its checks made once for all."""
        reader, present = self._reader, list(filter(None, values))
        if reader.quick is None:
            return [None] * len(values)
        if self._is_unusual(present):
            return list(map(reader.vouch, values))
        rows: list[Any] = []
        pending = map(reader.quick.validate_json, values)
        while len(rows) < len(values):
            try:
                rows.extend(pending)
            except Exception:
                rows.append(None)
        if max(map(len, present), default=0) > reader.short:
            return [row if row and reader.fits(row) else None for row in rows]
        return rows

    def _is_unusual(self, values: list[bytes]) -> bool:
        text, suspect = b" ".join(values), self._reader.suspect
        if suspect is None or len(text) < 10_000 or has_nul(text):
            return self._reader.is_unusual(text)
        whole = pl.Series([text.decode("latin-1")])  # Polars searches far quicker than `re`
        return bool(whole.str.contains(suspect.pattern.decode()).item())

    def _judged(self, value: bytes | None, index: int, verdicts: Verdicts) -> Row:
        if index not in verdicts:
            try:
                return self._reader.judge(value)
            except InvalidEventError as error:
                verdicts[index] = _bare(error)
        return verdict if isinstance(verdict := verdicts[index], dict) else self._reader.blank

    def _supplied(self, topic_id: str) -> list[pl.Expr]:
        stream, supplied = self._stream, [pl.lit(False).alias(LATE)]
        if stream.id is Record.POSITION:
            offset = pl.col(OFFSET).cast(pl.String).str.zfill(19)  # so that IDs sort as offsets do
            parts = pl.lit(topic_id), pl.col(PARTITION), offset
            supplied.append(pl.concat_str(parts, separator=":").alias("event_id"))
        if stream.time is Record.TIMESTAMP:
            supplied.append(pl.col(RECEIVED).alias("event_time"))
        if stream.time is Record.TIMESTAMP or isinstance(stream.format, Debezium):
            supplied.append(pl.lit(True).alias(STAMPED))
        return supplied

    def _timed(
        self, events: pl.DataFrame, now: datetime | None
    ) -> tuple[pl.DataFrame, dict[int, str]]:
        """Checks times against timestamps. An event without one was received at its own time."""
        times, received = numbers(events, "event_time", RECEIVED)
        reasons, latest = {}, received.clip(min=int(now.timestamp() * 1e6) if now else 0)
        if (untimed := received == 0).any():
            latest[untimed] = (now or datetime.now(UTC)).timestamp() * 1e6
            own = pl.when(pl.Series(untimed)).then("event_time").otherwise(RECEIVED)
            events = events.with_columns(own.alias(RECEIVED))
            if self._stream.time is Record.TIMESTAMP:
                reasons = dict.fromkeys(untimed.nonzero()[0].tolist(), _UNTIMED)
        ahead = (times - latest > micros(MAX_AHEAD)).nonzero()[0]
        return events, dict.fromkeys(ahead.tolist(), _AHEAD) | reasons


def _bare(error: InvalidEventError) -> InvalidEventError:
    """A copy that keeps no traceback alive, nor the records that its frames hold."""
    return type(error)(str(error))
