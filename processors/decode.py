"""Turns a batch of records into a frame of events and a frame of rejects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any

import polars as pl

from inorder.processors.records import Records
from inorder.schemas import InvalidEventError, Record, Stream, frames
from inorder.schemas.columns import Kind
from inorder.schemas.frames import LATE, OFFSET, PARTITION, RECEIVED, STAMPED, TIME
from inorder.schemas.quick import quick_validator
from inorder.schemas.rows import LONG_NUMBER, MAX_AHEAD, MAX_KEY_BYTES, Row, RowReader
from inorder.schemas.windows import micros

Unframe = Callable[[bytes], bytes]
"""Turns another format into JSON. Raises `InvalidEventError` for a record that is not in it."""

REJECTS = {
    RECEIVED: TIME,
    PARTITION: pl.Int64(),
    OFFSET: pl.Int64(),
    "reason": pl.String(),
    "payload": pl.Binary(),
}
_NO_REJECTS = pl.DataFrame(schema=REJECTS)
_AT_ONCE = 2_000  # Python objects for this many records stay in the CPU's cache
_LAST_EPOCH_SECOND = 20_000_000_000  # pydantic reads larger numbers as milliseconds
_AHEAD = (
    "event_time: is more than an hour ahead of the record's timestamp; check the sender's clock"
)


@dataclass(frozen=True)
class Decoded:
    events: pl.DataFrame
    rejects: pl.DataFrame


class Decoder:
    """Judges each record alone, exactly as `RowReader` does, whatever its neighbours hold."""

    def __init__(self, stream: Stream[Any], unframe: Unframe | None = None) -> None:
        self._stream = stream
        self._unframe = unframe
        self._reader = RowReader(stream)
        self._quick = quick_validator(stream)
        essentials = {"event_id": stream.id, "event_time": stream.time}
        paths = {name: name for name in stream.columns} | essentials
        self._paths = {name: path for name, path in paths.items() if isinstance(path, str)}
        kinds = {name: stream.columns[name].kind for name in self._paths}
        self._stored_as = {
            name: pl.String() if kind in (Kind.TIME, Kind.DATE) else frames.dtype(kind)
            for name, kind in kinds.items()
        }
        self._layout = frames.no_events(stream).columns

    def decode(self, records: Records, now: datetime | None = None) -> Decoded:
        """With `now`, an event may be ahead of its record as long as it is not ahead of that."""
        fields, reasons = self.validate(records.values)
        events, values = fields.hstack(records.places), records.values
        events = events.with_columns(self._supplied(records.topic_id))[self._layout]
        received = events[RECEIVED].clip(lower_bound=now) if now else events[RECEIVED]
        ahead = events["event_time"].cast(pl.Int64) - received.cast(pl.Int64) > micros(MAX_AHEAD)
        if ahead.any():
            reasons = dict.fromkeys(ahead.arg_true().to_list(), _AHEAD) | reasons
        if not reasons:
            return Decoded(events, _NO_REJECTS)
        bad = sorted(reasons)
        rejects = records.places[bad].with_columns(
            pl.Series("reason", [reasons[index] for index in bad], pl.String),
            pl.Series("payload", [values[index] for index in bad], pl.Binary),
        )
        good = [index for index in range(len(values)) if index not in reasons]
        return Decoded(events[good], rejects.select(list(REJECTS)))

    def validate(self, values: Sequence[Any]) -> tuple[pl.DataFrame, dict[int, str]]:
        """A row of fields for each value, and by index the reasons why some are all null."""
        reasons: dict[int, str] = {}
        if self._unframe:
            values = [_unframed(self._unframe, value, n, reasons) for n, value in enumerate(values)]
        starts = range(0, max(len(values), 1), _AT_ONCE)
        text = pl.concat((self._stored(values, at, reasons) for at in starts), rechunk=True)
        frame = self._parsed(text)
        if any(column.null_count() != text[column.name].null_count() for column in frame):
            # Such as 30 February, which has the shape of a date. Only the model can say why not.
            lost = pl.DataFrame([s.is_null() != text[s.name].is_null() for s in frame])
            for index in lost.select(pl.arg_where(pl.any_horizontal(pl.all()))).to_series():
                self._ask_the_model(values, index, reasons)
            frame = frame.select(
                pl.when(~pl.int_range(pl.len()).is_in(list(reasons))).then(pl.all())
            )
        return frame, reasons

    def _stored(self, values: Sequence[Any], at: int, reasons: dict[int, str]) -> pl.DataFrame:
        """The stored values of a few records from `at` on, with dates and times still as text."""
        rows = self._quick_rows(values[at : at + _AT_ONCE])
        if None in rows:
            rows = [
                row or self._ask_the_model(values, at + n, reasons) for n, row in enumerate(rows)
            ]
        return pl.DataFrame(
            [
                pl.Series(name, list(map(itemgetter(path), rows)), self._stored_as[name])
                for name, path in self._paths.items()
            ]
        )

    def _quick_rows(self, values: Sequence[Any]) -> list[Any]:
        """None stands for each record that the shortcut cannot vouch for."""
        if self._quick is None:
            return [None] * len(values)
        rows: list[Any] = []
        pending = map(self._quick.validate_json, values)
        while len(rows) < len(values):
            try:
                rows.extend(pending)
            except Exception:
                rows.append(None)
        present = list(filter(None, values))
        if self._is_unusual(b" ".join(present)):
            rows = [
                row and (None if self._is_unusual(v) else row)
                for row, v in zip(rows, values, strict=True)
            ]
        if max(map(len, present), default=0) > MAX_KEY_BYTES:
            rows = [row if row and self._fits(row) else None for row in rows]
        return rows

    def _is_unusual(self, text: bytes) -> bool:
        """Whether JSON may hold a NUL, or a decimal that a float would round."""
        has_nul = b"\\" in text and b"\\u0000" in text  # one byte is far quicker to look for
        return has_nul or (self._reader.has_decimals and _has_long_number(text))

    def _fits(self, row: Row) -> bool:
        try:
            self._reader.check_size({name: row[path] for name, path in self._paths.items()})
        except InvalidEventError:
            return False
        return True

    def _ask_the_model(self, values: Sequence[Any], index: int, reasons: dict[int, str]) -> Row:
        value = values[index]
        try:
            row = self._reader.read(value)
        except InvalidEventError as error:
            reasons.setdefault(index, str(error))
            return dict.fromkeys(self._paths.values())
        return {path: row[name] for name, path in self._paths.items()}

    def _parsed(self, text: pl.DataFrame) -> pl.DataFrame:
        parsers = {Kind.TIME: _times, Kind.DATE: _dates}
        kinds = {name: self._stream.columns[name].kind for name in text.columns}
        return pl.DataFrame(
            [
                parsers[kind](text[name]) if kind in parsers else text[name]
                for name, kind in kinds.items()
            ]
        )

    def _supplied(self, topic_id: str) -> list[pl.Expr]:
        supplied = [pl.lit(False).alias(LATE)]
        if self._stream.id is Record.POSITION:
            offset = pl.col(OFFSET).cast(pl.String).str.zfill(19)  # so that IDs sort as offsets do
            parts = pl.lit(topic_id), pl.col(PARTITION), offset
            supplied.append(pl.concat_str(parts, separator=":").alias("event_id"))
        if self._stream.time is Record.TIMESTAMP:
            supplied += [pl.col(RECEIVED).alias("event_time"), pl.lit(True).alias(STAMPED)]
        return supplied


def _unframed(unframe: Unframe, value: Any, index: int, reasons: dict[int, str]) -> bytes | None:
    try:
        return None if value is None else unframe(value)
    except InvalidEventError as error:
        reasons[index] = str(error)
        return None


def _has_long_number(text: bytes) -> bool:
    if len(text) < 10_000:
        return LONG_NUMBER.search(text) is not None
    return bool(
        pl.Series([text.decode("latin-1")]).str.contains(LONG_NUMBER.pattern.decode()).item()
    )


def _dates(text: pl.Series) -> pl.Series:
    return text.str.to_date("%F")


def _times(text: pl.Series) -> pl.Series:
    times = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False, cache=False)
    if times.null_count() == text.null_count():
        return times
    epoch = text.cast(pl.Int64, strict=False)
    micros = (epoch * 1_000).zip_with(epoch > _LAST_EPOCH_SECOND, epoch * 1_000_000)
    return times.fill_null(micros.cast(TIME))
