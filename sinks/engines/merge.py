"""Keeps `Totals`, whose parts add up in any order."""

from collections.abc import Mapping
from datetime import datetime

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation, View
from inorder.postgres.statements import Parameters, listed, literal, quote
from inorder.postgres.transfer import copy_in
from inorder.processors.aggregate import aggregate, merge, too_long
from inorder.schemas.columns import Columns
from inorder.schemas.errors import DeclarationError
from inorder.schemas.tables.base import Description
from inorder.schemas.tables.terms import type_of
from inorder.schemas.tables.totals import TotalsTable
from inorder.schemas.windows import zone_sql
from inorder.sinks.engines import user_sql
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
from inorder.sinks.engines.totals_rows import ANOMALY, ROWS, Evaluation
from inorder.sinks.engines.totals_sql import Shape


class MergeEngine(Engine[TotalsTable]):
    in_memory = staticmethod(merge_in_memory)

    def __init__(self, db: Database, table: TotalsTable, inputs: Mapping[str, Columns]) -> None:
        super().__init__(db, table, inputs)
        self._lock = f"summary {table.name}"
        self._input = table.inputs[0].name
        self._evaluation = Evaluation(db, table, inputs[self._input])
        self.typed = self._evaluation.table
        self.columns = self.typed.shown
        self.strategy = STRATEGIES[table.strategy](self._evaluation, db.lock_name(self._lock))

    @property
    def description(self) -> Description:
        return self.table.description | {
            "columns": {n: type_of(c) for n, c in self.columns.items()}
        }

    def check(self, db: Database) -> None:
        if zone := self.table.window and self.table.window.zone:
            with user_sql.attempt(db) as tried:
                db.run("try_zone", zone=zone_sql(zone))
            if tried.failure:
                raise DeclarationError(
                    f"PostgreSQL does not know the zone {zone!r}; use a name from its "
                    "pg_timezone_names, or update its time-zone data."
                )
        self._evaluation.check(db)

    def relations(self) -> list[Relation]:
        return [*self.strategy.relations(), View(self.name, self.strategy.view())]

    def apply(self, tx: Transaction, changes: Changes) -> None:
        change, deltas = changes[self._input], self.strategy.deltas
        if self.table.is_aggregated:
            assert isinstance(change, FrameChange)
            copy_in(tx.db, deltas.name, self._aggregated(change), deltas.columns)
            if self.table.has_anomalies and (left := too_long(self.table, change.added)).height:
                self._add_deltas(tx, FrameChange(left, left.clear()))  # which only lists them
        elif self.strategy.takes_deltas:
            self._add_deltas(tx, change)

    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        evaluation, rows = self._evaluation, self._evaluation.stored()
        can_fail = self.typed.has_anomalies
        may_fail = can_fail and evaluation.run(tx, rows, f"SELECT count(*) FROM {ROWS}")
        prefix = evaluation.prefix(rows, may_fail=may_fail)
        right = f"{prefix} {self.strategy.from_scratch(ROWS)}"
        totals = Comparison(self.name, list(self.columns), right, f"TABLE {quote(self.name)}")
        noted = f"SELECT * FROM anomalies WHERE table_name = {literal(self.name)}"
        failed = Comparison("anomalies", ANOMALY, f"{prefix} TABLE _failed", noted)
        return [totals, failed] if can_fail else [totals]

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
            erased = changes[self._input]
            assert isinstance(erased, FrameChange)
            if self._erase_from_baselines(tx, subject) or erased.removed.height:
                self.repair(tx, Scope())
        return None

    def prune(self, tx: Transaction, horizon: datetime) -> None:
        if self.table.is_over:
            return
        steps = (
            shape.added_to(baseline.name, shape.of_rows(ROWS), f"_kept{number}")
            for number, (shape, baseline, _) in enumerate(self.strategy.stores)
        )
        old = self._evaluation.stored(f"event_time < {literal(horizon)}")
        self._evaluation.run(tx, old, f", {', '.join(steps)} SELECT")
        tx.db.run("use_any_plan")
        # Later events may still fall into an old window that goes by another time.
        if (time := self.table.time_source) and time.name == "event_time":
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
        return self.strategy.main.summary if self.table.is_quick_by_key else self._input

    def _add_deltas(self, tx: Transaction, change: Change) -> None:
        table, evaluation, deltas = self.typed, self._evaluation, self.strategy.deltas
        given = Shape(table, table.cells, table.tallies).deltas_of(ROWS, signed=table.is_over)
        insert = f"INSERT INTO {quote(deltas.name)} ({listed(deltas.columns)}) {given}"
        rest, parameters = f"{evaluation.listing(is_whole=False)} {insert}", Parameters()
        rows = change.rows(evaluation.read, parameters)
        evaluation.run(tx, rows, rest, *parameters, is_bounded=True)

    def _erase_from_baselines(self, tx: Transaction, subject: Subject) -> bool:
        """Returns whether they keep the field as it is. A group made by an expression stays: it
        may well be others' too."""
        table, is_kept = self.typed, False
        for shape, baseline, _ in self.strategy.stores:
            sources = {**table.sources, **{t.column.name: t.source for t in shape.tallies}}
            for name in (n for n, c in sources.items() if c and c.name == subject.column.name):
                names = {"relation": quote(baseline.name), "field": quote(name)}
                tx.db.run("erase_rows", subject.values, kind=subject.column.kind, **names)
                is_kept = True
        return is_kept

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
