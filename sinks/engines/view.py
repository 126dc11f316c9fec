"""Keeps a `View`, which only has to be installed."""

from collections.abc import Mapping
from datetime import datetime

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation, View
from inorder.postgres.statements import listed
from inorder.schemas.columns import Columns
from inorder.schemas.tables.base import Description
from inorder.schemas.tables.query import ViewTable
from inorder.sinks.engines import user_sql
from inorder.sinks.engines.contract import Changes, Comparison, Engine, Scope, Transaction


class ViewEngine(Engine[ViewTable]):
    def __init__(self, db: Database, table: ViewTable, inputs: Mapping[str, Columns]) -> None:
        """`inputs` are all the pipeline's relations that it could read."""
        super().__init__(db, table, inputs)
        stubs = {name: columns.values() for name, columns in inputs.items()}
        self.columns = user_sql.by_name(user_sql.columns(db, table.sql, stubs))

    @property
    def description(self) -> Description:
        return self.table.description | {"columns": user_sql.types(self.columns.values())}

    def relations(self) -> list[Relation]:
        """Columns are named, since `*` would also give those that a table has for itself."""
        query = f"SELECT {listed(self.columns.values())} FROM ({self.table.sql}\n) AS result"
        return [View(self.name, query)]

    def apply(self, tx: Transaction, changes: Changes) -> None:
        return None

    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        return []

    def repair(self, tx: Transaction, scope: Scope) -> None:
        return None
