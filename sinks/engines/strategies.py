"""The ways to keep a totals view. Each reads exactly; they differ in what waits."""

from datetime import datetime
from typing import ClassVar

from inorder.postgres.relations import MaterializedView, Relation, StoredTable, Trigger
from inorder.postgres.statements import listed, literal, quote, statement
from inorder.schemas.tables.totals import SIZE, TotalsTable
from inorder.sinks.engines import totals_sql as sql
from inorder.sinks.engines.contract import Transaction

FEW_WINDOWS = 16
TURN_ROWS = 20_000
"""Of the summary, written in one turn."""
SOONEST_S, LATEST_S = 1.0, 5.0
SHARE = 0.03
"""Of the time, what rolling up one table should take, as far as those bounds allow."""


class GroupBy:
    """The view adds up its input on every read. It is also what the others must equal."""

    takes_deltas: ClassVar[bool] = False

    def __init__(self, table: TotalsTable, lock: str) -> None:
        """`lock` is the full name of the lock on the summary."""
        self.table, self._lock = table, lock
        name, self._stored = table.name, [*table.group, *(cell.column for cell in table.cells)]
        self.baseline = StoredTable(
            f"_{name}_baseline", self._stored, unique=table.unique, kept="true"
        )
        """What the events that were pruned had added."""
        self.deltas = StoredTable(f"_{name}_deltas", list(table.delta_columns.values()))
        self.summary = f"{name}_summary"

    def relations(self) -> list[Relation]:
        """All but the view."""
        return [self.baseline]

    def totals(self) -> str:
        """What the view shows, with the stored columns."""
        return self.from_scratch()

    def from_scratch(self, *more: str) -> str:
        table = self.table
        rows = sql.of_rows(table, quote(table.inputs[0].name))
        return sql.merged(table, sql.stored(table, self.baseline.name), rows, *more)

    def recompute(self, tx: Transaction) -> None:
        """Fill the summary afresh. Sinks go on adding deltas, and readers stay exact throughout."""

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        """Move the deltas into the summary."""

    def pause(self, roll_up_s: float) -> float | None:
        return None

    def drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        tx.db.run("prune_windows", horizon, relation=quote(self.baseline.name))

    def _with_deltas(self) -> str:
        pending = sql.spread(self.table, quote(self.deltas.name))
        return sql.merged(self.table, sql.stored(self.table, self.summary), pending)

    @property
    def _indexes(self) -> list[tuple[str, ...]]:
        table = self.table
        return [*table.indexes, *[("window_start",)] * bool(table.window and table.by)]


class Deltas(GroupBy):
    """Sinks only INSERT deltas, so none waits for another on a counter."""

    takes_deltas = True

    def relations(self) -> list[Relation]:
        summary = StoredTable(
            self.summary, self._stored, unique=self.table.unique, indexes=self._indexes
        )
        return [self.baseline, self.deltas, summary]

    def totals(self) -> str:
        return self._with_deltas()

    def recompute(self, tx: Transaction) -> None:
        summary = quote(self.summary)
        tx.db.execute(f"DELETE FROM {summary}")  # TRUNCATE would look empty to older snapshots
        tx.db.run(
            "refill_summary",
            summary=summary,
            deltas=quote(self.deltas.name),
            columns=sql.stored_columns(self.table),
            totals=self.from_scratch(),
        )

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        """With `in_turns`, where each delta stands for very many windows, only the groups that
        have waited longest move. The others' deltas are merged."""
        table, deltas = self.table, quote(self.deltas.name)
        overlap = table.window.overlap if table.window else 1
        if overlap == 1:
            add = sql.added_to(table, self.summary, sql.spread(table, "_drained"))
            query = statement("roll_up", add=add, deltas=deltas)
        else:
            turns = max(1, TURN_ROWS // overlap) if in_turns and overlap > FEW_WINDOWS else 2**62
            cells = (
                f"{c.merge}({listed([c.column])}) AS {listed([c.column])}" for c in table.cells
            )
            query = statement(
                "roll_up_hopping",
                add=sql.added_to(table, self.summary, sql.spread(table, "_moving")),
                by=listed(table.by) or "true",
                group=listed(table.delta_group),
                cells=", ".join(cells),
                columns=listed(self.deltas.columns),
                turns=str(turns),
                deltas=deltas,
            )
        emptied, any_left = tx.db.execute(query).fetchone() or (None, False)
        if emptied:
            tx.db.run("delete_places", emptied, relation=quote(self.summary))
        tx.is_unfinished |= any_left

    def pause(self, roll_up_s: float) -> float | None:
        return max(SOONEST_S, min(roll_up_s / SHARE, LATEST_S))  # longer would make more to do

    def drop_windows(self, tx: Transaction, horizon: datetime) -> None:
        super().drop_windows(tx, horizon)
        self.roll_up(tx)
        tx.db.run("prune_windows", horizon, relation=quote(self.summary))


class ByTrigger(Deltas):
    """A trigger on the history upserts the summary, so sinks wait for each other on its rows."""

    takes_deltas = False

    def relations(self) -> list[Relation]:
        table = self.table
        add = sql.added_to(table, self.summary, sql.of_rows(table, "_inserted"))
        body = statement("trigger_body", lock=literal(self._lock), add_inserted=add)
        return [*super().relations(), Trigger(f"_{table.name}_keep", table.inputs[0].name, body)]

    def pause(self, roll_up_s: float) -> float | None:
        return None


class Materialized(GroupBy):
    """The summary is all but the deltas, so that the two are exact whenever it is refreshed."""

    takes_deltas = True

    def relations(self) -> list[Relation]:
        pending = sql.negated(self.table, sql.spread(self.table, quote(self.deltas.name)))
        query, unique = self.from_scratch(pending), self.table.unique or [SIZE]
        summary = MaterializedView(self.summary, query, unique, self.table.indexes)
        return [self.baseline, self.deltas, summary]

    def totals(self) -> str:
        return self._with_deltas()

    def recompute(self, tx: Transaction) -> None:
        if not tx.is_backfill:  # the summary is then yet to be made
            self.roll_up(tx)

    def roll_up(self, tx: Transaction, *, in_turns: bool = False) -> None:
        tx.db.execute(f"DELETE FROM {quote(self.deltas.name)}")
        tx.db.execute(f"REFRESH MATERIALIZED VIEW CONCURRENTLY {quote(self.summary)}")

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
