"""The relations that the API serves, and the query for a page of one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from psycopg import errors

from inorder.api import wire
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, quote
from inorder.schemas import InorderError, Stream
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.frames import RECEIVED
from inorder.sinks.registry import OutdatedError

READ_TIMEOUT_S = 10
_ID_NAME = re.compile(r"(^id|_id|Id|ID)$")

Row = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    """Values are in their stored form."""

    equal: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For each column, the values of which it must have one."""
    since: str | None = None
    until: str | None = None
    after: Sequence[Any] | None = None
    """The sort position of the last row already seen."""
    descending: bool = False
    limit: int | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """A relation, in an order in which no two rows tie."""

    name: str
    columns: Columns
    order: tuple[Column, ...]
    ids: frozenset[str]
    """The columns that identify something."""
    key: Column | None
    time: str | None
    """The column to which a time range applies."""

    @property
    def has_one_row_a_key(self) -> bool:
        return self.order == (self.key,)

    def select(self, db: Database, selection: Selection) -> list[Row]:
        """Runs in the caller's transaction. Gives rows as they are spelled in JSON."""
        query, parameters = self._query(selection)
        db.execute(f"SET LOCAL statement_timeout = '{READ_TIMEOUT_S}s'")
        try:
            rows = [dict(zip(self.columns, r, strict=True)) for r in db.execute(query, *parameters)]
        except errors.QueryCanceled:
            raise InorderError(
                f"Reading {self.name} took over {READ_TIMEOUT_S} s; filter it by its key."
            ) from None
        except errors.UndefinedColumn:
            raise OutdatedError(
                f"The database has another declaration of {self.name}; run `inorder migrate`, "
                "or start again with the current INORDER_STREAMS."
            ) from None
        for name, spell in self._spellers.items():
            for row in rows:
                row[name] = None if row[name] is None else spell(row[name])
        return rows

    @cached_property
    def row_schema(self) -> dict[str, Any]:
        fields = {name: wire.json_schema(c, name in self.ids) for name, c in self.columns.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}

    @cached_property
    def _spellers(self) -> dict[str, Any]:
        found = {name: wire.speller(c, name in self.ids) for name, c in self.columns.items()}
        return {name: spell for name, spell in found.items() if spell}

    def _query(self, selection: Selection) -> tuple[str, list[Any]]:
        parameters: list[Any] = []

        def bind(value: Any, kind: str) -> str:
            parameters.append(value)
            return f"${len(parameters)}::{kind}"

        tests = []
        for name, values in selection.equal.items():
            kind = self.columns[name].kind
            # A plain `=` lets an index on several columns give the order too.
            one_of = (
                bind(values[0], kind) if len(values) == 1 else f"ANY({bind(values, kind + '[]')})"
            )
            tests.append(f"{quote(name)} = {one_of}")
        for sign, time in ((">=", selection.since), ("<", selection.until)):
            if time and self.time:
                tests.append(f"{quote(self.time)} {sign} {bind(time, Kind.TIME)}")
        if selection.after is not None:
            pairs = zip(self.order, selection.after, strict=True)
            bound = [(c, None if value is None else bind(value, c.kind)) for c, value in pairs]
            tests.append(_beyond(bound, selection.descending))
        direction = " DESC" if selection.descending else ""
        order = ", ".join(quote(column.name) + direction for column in self.order)
        query = (
            f"SELECT {listed(self.columns.values())} FROM {quote(self.name)} "
            f"WHERE {' AND '.join(tests) or 'true'} {order and 'ORDER BY'} {order} "
            f"LIMIT {bind(selection.limit, Kind.INTEGER)}"
        )
        return query, parameters


def _beyond(position: Sequence[tuple[Column, str | None]], descending: bool) -> str:
    """The test for rows that sort after `position`. Null is the greatest value, as in ORDER BY."""
    if not position:
        return "false"
    (column, value), rest = position[0], _beyond(position[1:], descending)
    name, sign = quote(column.name), "<" if descending else ">"
    if value is None:
        return f"({name} IS NULL AND {rest}{f' OR {name} IS NOT NULL' * descending})"
    nulls = f" OR {name} IS NULL" * (column.optional and not descending)
    return f"({name} {sign}= {value} AND ({name} {sign} {value} OR {rest}){nulls})"


def listings(stream: Stream[Any]) -> dict[str, Listing]:
    """The stream's tables, and its history in the order of its primary key."""
    keys = {
        stream.id,
        *stream.key_fields,
        *(n for t in stream.reached for k in t.lookups.values() for n in k),
    }
    event_id, columns = stream.columns["event_id"], _with_time(stream.columns, RECEIVED)
    ids = frozenset(name for name in stream.columns if name in keys or _ID_NAME.search(name))
    found = [Listing(stream.history, columns, (event_id,), ids, event_id, "event_time")]
    for table in stream.owned:
        if table.columns and table.unique is not None:
            columns = _with_time(table.columns, "updated_at") if table.is_stamped else table.columns
            key = columns[table.key[0]] if len(table.key) == 1 else None
            order = tuple(columns[name] for name in table.unique)
            found.append(Listing(table.name, columns, order, ids, key, table.time))
    return {listing.name: listing for listing in found}


def timeline(stream: Stream[Any], key: Column) -> Listing:
    """The history in the order in which events apply, to be read a key at a time."""
    return replace(listings(stream)[stream.history], order=stream.order, key=key)


def _with_time(columns: Columns, name: str) -> Columns:
    return {**columns, name: Column(name, Kind.TIME)}
