"""Recomputes a table from the history while its readers and writers go on."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from inorder.operations.expected import Advance, anomalies_in, stage_keyed
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, quote, statement
from inorder.postgres.transfer import read_chunks
from inorder.schemas import Stream
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.totals import TotalsTable
from inorder.sinks import registry, relations, totals
from inorder.sinks.keyed import KeyedWriter

KEYS_AT_ONCE = 10_000


def rebuild(
    db: Database, stream: Stream[Any], name: str, advance: Advance = lambda _: None
) -> None:
    """Recompute the table `name`, and any totals over it."""
    if name in stream.totals:
        db.transact(partial(_recompute, db, stream, stream.totals[name]))
        return
    table = stream.keyed[name]
    with tempfile.TemporaryDirectory() as folder:
        for file in _find_wrong_keys(db, stream, table, Path(folder), advance):
            for keys in pl.read_ipc(file.read_bytes()).iter_slices(KEYS_AT_ONCE):
                db.transact(partial(_mend, db, stream, table, keys))
    checkpoints = quote(relations.checkpoints(name))
    db.transact(lambda: db.run("drop_loose_checkpoints", checkpoints=checkpoints))
    for over in stream.totals.values():
        if over.over is table:
            rebuild(db, stream, over.name)


def estimated_events(db: Database, stream: Stream[Any]) -> int:
    return int(db.transact(lambda: db.value("estimated_rows", stream.history)) or 0)


def _recompute(db: Database, stream: Stream[Any], table: TotalsTable) -> None:
    registry.maintain(db, stream)
    totals.recompute(db, stream, table)


def _find_wrong_keys(
    db: Database, stream: Stream[Any], table: KeyedTable, folder: Path, advance: Advance
) -> list[Path]:
    """Fold every key in one snapshot, with no lock, and note in files those that differ.

    The others were right at that moment, and sinks keep them so.
    """
    files = []
    with db.transaction(snapshot=True):
        gate = registry.observe(db, stream)
        expected = stage_keyed(db, stream, table, advance)
        query = statement(
            "differing_keys",
            table=quote(table.name),
            key=quote(table.key.name),
            key_type=table.key.kind,
            columns=listed(table.columns.values()),
            expected=expected.rows,
            expected_anomalies=anomalies_in(expected.anomalies, table, gate),
            anomalies=anomalies_in("anomalies", table, gate),
        )
        for number, keys in enumerate(read_chunks(db, [table.key], query)):
            files.append(folder / str(number))
            keys.write_ipc(files[-1])
    return files


def _mend(db: Database, stream: Stream[Any], table: KeyedTable, keys: pl.DataFrame) -> None:
    registry.maintain(db, stream)
    db.use_indexes()
    writer = KeyedWriter(db, stream, table)
    writer.mend(keys)
    writer.finish()
