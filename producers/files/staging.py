"""Holds a checked file on disk, so that none of it is sent before all of it is judged."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import repeat
from typing import IO, Any

import polars as pl

from inorder.producers.files.checking import PENDING, Checker, Validate, id_start
from inorder.producers.files.reading import Batch, Findings
from inorder.producers.records import Outgoing
from inorder.schemas.stream import Stream


class Staged:
    """A file's good rows as records, kept in the scratch file `spool`.

    A made-up ID is a digest of all the file's rows followed by the row's number. So the same rows
    get the same IDs again, however they were saved, and no other file's rows get them.
    """

    def __init__(self, stream: Stream[Any], validate: Validate, spool: IO[bytes]) -> None:
        self._checker = Checker(stream, validate, datetime.now(UTC))
        self._spool = spool
        self._digest = hashlib.sha256()
        self._sizes: list[int] = []
        self.good = self.bad = self.stamped = self.made_ids = 0

    def add(self, batch: Batch, findings: Findings, *, stamp: bool) -> dict[int, str]:
        """Keep the next batch's good rows. Returns, by place, the reasons against the others."""
        checker = self._checker
        if not batch.records:
            return {}
        if not self._sizes:
            checker.stamps = stamp or checker.is_plainly_untimed(batch.records[0], findings)
        self._digest.update(b"\n".join([*batch.records, b""]))
        rows, reasons = checker.check(batch, datetime.now(UTC))
        self.good += len(rows)
        self.bad += len(reasons)
        self.stamped += int(rows["stamped"].sum())
        self.made_ids += int(rows["value"].bin.contains(PENDING.encode()).sum())
        self._sizes.append(self._spool.write(rows.write_ipc_stream(None).getbuffer()))
        return reasons

    def records(self) -> Iterator[list[Outgoing]]:
        self._spool.seek(0)
        texts = pl.col("value", "key")
        if self.made_ids:
            start = id_start(self._digest.digest())
            texts = texts.cast(pl.String).str.replace(PENDING, start, literal=True)
        for size in self._sizes:
            rows = pl.read_ipc_stream(self._spool.read(size)).with_columns(texts.cast(pl.Binary))
            fields = zip(*(column.to_list() for column in rows), repeat(0))
            yield list(map(tuple.__new__, repeat(Outgoing), fields))  # quicker than `Outgoing(...)`
