"""The relations that the API serves: their columns, their keys and the order of their rows."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from inorder.api import wire
from inorder.postgres.database import Database
from inorder.postgres.relations import UPDATED_AT
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.frames import RECEIVED
from inorder.schemas.order import position_sql
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.stream import POSITION
from inorder.schemas.tables.base import BaseTable
from inorder.sinks.engines import engines

_ID_NAME = re.compile(r"(^id|_id|Id|ID)$")


@dataclass(frozen=True, eq=False, kw_only=True)
class Listing:
    name: str
    source: str
    """A FROM item that has `columns` and `order`."""
    columns: Columns
    key: tuple[Column, ...]
    order: tuple[Column, ...]
    has_ties: bool = False
    """Whether rows can agree in all of `order`. With none, the relation orders them."""
    ids: frozenset[str]
    """The columns that identify something."""
    time: str | None
    """The column to which a time range applies."""
    summary: str | None = None
    """A relation with an index in this order, if the rows themselves are worked out when read."""

    @property
    def has_one_row_a_key(self) -> bool:
        return self.order == self.key and not self.has_ties

    @cached_property
    def full_order(self) -> tuple[Column, ...]:
        """`order`, and then whatever else tells rows apart."""
        others = (column for column in self.columns.values() if column not in self.order)
        return (*self.order, *others) if self.order and self.has_ties else self.order

    @cached_property
    def row_json(self) -> str:
        """An expression for a row as it is answered."""
        values = (
            f"{wire.spelled(c, n in self.ids)} AS {quote(n)}" for n, c in self.columns.items()
        )
        return f"(SELECT to_json(_row.*)::text FROM (SELECT {', '.join(values)}) AS _row)"

    @cached_property
    def row_schema(self) -> dict[str, Any]:
        fields = {name: wire.json_schema(c, name in self.ids) for name, c in self.columns.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}


def of_history(stream: Stream[Any]) -> Listing:
    """In the order of its primary key."""
    key, columns = (stream.columns["event_id"],), _with_time(stream.columns, RECEIVED)
    return Listing(
        name=stream.history,
        source=quote(stream.history),
        columns=columns,
        key=key,
        order=key,
        ids=_ids(columns, [stream]),
        time="event_time",
    )


def of_key(stream: Stream[Any], fields: tuple[str, ...]) -> Listing:
    """The history in the order in which events apply, to be read a key at a time."""
    source = f"(SELECT *, {position_sql(stream)} AS {POSITION.name} FROM {quote(stream.history)})"
    return replace(
        of_history(stream),
        source=source if POSITION in stream.full_order else quote(stream.history),
        key=tuple(stream.columns[name] for name in fields),
        order=stream.full_order,
    )


def of_table(pipeline: Pipeline, table: BaseTable, columns: Columns) -> Listing:
    columns = _with_time(columns, UPDATED_AT) if table.is_stamped else columns
    read = [wire.readable(column) for column in columns.values()]
    values = ", ".join(f"{value} AS {quote(column.name)}" for column, value in read)
    columns = {column.name: column for column, _ in read}
    return Listing(
        name=table.name,
        source=f"(SELECT {values} FROM {quote(table.name)})",
        columns=columns,
        key=tuple(columns[name] for name in table.key),
        order=tuple(columns[name] for name in table.unique or table.key),
        has_ties=table.unique is None,
        ids=_ids(columns, [pipeline[name] for name in table.streams]),
        time=table.time,
    )


def of_engine(db: Database, pipeline: Pipeline, table: BaseTable) -> Listing:
    """With all that only PostgreSQL can tell. A transaction must be open."""
    (engine,) = engines(db, pipeline, [table])
    listing = of_table(pipeline, table, engine.columns)
    is_summarised = engine.stored_in != table.name and table.is_quick_by_key
    return replace(listing, summary=engine.stored_in) if is_summarised else listing


def key_fields(stream: Stream[Any], table: BaseTable) -> tuple[str, ...] | None:
    """The fields of an event that become the table's key, through any chain of tables."""
    for name, columns in table.keyed_by.items():
        if not columns or len(columns) != len(table.key):
            continue
        if name == stream.history:
            return columns
        source = stream.pipeline.tables.get(name)
        if source and source.key == columns and (fields := key_fields(stream, source)):
            return fields
    return None


def named_by_events(stream: Stream[Any]) -> dict[BaseTable, tuple[str, ...]]:
    """The tables where an event names a few rows that are quick to read, and by which fields."""
    quick = (table for table in stream.reached if table.is_quick_by_key and not table.window)
    return {table: fields for table in quick if (fields := key_fields(stream, table))}


def _ids(columns: Columns, streams: list[Stream[Any]]) -> frozenset[str]:
    keys = {name for stream in streams for name in (*stream.id_fields, *stream.key_fields)}
    for table in (table for stream in streams for table in stream.reached):
        keys.update(*table.lookups.values())
    return frozenset(name for name in columns if name in keys or _ID_NAME.search(name))


def _with_time(columns: Columns, name: str) -> Columns:
    return {**columns, name: Column(name, Kind.TIME)}
