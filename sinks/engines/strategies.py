"""The ways to keep a totals view. Each reads exactly; they differ in what waits."""

from datetime import datetime
from typing import ClassVar, NamedTuple

from inorder.postgres.relations import MaterializedView, Relation, StoredTable, Trigger
from inorder.postgres.statements import listed, literal, quote, statement
from inorder.schemas.tables.totals import SIZE
from inorder.sinks.engines.contract import Transaction
from inorder.sinks.engines.totals_rows import ROWS, Evaluation
from inorder.sinks.engines.totals_sql import Shape, published

FEW_WINDOWS = 16
TURN_ROWS = 20_000
"""Of the summary, written in one turn."""
SOONEST_S, LATEST_S = 1.0, 5.0
SHARE = 0.03
"""Of the time, what rolling up one table should take, as far as those bounds allow."""


class Store(NamedTuple):
    shape: Shape
    baseline: StoredTable
    """What the events that were pruned had added."""
    summary: str

    def from_scratch(self, rows: str, *more: str) -> str:
        shape = self.shape
        return shape.merged(shape.stored(self.baseline.name), shape.of_rows(rows), *more)


class GroupBy:
    """The view adds up its input on every read. It is also what the others must equal."""

    takes_deltas: ClassVar[bool] = False

    def __init__(self, evaluation: Evaluation, lock: str) -> None:
        """`lock` is the full name of the lock on the summary."""
        self.table = table = evaluation.table
        self._evaluation, self._lock, self._input = evaluation, lock, quote(table.inputs[0].name)

        def store(shape: Shape, baseline: str, summary: str) -> Store:
            kept = StoredTable(baseline, shape.columns, unique=shape.unique, kept=shape.has_value)
            return Store(shape, kept, summary)

        name = table.name
        self.main = store(Shape(table, table.cells), f"_{name}_baseline", f"{name}_summary")
        self.stores = [self.main]
        if table.tallies:
            companion = Shape(table, table.cells[:1], table.tallies)
            self.stores.append(store(companion, f"_{name}_pruned", f"_{name}_values"))
        self.deltas = StoredTable(f"_{name}_deltas", list(table.delta_columns.values()))

    def relations(self) -> list[Relation]:
        """All but the view."""
        return [store.baseline for store in self.stores]

    def view(self) -> str:
        return self.from_scratch(self._input)

    def from_scratch(self, rows: str) -> str:
        """What the view shows when its input is the FROM item `rows`."""
        return published(self.table, *(store.from_scratch(rows) for store in self.stores))

    def recompute(self, tx: Transaction) -> None:
        """Fill the summary afresh. Sinks go on adding deltas, and readers stay exact throughout."""

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        """Move the deltas into the summary."""

    def pause(self, roll_up_s: float) -> float | None:
        return None

    def drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        for store in self.stores:
            tx.db.run("prune_windows", horizon, relation=quote(store.baseline.name))

    def _with_deltas(self) -> str:
        deltas = quote(self.deltas.name)
        totals = (s.merged(s.stored(summary), s.spread(deltas)) for s, _, summary in self.stores)
        return published(self.table, *totals)


class Deltas(GroupBy):
    """Sinks only INSERT deltas, so none waits for another on a counter."""

    takes_deltas = True

    def relations(self) -> list[Relation]:
        table = self.table
        by_time = [("window_start",)] * bool(table.by and table.window and table.window.is_fixed)
        summaries = (
            StoredTable(
                summary,
                shape.columns,
                unique=shape.unique,
                indexes=[*(() if shape.tallies else table.indexes), *by_time],
            )
            for shape, _, summary in self.stores
        )
        return [*super().relations(), self.deltas, *summaries]

    def view(self) -> str:
        return self._with_deltas()

    def recompute(self, tx: Transaction) -> None:
        # One statement, so one snapshot: the deltas that go are those of the rows that are counted.
        steps = [f"_drained AS (DELETE FROM {quote(self.deltas.name)})"]
        for number, store in enumerate(self.stores):
            summary = quote(store.summary)
            tx.db.execute(f"DELETE FROM {summary}")  # TRUNCATE would look empty to older snapshots
            refill = statement(
                "refill_summary",
                step=f"_refilled{number}",
                summary=summary,
                columns=listed(store.shape.columns),
                totals=store.from_scratch(ROWS),
            )
            steps.append(refill)
        rest = f", {', '.join(steps)}{self._evaluation.listing(is_whole=True)} SELECT"
        self._evaluation.run(tx, self._evaluation.stored(), rest)

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        """With `in_turns`, where each delta stands for very many windows, only the groups that
        have waited longest move. The others' deltas are merged."""
        table, stores = self.table, list(enumerate(self.stores))
        overlap = table.window.overlap if table.window else 1
        moving = "_drained" if overlap == 1 else "_moving"
        turns = max(1, TURN_ROWS // overlap) if in_turns and overlap > FEW_WINDOWS else 2**62
        cells = (f"{c.merge}({listed([c.column])}) AS {listed([c.column])}" for c in table.cells)
        empty = f"{SIZE} = 0" if table.is_over else "false"
        ((any_left, *emptied),) = tx.db.run(
            "roll_up" if overlap == 1 else "roll_up_hopping",
            deltas=quote(self.deltas.name),
            additions=", ".join(
                shape.added_to(summary, shape.spread(moving), f"_merged{n}")
                for n, (shape, _, summary) in stores
            ),
            emptied=", ".join(
                f"(SELECT array_agg(ctid)::text FROM _merged{n} WHERE {empty})" for n, _ in stores
            ),
            by=listed(table.by) or "true",
            group=listed(table.delta_group),
            cells=", ".join(cells),
            columns=listed(self.deltas.columns),
            turns=str(turns),
        )
        for store, places in zip(self.stores, emptied, strict=True):
            if places:
                tx.db.run("delete_places", places, relation=quote(store.summary))
        tx.is_unfinished |= any_left

    def pause(self, roll_up_s: float) -> float | None:
        return max(SOONEST_S, min(roll_up_s / SHARE, LATEST_S))  # longer would make more to do

    def drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        super().drop_windows(tx, horizon)
        self.roll_up(tx)
        for store in self.stores:
            tx.db.run("prune_windows", horizon, relation=quote(store.summary))


class ByTrigger(Deltas):
    """A trigger on the history upserts the summary, so sinks wait for each other on its rows."""

    takes_deltas = False

    def relations(self) -> list[Relation]:
        table, (shape, _, summary) = self.table, self.main
        add = shape.upsert(summary, shape.of_rows("_inserted"))
        body = statement("trigger_body", lock=literal(self._lock), add_inserted=add)
        return [*super().relations(), Trigger(f"_{table.name}_keep", table.inputs[0].name, body)]

    def pause(self, roll_up_s: float) -> float | None:
        return None


class Materialized(GroupBy):
    """The summary is all but the deltas, so that the two are exact whenever it is refreshed."""

    takes_deltas = True

    def relations(self) -> list[Relation]:
        shape, baseline, name = self.main
        pending = shape.negated(shape.spread(quote(self.deltas.name)))
        query, unique = self.main.from_scratch(self._input, pending), shape.unique or [SIZE]
        return [baseline, self.deltas, MaterializedView(name, query, unique, self.table.indexes)]

    def view(self) -> str:
        return self._with_deltas()

    def recompute(self, tx: Transaction) -> None:
        if not tx.is_backfill:  # the summary is then yet to be made
            self.roll_up(tx)

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        tx.db.execute(f"DELETE FROM {quote(self.deltas.name)}")
        tx.db.execute(f"REFRESH MATERIALIZED VIEW CONCURRENTLY {quote(self.main.summary)}")

    def pause(self, roll_up_s: float) -> float | None:
        return max(SOONEST_S, roll_up_s / SHARE)

    def drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        super().drop_windows(tx, horizon)
        self.roll_up(tx)


STRATEGIES: dict[str, type[GroupBy]] = {
    "deltas": Deltas,
    "trigger": ByTrigger,
    "materialized": Materialized,
    "group-by": GroupBy,
}
