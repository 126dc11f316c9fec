"""Gives a file's rows what they lack, and judges them as the pipeline will."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import polars as pl

from inorder.producers.files.reading import Chunk, Findings
from inorder.producers.records import AHEAD, check_record_size, key_maker
from inorder.producers.slots import essential_slots
from inorder.schemas.columns import Kind
from inorder.schemas.errors import InvalidEventError
from inorder.schemas.models import is_default, record_paths
from inorder.schemas.nested import dump, load
from inorder.schemas.rows import MAX_AHEAD, MAX_EVENT_BYTES, reader_for
from inorder.schemas.source import FirstOf
from inorder.schemas.stream import Stream

Validate = Callable[[Sequence[bytes]], tuple[pl.DataFrame, dict[int, str]]]
"""For JSON records, a frame of their columns and by index the reasons why some are invalid."""

PENDING = "1d0c5e7a-9b3f-8c41-a6e2-7f"
"""Starts a made-up ID until the whole file is known. The row's number follows it."""

_NO_TIME = "Field required; name its column with --column, or pass --stamp to use the present time"


class Checker:
    """Checks one file's batches, in order."""

    def __init__(self, stream: Stream[Any], validate: Validate, now: datetime) -> None:
        self._stream, self._validate, self._now = stream, validate, now
        self._reader = reader_for(stream)
        id_slot, self._time = essential_slots(self._reader)
        textual = stream.columns["event_id"].kind in (Kind.UUID, Kind.TEXT)
        self._id = id_slot if id_slot and textual and not id_slot.info.is_required() else None
        self._done = 0
        self.has_made_ids = False
        self.extremes: list[Any] = []
        """Each batch's first and last event time."""
        self.stamps = False
        """Whether a row with no time gets the present one."""

    def is_plainly_untimed(self, first: bytes, findings: Findings) -> bool:
        """Whether the file has no time, rather than one under a name that we do not know."""
        if findings.timed or findings.unread:
            return False
        try:
            event, keys = self._reader.parse(first), set(json.loads(first))
        except (ValueError, TypeError):
            return False
        model = type(event)
        known = {path[0] for name in model.model_fields for path in record_paths(model, name)}
        return bool(self._time and is_default(event, self._time.field)) and keys <= known

    def check(self, batch: Chunk, now: datetime) -> tuple[pl.DataFrame, dict[int, str]]:
        """The good rows' `value`, `key` and `stamped`; by place, the reasons against the rest."""
        values, stamped = self._fill_plain(batch.records)
        frame, reasons = self._validate(values)
        if missing := [index for index, why in reasons.items() if why.endswith("Field required")]:
            for index in missing:
                values[index], stamped[index] = self._fill(values[index], index, stamped[index])
            frame, reasons = self._validate(values)
        if self._time:
            name, times = self._time.field, frame["event_time"]
            self.extremes += filter(None, [times.min(), times.max()])
            untimed = f"{name}: Field required"
            reasons = {i: f"{name}: {_NO_TIME}" if r == untimed else r for i, r in reasons.items()}
            for index in (times > now + MAX_AHEAD).arg_true():
                reasons[index] = f"{name}: {AHEAD}"
        rows = frame.with_columns(
            value=pl.Series(values, dtype=pl.Binary),
            key=self._keys(frame),
            stamped=pl.Series(stamped, dtype=pl.Boolean),
        ).select("value", "key", "stamped")
        for index in (rows["value"].bin.size() > MAX_EVENT_BYTES).arg_true():
            try:
                check_record_size(values[index])
            except InvalidEventError as error:
                reasons[index] = str(error)
        reasons |= batch.problems
        self._done += len(values)
        if reasons:
            rows = rows.filter(~pl.int_range(pl.len()).is_in(list(reasons)))
        return rows, {batch.places[index]: reasons[index] for index in sorted(reasons)}

    def _keys(self, frame: pl.DataFrame) -> pl.Series | pl.Expr:
        names = self._stream.key_fields
        if names[1:] and not isinstance(self._stream.key, FirstOf):
            keys = map(key_maker(self._stream), frame.iter_rows(named=True))
            return pl.Series(keys, dtype=pl.Binary).cast(pl.String)
        texts = (pl.col(name).cast(pl.String) for name in names if name in frame)
        return pl.coalesce(*texts, pl.lit(None, pl.String))

    def _fill_plain(self, records: list[bytes]) -> tuple[list[bytes], list[bool]]:
        """The quick way, for a field with one spelling in a record that never mentions it."""
        values, stamped = list(records), [False] * len(records)
        for slot, make in (self._id, self._made_id), (self.stamps and self._time, self._made_time):
            if not (slot and slot.name):
                continue
            name = json.dumps(slot.name).encode()
            raw = pl.Series(values, dtype=pl.Binary)
            lacking = (raw.bin.starts_with(b'{"') & ~raw.bin.contains(name)).arg_true().to_list()
            for index in lacking:
                values[index] = b'{%b:"%b",%b' % (name, make(index).encode(), values[index][1:])
                stamped[index] = slot is self._time
        return values, stamped

    def _fill(self, value: bytes, index: int, stamped: bool) -> tuple[bytes, bool]:
        with suppress(ValueError):
            if isinstance(record := load(value), dict):
                if self._id:
                    self._id.fill(record, partial(self._made_id, index))
                if self.stamps and self._time:
                    stamped |= self._time.fill(record, partial(self._made_time, index))
                return dump(record), stamped
        return value, stamped

    def _made_id(self, index: int) -> str:
        self.has_made_ids = True
        return f"{PENDING}{self._done + index:010x}"

    def _made_time(self, index: int) -> str:
        """A microsecond later for each row, so that events keep the file's order."""
        return (self._now + timedelta(microseconds=self._done + index)).isoformat()


def id_start(digest: bytes) -> str:
    """What takes the place of `PENDING`, and makes the ID a version 8 UUID."""
    h = digest.hex()
    return f"{h[:8]}-{h[8:12]}-8{h[12:15]}-a{h[15:18]}-{h[18:20]}"
