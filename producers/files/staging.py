"""Holds a checked file on disk, so that none of it is sent before all of it is judged."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import repeat
from typing import IO, Any, cast

import polars as pl

from inorder.producers.files.checking import PENDING, Checker, Validate, id_start
from inorder.producers.files.reading import Chunk, Findings
from inorder.producers.records import Outgoing
from inorder.schemas.frames import TIME
from inorder.schemas.stream import Stream


class Staged:
    """A file's good rows as records, kept in the scratch file `spool`.

    A made-up ID is a digest of all the file's rows followed by the row's number. So the same rows
    get the same IDs again, however they were saved, and no other file's rows get them.
    """

    def __init__(self, stream: Stream[Any], validate: Validate, spool: IO[bytes]) -> None:
        self._validate = validate
        self._checker = Checker(stream, validate, datetime.now(UTC))
        self._spool = spool
        self._digest = hashlib.sha256()
        self._sizes: list[int] = []
        self.good = self.bad = self.stamped = self.made_ids = 0

    @property
    def period(self) -> tuple[datetime, datetime] | None:
        """The first and the last event time, if the file has them all."""
        times = self._checker.extremes
        return (min(times), max(times)) if times and not self.stamped else None

    @property
    def id_start(self) -> str:
        """What this file's made-up IDs have in common."""
        return id_start(self._digest.digest())

    def add(self, batch: Chunk, findings: Findings, *, stamp: bool) -> dict[int, str]:
        """Keep the next batch's good rows. Returns, by place, the reasons against the others."""
        checker = self._checker
        if not batch.records:
            return {}
        if not self._sizes:
            checker.stamps = stamp or checker.is_plainly_untimed(batch.records[0], findings)
        self._digest.update(b"\n".join(batch.identities or batch.records))
        self._digest.update(b"\n")
        rows, reasons = checker.check(batch, datetime.now(UTC))
        self.good += len(rows)
        self.bad += len(reasons)
        self.stamped += int(rows["stamped"].sum())
        if checker.has_made_ids:
            self.made_ids += int(rows["value"].bin.contains(PENDING.encode()).sum())
        self._sizes.append(self._spool.write(rows.write_ipc_stream(None).getbuffer()))
        return reasons

    def records(self, without: pl.Series | None = None) -> Iterator[tuple[int, Iterator[Outgoing]]]:
        """Each batch's size and records. `without` has the places of good rows to leave out."""
        for rows in self._rows():
            if without is not None:
                rows = rows.filter(~pl.col("place").is_in(without.implode()))
            fields = (rows[name].to_list() for name in ("value", "key", "stamped"))
            # Plain tuples of the same fields, which take a fraction of the time to make.
            yield len(rows), cast(Iterator[Outgoing], zip(*fields, repeat(0)))

    def events(self) -> Iterator[pl.DataFrame]:
        """The good rows' columns. `stamped` marks those whose time is not from the file."""
        for rows in self._rows():
            events = self._validate(rows["value"].to_list())[0]
            if "event_time" in events:
                yield events.with_columns(rows["stamped"])
            else:
                yield events.with_columns(event_time=pl.lit(None, TIME), stamped=True)

    def _rows(self) -> Iterator[pl.DataFrame]:
        self._spool.seek(0)
        texts, done = pl.col("value", "key"), 0
        if self.made_ids:
            texts = texts.cast(pl.String).str.replace(PENDING, self.id_start, literal=True)
        for size in self._sizes:
            rows = pl.read_ipc_stream(self._spool.read(size)).with_columns(texts.cast(pl.Binary))
            yield rows.with_row_index("place", done)
            done += len(rows)
