"""The engines that keep tables, and which kind of table each keeps."""

from collections.abc import Iterable, Mapping
from typing import Any

from inorder.postgres.database import Database
from inorder.schemas.columns import Columns
from inorder.schemas.errors import DeclarationError
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import BaseTable
from inorder.schemas.tables.keyed import KeyedTable
from inorder.schemas.tables.totals import TotalsTable
from inorder.sinks.engines.contract import Engine
from inorder.sinks.engines.merge import MergeEngine
from inorder.sinks.engines.newest import NewestEngine

ENGINES: Mapping[type, type[Engine[Any]]] = {
    KeyedTable: NewestEngine,
    TotalsTable: MergeEngine,
}

_MADE: dict[BaseTable, Engine[Any]] = {}


def engines(db: Database, pipeline: Pipeline, tables: Iterable[BaseTable]) -> list[Engine[Any]]:
    """The engines of some of a pipeline's tables. A transaction must be open."""
    return [_MADE.get(table) or _make(db, pipeline, table) for table in tables]


def kind_of(table: BaseTable) -> type[Engine[Any]]:
    (engine,) = (engine for kind, engine in ENGINES.items() if isinstance(table, kind))
    return engine


def _make(db: Database, pipeline: Pipeline, table: BaseTable) -> Engine[Any]:
    inputs: dict[str, Columns] = {
        source.name: source.columns
        or engines(db, pipeline, [pipeline.tables[source.name]])[0].columns
        for source in table.inputs
    }
    try:
        _MADE[table] = kind_of(table).of(db, table, inputs)
    except DeclarationError as error:
        raise DeclarationError(f"table {table.name!r}: {error}") from None
    return _MADE[table]
