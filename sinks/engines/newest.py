"""Keeps a keyed table in which the newest event decides, and whose old rows nobody needs.

One conditional upsert is then right in any order, so a key is never read and has no hidden state.
"""

from collections.abc import Mapping

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation
from inorder.postgres.statements import assigned, listed, quote
from inorder.postgres.transfer import as_rows, copy_in, stored_among
from inorder.schemas.columns import Columns
from inorder.schemas.frames import among, matching, names
from inorder.schemas.order import with_position
from inorder.schemas.tables.base import Description
from inorder.schemas.tables.keyed import KeyedTable
from inorder.sinks.engines.contract import (
    Change,
    Changes,
    Comparison,
    FrameChange,
    Scope,
    Transaction,
)
from inorder.sinks.engines.fold import FoldEngine
from inorder.sinks.engines.folding import ABSENT
from inorder.sinks.engines.keys import having
from inorder.sinks.engines.refolding import Refolded

MANY_ROWS = 2_000


class NewestEngine(FoldEngine):
    @classmethod
    def of(cls, db: Database, table: KeyedTable, inputs: Mapping[str, Columns]) -> FoldEngine:
        is_blind = table.newest_wins and not (table.feed or table.read_by)
        return (cls if is_blind else FoldEngine)(db, table, inputs)

    @property
    def description(self) -> Description:
        return super().description | {"upserts": True}

    def relations(self) -> list[Relation]:
        return [self.checkpoints, self.visible]

    def apply(self, tx: Transaction, changes: Changes) -> Change | None:
        table, (source,) = self.table, self.table.sources
        change, order = changes[source.stream.history], source.stream.full_order
        assert isinstance(change, FrameChange)
        events = with_position(source.stream, matching(change.added, source.where))
        needed = dict.fromkeys([*self.key, *names(table.reads(source))])
        events = events[list(needed)].drop_nulls(self.key).sort(names(order))
        key = pl.struct(self.key) if self.key[1:] else pl.col(self.key[0])
        rows = table.newest_rows(events.filter(key.is_last_distinct()).sort(self.key))
        if tx.optimistic and rows.height >= MANY_ROWS and not self.key[1:]:
            # New keys go by COPY, at half the cost of an upsert.
            known = among(rows, stored_among(tx.db, self.name, source.key[0], rows))
            copy_in(tx.db, self.name, rows.filter(~known), self.visible.columns)
            rows = rows.filter(known)
        if rows.height:
            given, arrays = as_rows(rows, self.visible.columns)
            tx.db.run(
                "upsert_newest",
                *arrays,
                given=given,
                table=quote(self.name),
                key=listed(source.key),
                columns=listed(self.visible.columns),
                assignments=assigned(table.row, "excluded"),
                stored_order=listed(order, "stored"),
                new_order=listed(order, "excluded"),
            )
        return None

    def _lock(self, tx: Transaction, keys: pl.DataFrame) -> pl.DataFrame:
        return self._read(tx, self.visible, keys[self.key].sort(self.key), "FOR NO KEY UPDATE")

    def _note(
        self, tx: Transaction, checkpoints: pl.DataFrame | None, anomalies: pl.DataFrame | None
    ) -> None:
        """An upsert would not keep checkpoints up to date, and refuses no event."""

    def _write(self, tx: Transaction, before: pl.DataFrame, after: pl.DataFrame) -> Change | None:
        self._merge(tx, self.visible, having(after, before[self.key]), ABSENT)
        new = having(after, before[self.key], wanted=False)
        copy_in(tx.db, self.name, self.folder.rows(new), self.visible.columns)
        return None

    def _compared(self, scope: Scope, right: Refolded) -> list[Comparison]:
        return super()._compared(scope, right)[:1]
