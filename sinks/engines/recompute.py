"""Keeps a `Query` by running its SELECT again for each key whose input rows have changed.

Keys are locked first, and their rows are read by a later statement. So of two transactions that
change one key's inputs, the second sees all that the first has written.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation, StoredTable
from inorder.postgres.statements import Parameters, listed, quote, statement
from inorder.postgres.transfer import bound, read
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.tables.base import Description
from inorder.schemas.tables.query import QueryTable
from inorder.sinks import activity
from inorder.sinks.engines import user_sql
from inorder.sinks.engines.contract import (
    SIGN,
    Change,
    Changes,
    Comparison,
    Engine,
    FrameChange,
    Scope,
    Subject,
    Transaction,
)
from inorder.sinks.engines.keys import key_texts, next_keys
from inorder.sinks.engines.selecting import Select, SpelledChange

KEYS_IN_A_STATEMENT = 500
"""In audits and repairs, whose scopes could otherwise outlast the timeout."""
MANY_KEYS = 1_000
"""A batch with this many takes one lock for all keys, which is cheaper, if nobody holds any."""
SLOW_S, SLOW_S_A_KEY = 0.05, 0.0001
"""A batch is slow if it takes the first, and the second for each of its keys."""
MANY_ROWS = 1_000
"""A key with fewer is not blamed for that."""


class Outcome(NamedTuple):
    differing: list[dict[str, str]]
    """The parts of a `SpelledChange`."""
    failures: dict[str, str]
    """By the text of each key on which the SELECT fails, the reason."""


class RecomputeEngine(Engine[QueryTable]):
    survives_prune = False

    def __init__(self, db: Database, table: QueryTable, inputs: Mapping[str, Columns]) -> None:
        super().__init__(db, table, inputs)
        self.select = Select(db, table, inputs)
        self.columns, self.key = self.select.columns, self.select.key
        self._locks = StoredTable(f"_{self.name}_locks", self.key, unique=table.key)
        self._all_keys = f"keys of {self.name}"
        self._notice = table.streams[0], f"slow key of {self.name}"

    @property
    def description(self) -> Description:
        """With all of the inputs' columns, since SQL can read them without naming them."""
        return self.table.description | {
            "columns": user_sql.types(self.columns.values()),
            "reads": {name: user_sql.types(seen) for name, seen in self.select.inputs.items()},
            "limited": [*map(list, self.select.limited), *self.select.timed],
        }

    def check(self, db: Database) -> None:
        user_sql.check(db, self.table.sql, self.select.inputs)

    def relations(self) -> list[Relation]:
        key = self.table.key
        others = (i for i in (*self.table.indexes, *self.table.read_by) if i != key[: len(i)])
        rows = StoredTable(self.name, list(self.columns.values()), indexes=[key, *others])
        return [self._locks, rows]

    def apply(self, tx: Transaction, changes: Changes) -> Change | None:
        changed = {name: changes[name] for name in self.table.per if name in changes}
        touched = pl.concat(self._keys_in(tx.db, name, change) for name, change in changed.items())
        if (keys := touched.drop_nulls().unique().sort(self.table.key)).is_empty():
            return None
        only_gains = all(
            isinstance(change, FrameChange) and change.removed.is_empty()
            for change in changed.values()
        )
        if keys.height < MANY_KEYS or not tx.db.lock(self._all_keys, "try"):
            self._lock(tx.db, keys)
        began = time.monotonic()
        outcome = self._run(tx, [keys], writes=True, may_lack_rows=not only_gains)
        if time.monotonic() - began > SLOW_S + SLOW_S_A_KEY * keys.height:
            self._name_slow_key(tx.db, keys)
        return self._conclude(tx.db, keys, outcome)

    def next_scope(self, tx: Transaction, previous: Scope | None) -> Scope | None:
        holders = [*self.table.per.items(), (self.name, self.table.key)]
        return next_keys(tx.db, self.key, holders, previous)

    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        outcome = self._run(tx, list(scope.iter_slices(KEYS_IN_A_STATEMENT)), writes=False)
        failed = Comparison(
            "anomalies",
            ["key"],
            "SELECT unnest($3::text[]) AS key",
            statement("failed_keys"),
            [self.name, key_texts(scope).to_list(), list(outcome.failures)],
        )
        if not outcome.differing:
            return [failed]
        parameters, texts = Parameters(), [Column(name, Kind.TEXT) for name in self.columns]
        rows = SpelledChange(outcome.differing).rows(texts, parameters)
        gained, lost = (f"SELECT * FROM ({rows}) AS rows WHERE _sign = {n}" for n in (1, -1))
        return [Comparison(self.name, list(self.columns), gained, lost, parameters), failed]

    def repair(self, tx: Transaction, scope: Scope) -> Change | None:
        if not tx.is_backfill:
            self._lock(tx.db, scope.sort(self.table.key))
        outcome = self._run(tx, list(scope.iter_slices(KEYS_IN_A_STATEMENT)), writes=True)
        return self._conclude(tx.db, scope, outcome)

    def forget(self, tx: Transaction, changes: Changes, subject: Subject) -> Change | None:
        change = super().forget(tx, changes, subject)
        tx.db.run("erase_notice", *self._notice)  # it names a key
        return change

    def _keys_in(self, db: Database, source: str, change: Change) -> pl.DataFrame:
        """Both the keys that have gained rows and those that have lost some."""
        names = self.table.per[source]
        if isinstance(change, FrameChange):
            keys = pl.concat([change.added.select(names), change.removed.select(names)])
        else:
            key = [Column(name, own.kind) for name, own in zip(names, self.key, strict=True)]
            rows = change.rows(key, parameters := Parameters())
            keys = read(
                db, key, f"SELECT DISTINCT {listed(key)} FROM ({rows}) AS rows", *parameters
            )
        return keys.rename(dict(zip(names, self.table.key, strict=True)))

    def _lock(self, db: Database, keys: pl.DataFrame) -> None:
        db.lock(self._all_keys, "shared")
        locks, parameters = quote(self._locks.name), Parameters()
        given = bound(keys, self.key, parameters)
        rows = db.value("lock_keys", *parameters, locks=locks, key=listed(self.key), given=given)
        db.run("delete_locks", rows, locks=locks)

    def _run(
        self, tx: Transaction, lots: list[pl.DataFrame], *, writes: bool, may_lack_rows: bool = True
    ) -> Outcome:
        """Find how the stored rows of each lot of keys differ from the SELECT's, or mend that."""
        outcome = Outcome([], {})
        is_reported = not writes or (bool(self.table.read_by) and not tx.is_backfill)
        reported = [*self.columns.values(), SIGN] if is_reported else []

        def run(keys: pl.DataFrame, failed: list[int]) -> Any:
            differing, parameters = self.select.differing(keys, failed, may_lack_rows=may_lack_rows)
            return tx.db.run(
                "write_differing_rows" if writes else "read_differing_rows",
                *parameters,
                differing=differing,
                table=quote(self.name),
                columns=listed(self.columns.values()),
                reported=", ".join(
                    ["count(*)", *(f"array_agg({quote(c.name)}::text)::text" for c in reported)]
                ),
            ).fetchone()

        with self._running(tx):
            for keys in lots:
                with user_sql.attempt(tx.db) as tried:
                    count, *arrays = run(keys, [])
                if tried.failure:
                    reasons, texts = self.select.failures(tx.db, keys), key_texts(keys)
                    outcome.failures.update({texts[at]: why for at, why in reasons.items()})
                    count, *arrays = run(keys, list(reasons))
                if count and reported:
                    outcome.differing.append(
                        {c.name: a for c, a in zip(reported, arrays, strict=True)}
                    )
        return outcome

    @contextmanager
    def _running(self, tx: Transaction) -> Iterator[None]:
        with user_sql.running(tx, self.name):
            tx.db.run("look_up_by_index")
            yield
            tx.db.run("allow_bitmap_scans")

    def _conclude(self, db: Database, keys: pl.DataFrame, outcome: Outcome) -> Change | None:
        """List in `anomalies` those of the keys that have failed, and no others."""
        if db.value("has_anomalies", self.name):
            db.run("clear_failed_keys", self.name, key_texts(keys).to_list())
        if failures := outcome.failures:
            stream = self.table.streams[0]
            db.run("list_failed_keys", stream, self.name, list(failures), list(failures.values()))
        return SpelledChange(outcome.differing) if outcome.differing else None

    def _name_slow_key(self, db: Database, keys: pl.DataFrame) -> None:
        rows, place = self.select.largest(db, keys)
        if rows >= MANY_ROWS:
            message = (
                f"{self.name} is slow: each event of the key {key_texts(keys)[place]!r} makes it "
                f"read {rows:,} rows; use a finer key, or a Totals or Fold."
            )
            activity.leave_notice(db, *self._notice, message)
