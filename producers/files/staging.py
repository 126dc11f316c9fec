"""Holds a checked file on disk, so that none of it is sent before all of it is judged."""

import hashlib
import pickle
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
        self._batches = 0
        self.good = self.bad = self.stamped = self.made_ids = 0

    def add(self, batch: Batch, findings: Findings, *, stamp: bool) -> dict[int, str]:
        """Keep the next batch's good rows. Returns, by place, the reasons against the others."""
        checker = self._checker
        if not batch.records:
            return {}
        if not self._batches:
            checker.stamps = stamp or checker.is_plainly_untimed(batch.records[0], findings)
        self._digest.update(b"\n".join([*batch.records, b""]))
        rows, reasons = checker.check(batch, datetime.now(UTC))
        self.good += len(rows)
        self.bad += len(reasons)
        self.stamped += int(rows["stamped"].sum())
        self.made_ids += int(rows["value"].bin.contains(PENDING.encode()).sum())
        pickle.dump(rows, self._spool)
        self._batches += 1
        return reasons

    def records(self) -> Iterator[list[Outgoing]]:
        self._spool.seek(0)
        texts = pl.col("value", "key").cast(pl.String)
        if self.made_ids:
            texts = texts.str.replace(PENDING, id_start(self._digest.digest()), literal=True)
        for _ in range(self._batches):
            rows = pickle.load(self._spool).with_columns(texts.cast(pl.Binary))
            fields = zip(*(column.to_list() for column in rows), repeat(0))
            yield list(map(tuple.__new__, repeat(Outgoing), fields))  # quicker than `Outgoing(...)`
