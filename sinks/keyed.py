"""Keeps `State` and `Latest` tables.

A key is locked by its row. A key that has none gets one at once, if need be a null row that is
deleted before the commit: of two sinks that both do so, one fails on the unique index and retries.
What a key's earlier events left behind is read only after that, by a later statement.
"""

from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import assigned, listed, quote, statement
from inorder.postgres.transfer import as_array, as_rows, copy_in, read
from inorder.processors.aggregate import difference
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import TIME, among, schema
from inorder.schemas.keyed import KeyedTable
from inorder.sinks import feed, relations, totals
from inorder.sinks.fold import (
    ANOMALY,
    RESUMED,
    anomaly_rows,
    fold,
    newest_rows,
    relevant,
    timeline,
)
from inorder.sinks.timelines import Chunk, refold

CHECKPOINT_EVERY = 1_000
"""Events of one key. It bounds how much more than the late event's own tail a repair reads."""
MANY_ROWS = 2_000

_SINCE = Column("_since", Kind.TIME)
_THROUGH = Column("_through", Kind.TIME)
_HAS_ROW = pl.col("event_id").is_not_null()


class KeyedWriter:
    """Writes one table within one transaction. Call `finish` last of all."""

    def __init__(self, db: Database, stream: Stream[Any], table: KeyedTable) -> None:
        self._db, self._stream, self._table = db, stream, table
        self._key = table.key.name
        self._columns = list(table.columns.values())
        # Where the newest event wins and nobody needs the old row, a key is never even read.
        self._blind = table.newest_wins and not table.feed and not stream.totals_over(table)
        self._changes: list[pl.DataFrame] = []
        self._names = {
            "table": quote(table.name),
            "key": quote(self._key),
            "key_type": table.key.kind,
            "checkpoints": quote(relations.checkpoints(table.name)),
        }

    def apply(self, events: pl.DataFrame, *, optimistic: bool) -> int:
        """Bring in events that are new to the history. Returns how many keys needed a repair."""
        table, events = self._table, relevant(self._table, events)
        if events.is_empty():
            return 0
        if self._blind:
            rows = newest_rows(table, events)
            self._upsert(self._copy_new(rows) if optimistic and rows.height >= MANY_ROWS else rows)
            return 0
        since = events.group_by(self._key).agg(pl.min("event_time").alias(_SINCE.name))
        since = since.sort(self._key)  # PostgreSQL would sort them for each look-up
        before = self._lock(since)
        folded = fold(table, self._stream.columns, timeline(table, before, events))
        known = among(folded.rows, before[self._key])
        created = folded.rows.filter(~known)
        copy_in(self._db, table.name, created, self._columns)

        late = pl.concat([folded.overtaken, self._with_anomalies(since)])
        calm = folded.without(late)
        copy_in(self._db, "anomalies", anomaly_rows(self._stream.name, calm), ANOMALY)
        repaired = self._refold(since.filter(among(since, late)))
        in_order = folded.rows.filter(~among(folded.rows, late))
        after = pl.concat([in_order, repaired])
        self._write(after.filter(among(after, pl.concat([before[self._key], late])) | ~_HAS_ROW))
        self._report(before, after)
        if table.feed:
            self._changes += [feed.steps(calm), feed.repairs(table, before, repaired)]
        return repaired.height

    def mend(self, keys: pl.DataFrame) -> None:
        """Fold these keys again from the very beginning, whatever their rows now say."""
        keys = keys.select(self._key).unique().sort(self._key)
        before = self._lock(keys)
        absent = keys.filter(~among(keys, before[self._key]))
        copy_in(self._db, self._table.name, absent, [self._table.key])
        after = self._refold(keys.with_columns(pl.lit(None, TIME).alias(_SINCE.name)))
        self._write(after)
        self._report(before, after)
        if self._table.feed:
            self._changes.append(feed.repairs(self._table, before, after))

    def finish(self) -> None:
        if self._changes:
            feed.record(self._db, self._table, pl.concat(self._changes))

    def _copy_new(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Copy in the rows of new keys, at half the cost of an upsert. Returns the others."""
        key, query = self._table.key, statement("stored_keys", **self._names)
        known = among(rows, read(self._db, [key], query, as_array(rows, key)).to_series())
        copy_in(self._db, self._table.name, rows.filter(~known), self._columns)
        return rows.filter(known)

    def _upsert(self, rows: pl.DataFrame) -> None:
        self._run(
            "upsert_newest",
            rows,
            self._columns,
            columns=listed(self._columns),
            assignments=assigned(self._columns[1:], "excluded"),
            stored_order=listed(self._table.order, "stored"),
            new_order=listed(self._table.order, "excluded"),
        )

    def _lock(self, keys: pl.DataFrame) -> pl.DataFrame:
        query = statement("lock_rows", **self._names)
        return read(self._db, self._columns, query, as_array(keys, self._table.key))

    def _with_anomalies(self, since: pl.DataFrame) -> pl.Series:
        """The keys with an anomaly that one of the new events may come before."""
        table = self._table
        query = statement("last_anomalies", **self._names)
        parameters = table.name, as_array(since, table.key), since[_SINCE.name].min()
        last = read(self._db, [table.key, Column("_last", Kind.TIME)], query, *parameters)
        return last.join(since, on=self._key).filter(pl.col("_last") >= pl.col(_SINCE.name))[
            self._key
        ]

    def _refold(self, since: pl.DataFrame) -> pl.DataFrame:
        """Each key's row according to its history, which has changed from `_since` on."""
        table = self._table
        rows = [pl.DataFrame(schema=schema(self._columns))]
        if since.height:
            self._run("drop_checkpoints_since", since, [table.key, _SINCE])
            self._run("drop_anomalies_since_checkpoint", since, [table.key], table.name)
            for chunk in refold(self._db, self._stream, table, since):
                copy_in(
                    self._db, "anomalies", anomaly_rows(self._stream.name, chunk.folded), ANOMALY
                )
                self._checkpoint(chunk)
                rows.append(chunk.rows)
        return since.select(self._key).join(pl.concat(rows), on=self._key, how="left")

    def _checkpoint(self, chunk: Chunk) -> None:
        if self._blind:
            return  # `_upsert` would not keep them up to date
        key, time = pl.col(self._key), pl.col("event_time")
        ends_a_moment = (key == key.shift(-1)) & (time < time.shift(-1)) & pl.col(RESUMED).is_null()
        lines = chunk.folded.lines.with_columns(
            _round=pl.int_range(pl.len()).over(key) // CHECKPOINT_EVERY
        ).filter(ends_a_moment, pl.col("_round") > 0)
        lines = lines.unique([self._key, "_round"], keep="first")
        rows = chunk.folded.rows_after(lines).with_columns(_through=lines["event_time"])
        copy_in(self._db, relations.checkpoints(self._table.name), rows, [*self._columns, _THROUGH])

    def _write(self, rows: pl.DataFrame) -> None:
        """Make the locked rows of these keys what `rows` says."""
        self._run("delete_rows", rows.filter(~_HAS_ROW), [self._table.key])
        self._run(
            "update_rows",
            rows.filter(_HAS_ROW),
            self._columns,
            assignments=assigned(self._columns[1:], "given"),
            stored_columns=listed(self._columns, "stored"),
            given_columns=listed(self._columns, "given"),
        )

    def _report(self, before: pl.DataFrame, after: pl.DataFrame) -> None:
        for over in self._stream.totals_over(self._table):
            totals.add_deltas(self._db, over, difference(over, before, after.filter(_HAS_ROW)))

    def _run(
        self,
        name: str,
        rows: pl.DataFrame,
        columns: list[Column],
        /,
        *parameters: Any,
        **fragments: str,
    ) -> None:
        if rows.height:
            given, arrays = as_rows(rows, columns, first=len(parameters) + 1)
            self._db.run(name, *parameters, *arrays, given=given, **self._names, **fragments)
