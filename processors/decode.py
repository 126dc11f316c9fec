"""Turns a batch of records into a frame of events and a frame of rejects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any

import polars as pl

from inorder.processors import frames
from inorder.processors.frames import LATE, OFFSET, PARTITION, RECEIVED, STAMPED, TIME
from inorder.processors.records import Records
from inorder.schemas import InvalidEventError, Record, Stream
from inorder.schemas.columns import Kind
from inorder.schemas.quick import quick_validator
from inorder.schemas.rows import LONG_NUMBER, MAX_AHEAD, MAX_KEY_BYTES, Row, RowReader

Unframe = Callable[[bytes], bytes | Mapping[str, Any]]
"""Reads a format other than JSON. Raises `InvalidEventError` for a record that is not in it."""

REJECTS = {
    RECEIVED: TIME,
    PARTITION: pl.Int64(),
    OFFSET: pl.Int64(),
    "reason": pl.String(),
    "payload": pl.Binary(),
}
_LAST_EPOCH_SECOND = 20_000_000_000  # pydantic reads larger numbers as milliseconds
_AHEAD = (
    "event_time: is more than an hour ahead of the record's timestamp; check the sender's clock"
)


@dataclass(frozen=True)
class Decoded:
    events: pl.DataFrame
    values: Sequence[Any]
    """The record behind each event."""
    rejects: pl.DataFrame


class Decoder:
    """Judges each record alone, exactly as `RowReader` does, whatever its neighbours hold."""

    def __init__(self, stream: Stream[Any], unframe: Unframe | None = None) -> None:
        self._stream = stream
        self._unframe = unframe
        self._reader = RowReader(stream)
        self._quick = None if unframe else quick_validator(stream)
        essentials = {"event_id": stream.id, "event_time": stream.time}
        paths = {name: name for name in stream.columns} | essentials
        self._paths = {name: path for name, path in paths.items() if isinstance(path, str)}
        self._layout = frames.no_events(stream).columns

    def decode(self, records: Records, now: datetime | None = None) -> Decoded:
        """With `now`, an event may be ahead of its record as long as it is not ahead of that."""
        fields, reasons = self.validate(records.values)
        events = fields.hstack(records.places).with_columns(self._supplied(records.topic_id))
        clock = pl.max_horizontal(RECEIVED, pl.lit(now, TIME)) if now else pl.col(RECEIVED)
        ahead = events.select(pl.arg_where(pl.col("event_time") > clock + MAX_AHEAD)).to_series()
        reasons = dict.fromkeys(ahead.to_list(), _AHEAD) | reasons
        events, values = events.select(self._layout), records.values
        if not reasons:
            return Decoded(events, values, pl.DataFrame(schema=REJECTS))
        bad = sorted(reasons)
        rejects = records.places[bad].with_columns(
            pl.Series("reason", [reasons[index] for index in bad], pl.String),
            pl.Series("payload", [values[index] for index in bad], pl.Binary),
        )
        good = [index for index in range(len(values)) if index not in reasons]
        return Decoded(events[good], [values[i] for i in good], rejects.select(list(REJECTS)))

    def validate(self, values: Sequence[Any]) -> tuple[pl.DataFrame, dict[int, str]]:
        """A row of fields for each value, and by index the reasons why some are all null."""
        rows = self._quick_rows(values)
        reasons: dict[int, str] = {}
        self._ask_the_model([i for i, row in enumerate(rows) if row is None], values, rows, reasons)
        frame, impossible = self._frame(rows)
        if impossible:  # such as 30 February, which has the shape of a date
            self._ask_the_model(impossible, values, rows, reasons)
            frame, _ = self._frame(rows)
        return frame, reasons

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
        for index in self._unusual(values):
            rows[index] = None
        return rows

    def _unusual(self, values: Sequence[Any]) -> list[int]:
        """The records that may hold a NUL, an over-long value or a number that a float rounds."""
        raw = pl.Series(values=values, dtype=pl.Binary)
        unusual = raw.bin.contains(b"\\u0000") | (raw.bin.size() > MAX_KEY_BYTES)
        if self._reader.has_decimals:
            text = pl.Series(
                [(value or b"").decode("latin-1") for value in values], dtype=pl.String
            )
            unusual |= text.str.contains(LONG_NUMBER.pattern.decode())
        indexes: list[int] = unusual.arg_true().to_list()
        return indexes

    def _ask_the_model(
        self, indexes: list[int], values: Sequence[Any], rows: list[Any], reasons: dict[int, str]
    ) -> None:
        blank = dict.fromkeys(self._paths.values())
        for index in indexes:
            value = values[index]
            try:
                row = self._reader.read(self._unframe(value) if self._unframe and value else value)
                rows[index] = row | {
                    self._paths[n]: row[n] for n in self._paths.keys() & _ESSENTIALS
                }
            except InvalidEventError as error:
                rows[index], reasons[index] = blank, str(error)

    def _frame(self, rows: list[Row]) -> tuple[pl.DataFrame, list[int]]:
        columns, impossible = [], []
        for name, path in self._paths.items():
            kind, values = self._stream.columns[name].kind, list(map(itemgetter(path), rows))
            if kind not in (Kind.TIME, Kind.DATE):
                columns.append(pl.Series(name, values, frames.dtype(kind)))
                continue
            text = pl.Series(name, values, pl.String)
            columns.append(parsed := _times(text) if kind is Kind.TIME else text.str.to_date("%F"))
            if parsed.null_count() > text.null_count():
                impossible += (parsed.is_null() & text.is_not_null()).arg_true().to_list()
        return pl.DataFrame(columns), impossible

    def _supplied(self, topic_id: str) -> list[pl.Expr]:
        supplied = [pl.lit(False).alias(LATE)]
        if self._stream.id is Record.POSITION:
            offset = pl.col(OFFSET).cast(pl.String).str.zfill(19)  # so that IDs sort as offsets do
            parts = pl.lit(topic_id), pl.col(PARTITION), offset
            supplied.append(pl.concat_str(parts, separator=":").alias("event_id"))
        if self._stream.time is Record.TIMESTAMP:
            supplied += [pl.col(RECEIVED).alias("event_time"), pl.lit(True).alias(STAMPED)]
        return supplied


_ESSENTIALS = {"event_id", "event_time"}


def _times(text: pl.Series) -> pl.Series:
    times = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False, cache=False)
    if times.null_count() == text.null_count():
        return times
    epoch = text.cast(pl.Int64, strict=False)
    micros = (epoch * 1_000).zip_with(epoch > _LAST_EPOCH_SECOND, epoch * 1_000_000)
    return times.fill_null(micros.cast(TIME))
