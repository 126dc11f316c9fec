"""The engines that keep tables, and which kind of table each keeps."""

from collections.abc import Iterable, Mapping
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.relations import UPDATED_AT, StoredTable
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.errors import DeclarationError
from inorder.schemas.frames import history_columns
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import BaseTable
from inorder.schemas.tables.keyed import KeyedTable
from inorder.schemas.tables.query import QueryTable, ViewTable
from inorder.schemas.tables.totals import TotalsTable
from inorder.sinks.engines.contract import Engine
from inorder.sinks.engines.merge import MergeEngine
from inorder.sinks.engines.newest import NewestEngine
from inorder.sinks.engines.recompute import RecomputeEngine
from inorder.sinks.engines.view import ViewEngine

ENGINES: Mapping[type, type[Engine[Any]]] = {
    KeyedTable: NewestEngine,
    TotalsTable: MergeEngine,
    QueryTable: RecomputeEngine,
    ViewTable: ViewEngine,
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
    } or _readable(db, pipeline, table)
    try:
        _MADE[table] = kind_of(table).of(db, table, inputs)
    except DeclarationError as error:
        raise DeclarationError(f"table {table.name!r}: {error}") from None
    return _MADE[table]


def _readable(db: Database, pipeline: Pipeline, table: BaseTable) -> dict[str, Columns]:
    """For a table that names no input, what readers see of the histories and the tables before."""
    applied_at, updated_at = (Column(name, Kind.TIME) for name in ("applied_at", UPDATED_AT))
    found = {s.history: [*history_columns(s), applied_at] for s in pipeline.values()}
    for engine in engines(db, pipeline, pipeline.in_order[: pipeline.in_order.index(table)]):
        stored = (r for r in engine.relations() if isinstance(r, StoredTable))
        found |= {r.name: list(r.columns) for r in stored if r.name in engine.table.relations}
        found[engine.name] = [*engine.columns.values(), *[updated_at] * engine.table.is_stamped]
    return {name: {column.name: column for column in columns} for name, columns in found.items()}
