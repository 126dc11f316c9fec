"""Gives a file's rows what they lack, and judges them as the pipeline will."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from inorder.producers.files.columns import reshapes
from inorder.producers.files.reading import Batch, Findings
from inorder.producers.records import AHEAD, check_record_size, is_default, path_of, with_values
from inorder.schemas.columns import Kind
from inorder.schemas.errors import InvalidEventError
from inorder.schemas.rows import MAX_AHEAD, MAX_EVENT_BYTES, RowReader, record_path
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
        self._reader = RowReader(stream)
        self._id = stream.id.split(".") if isinstance(stream.id, str) else []
        self._time = stream.time.split(".") if isinstance(stream.time, str) else []
        textual = stream.columns["event_id"].kind in (Kind.UUID, Kind.TEXT)
        self._makes_ids = textual and _has_default(stream.models[0], self._id)
        self._done = 0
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
        model = self._stream.models[0]
        known = {record_path(model, name)[0] for name in model.model_fields}
        return is_default(event, self._time) and keys <= known

    def check(self, batch: Batch, now: datetime) -> tuple[pl.DataFrame, dict[int, str]]:
        """The good rows' `value`, `key` and `stamped`; by place, the reasons against the rest."""
        values, stamped = self._fill_plain(batch.records)
        frame, reasons = self._validate(values)
        if missing := [index for index, why in reasons.items() if why.endswith("Field required")]:
            for index in missing:
                values[index], stamped[index] = self._fill(values[index], index, stamped[index])
            frame, reasons = self._validate(values)
        if self._time:
            name = ".".join(self._time)
            untimed = f"{name}: Field required"
            reasons = {i: f"{name}: {_NO_TIME}" if r == untimed else r for i, r in reasons.items()}
            for index in (frame["event_time"] > now + MAX_AHEAD).arg_true():
                reasons[index] = f"{name}: {AHEAD}"
        keys = [pl.col(name).cast(pl.String) for name in self._stream.key_fields if name in frame]
        rows = frame.with_columns(
            value=pl.Series(values, dtype=pl.Binary),
            key=pl.coalesce(*keys, pl.lit(None, pl.String)),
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

    def _fill_plain(self, records: list[bytes]) -> tuple[list[bytes], list[bool]]:
        """The quick way, for a field with one spelling in a record that never mentions it."""
        values, stamped = list(records), [False] * len(records)
        for path, allowed in ((self._id, self._makes_ids), (self._time, self.stamps)):
            if not (allowed and _is_plain(self._stream.models[0], path)):
                continue
            name = json.dumps(path[0]).encode()
            raw = pl.Series(values, dtype=pl.Binary)
            lacking = (raw.bin.starts_with(b'{"') & ~raw.bin.contains(name)).arg_true().to_list()
            make = self._made_id if path is self._id else self._made_time
            for index in lacking:
                values[index] = b'{%b:"%b",%b' % (name, make(index).encode(), values[index][1:])
                stamped[index] = path is self._time
        return values, stamped

    def _fill(self, value: bytes, index: int, stamped: bool) -> tuple[bytes, bool]:
        try:
            event = self._reader.parse(value)
        except InvalidEventError:
            return value, stamped
        changes = []
        if self._makes_ids and is_default(event, self._id):
            changes.append((path_of(self._stream.models[0], self._id), self._made_id(index)))
        if self.stamps and is_default(event, self._time):
            changes.append((path_of(self._stream.models[0], self._time), self._made_time(index)))
            stamped = True
        return with_values(value, changes), stamped

    def _made_id(self, index: int) -> str:
        return f"{PENDING}{self._done + index:010x}"

    def _made_time(self, index: int) -> str:
        """A microsecond later for each row, so that events keep the file's order."""
        return (self._now + timedelta(microseconds=self._done + index)).isoformat()


def id_start(digest: bytes) -> str:
    """What takes the place of `PENDING`, and makes the ID a version 8 UUID."""
    h = digest.hex()
    return f"{h[:8]}-{h[8:12]}-8{h[12:15]}-a{h[15:18]}-{h[18:20]}"


def _has_default(model: Any, path: list[str]) -> bool:
    for name in path[:-1]:
        model = model.model_fields[name].annotation
    return bool(path) and not model.model_fields[path[-1]].is_required()


def _is_plain(model: Any, path: list[str]) -> bool:
    return (
        len(path) == 1 and not reshapes(model) and not model.model_fields[path[0]].validation_alias
    )
