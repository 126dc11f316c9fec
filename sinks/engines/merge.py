"""Keeps `Totals`, whose parts add up in any order."""

from collections.abc import Mapping
from datetime import datetime

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation, View
from inorder.postgres.statements import Parameters, listed, literal, quote
from inorder.postgres.transfer import copy_in
from inorder.processors.aggregate import aggregate, merge
from inorder.schemas.columns import Columns
from inorder.schemas.tables.totals import TotalsTable
from inorder.sinks.engines import totals_sql as sql
from inorder.sinks.engines.contract import (
    Change,
    Changes,
    Comparison,
    Engine,
    FrameChange,
    Scope,
    Subject,
    Transaction,
)
from inorder.sinks.engines.memory import merge_in_memory
from inorder.sinks.engines.strategies import STRATEGIES


class MergeEngine(Engine[TotalsTable]):
    in_memory = staticmethod(merge_in_memory)

    def __init__(self, db: Database, table: TotalsTable, inputs: Mapping[str, Columns]) -> None:
        super().__init__(db, table, inputs)
        self._lock = f"summary {table.name}"
        self._input = table.inputs[0].name
        self.strategy = STRATEGIES[table.strategy](table, db.lock_name(self._lock))
        read = {*table.key, *table.where, *(c.source.name for c in table.cells if c.source)}
        read |= {"event_time"} if table.window else set()
        self._read = [column for name, column in inputs[self._input].items() if name in read]

    def relations(self) -> list[Relation]:
        view = View(self.name, sql.published(self.table, self.strategy.totals()))
        return [*self.strategy.relations(), view]

    def apply(self, tx: Transaction, changes: Changes) -> None:
        change, deltas = changes[self._input], self.strategy.deltas
        if self.table.is_aggregated:
            assert isinstance(change, FrameChange)
            copy_in(tx.db, deltas.name, self._aggregated(change), deltas.columns)
        elif self.strategy.takes_deltas:
            parameters = Parameters()
            rows = f"({change.rows(self._read, parameters)}) AS changed"
            query = sql.deltas_of(self.table, rows, signed=True)
            tx.db.execute(
                f"INSERT INTO {quote(deltas.name)} ({listed(deltas.columns)}) {query}", *parameters
            )

    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        right = sql.published(self.table, self.strategy.from_scratch())
        return [Comparison(self.name, list(self.columns), right, f"TABLE {quote(self.name)}")]

    def repair(self, tx: Transaction, scope: Scope) -> None:
        tx.db.lock(self._lock)
        with tx.ordinary_planner():
            self.strategy.recompute(tx)

    def forget(self, tx: Transaction, changes: Changes, subject: Subject) -> Change | None:
        if self.table.is_over:
            if self.is_fed_by(changes):  # rolled up at once, or rows would still name the erased
                self.apply(tx, changes)
                tx.db.lock(self._lock)
                with tx.ordinary_planner():
                    self.strategy.roll_up(tx)
        elif self._input == subject.history:
            erased, column = changes[self._input], subject.column
            assert isinstance(erased, FrameChange)
            if is_grouped := column.name in self.table.key:
                baseline = quote(self.strategy.baseline.name)
                names = {"relation": baseline, "field": quote(column.name), "kind": column.kind}
                tx.db.run("erase_rows", subject.values, **names)
            if is_grouped or erased.removed.height:
                self.repair(tx, Scope())
        return None

    def prune(self, tx: Transaction, horizon: datetime) -> None:
        if not self.table.is_over:
            old = (
                f"(SELECT * FROM {quote(self._input)} WHERE event_time < {literal(horizon)}) AS old"
            )
            rows = sql.of_rows(self.table, old)
            tx.db.execute(sql.added_to(self.table, self.strategy.baseline.name, rows))
            if self.table.window:
                tx.last.append(lambda: self._drop_windows(tx, horizon))

    def tick(self, tx: Transaction, complete_through: datetime | None) -> None:
        if tx.is_backfill or not self.strategy.takes_deltas:
            return
        if tx.db.lock(self._lock, "try"):
            with tx.ordinary_planner():
                self.strategy.roll_up(tx, in_turns=True)
        else:
            tx.is_unfinished = True

    def pause(self, tick_s: float) -> float | None:
        return self.strategy.pause(tick_s)

    @property
    def queues(self) -> list[str]:
        return [self.strategy.deltas.name] * self.strategy.takes_deltas

    @property
    def stored_in(self) -> str:
        return self.strategy.summary if self.table.is_quick_by_key else self._input

    def _aggregated(self, change: FrameChange) -> pl.DataFrame:
        """The processors' deltas, and our own of the events that came without."""
        if change.partials is None:
            return aggregate(self.table, change.added)
        parts, rest = (
            list(change.partials.deltas[self.name]),
            change.added.filter(~change.partials.covered),
        )
        parts += [aggregate(self.table, rest)] if rest.height else []
        return merge(self.table, pl.concat(parts)) if parts[1:] else parts[0]

    def _drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        tx.db.lock(self._lock)
        self.strategy.drop_windows(tx, horizon)
