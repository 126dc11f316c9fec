"""The statements that run a `Query`'s SELECT for some keys, and the rows that they report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import (
    Parameters,
    defined,
    listed,
    literal,
    quote,
    sql_type,
    statement,
    type_name,
)
from inorder.postgres.transfer import bound
from inorder.schemas.columns import GROUPABLE, Column, Columns, Kind, find
from inorder.schemas.errors import DeclarationError
from inorder.schemas.frames import RECEIVED
from inorder.schemas.order import order_sql
from inorder.schemas.tables.base import Input
from inorder.schemas.tables.query import QueryTable
from inorder.sinks.engines import user_sql
from inorder.sinks.engines.contract import SIGN, Change

MAX_INDEXED_BYTES = 2_000

_UNBOUNDED = (Kind.TEXT, Kind.JSON, Kind.DECIMAL)
# Stored as the types that fields have, so that they can be keys and be summed.
_WIDENED = {
    **dict.fromkeys(("smallint", "integer"), Kind.INTEGER),
    **dict.fromkeys(("character varying", "bpchar", "name"), Kind.TEXT),
}


@dataclass(frozen=True)
class SpelledChange(Change):
    """Rows of any types, which only PostgreSQL reads."""

    parts: Sequence[Mapping[str, str]]
    """Each has, for every column and for `_sign`, the text of an array of its values' texts."""

    def rows(self, columns: Sequence[Column], parameters: Parameters) -> str:
        columns = [*columns, SIGN]
        values = ", ".join(f"{quote(c.name)}::{sql_type(c)} AS {quote(c.name)}" for c in columns)
        arrays = (
            ", ".join(parameters.bind(part[column.name], "text[]") for column in columns)
            for part in self.parts
        )
        return " UNION ALL ".join(
            f"SELECT {values} FROM unnest({each}) AS given ({listed(columns)})" for each in arrays
        )


class Select:
    """A query's SQL, checked against its inputs. Raises `DeclarationError`."""

    def __init__(self, db: Database, table: QueryTable, inputs: Mapping[str, Columns]) -> None:
        self.table, self.key = table, table.key_columns(inputs)
        self.inputs = {
            s.name: [*inputs[s.name].values(), *[Column(RECEIVED, Kind.TIME)] * bool(s.stream)]
            for s in table.inputs
        }
        """What the SELECT sees."""
        given = user_sql.by_name(user_sql.columns(db, table.sql, self.inputs))
        self._given = {name: _widened(column) for name, column in given.items()}
        self.columns = {column.name: column for column in self.key}
        for name, column in self._given.items():
            if type_name(self.columns.setdefault(name, column)) != type_name(column):
                raise DeclarationError(
                    f"its SQL gives a column {name!r}, which is not its key of that name; "
                    "rename it with AS."
                )
        for name in (name for index in table.indexes for name in index):
            find(self.columns, name, "indexes")
        unbounded = {n for n, c in self.columns.items() if c.kind in _UNBOUNDED} - {*table.key}
        self.limited = sorted({i for i in (*table.indexes, *table.read_by) if unbounded & {*i}})
        """The indexes for which a row can be too long."""
        times = {n for n, c in self.columns.items() if c.kind in (Kind.TIME, Kind.DATE)}
        self.timed = sorted(times & {name for key in table.read_by for name in key} - {*table.key})
        """The times by which other queries look rows up. Keys pass through frames."""
        self._query = user_sql.over({s.name: self._input(s) for s in table.inputs}, table.sql)

    def differing(
        self, keys: pl.DataFrame, failed: Sequence[int], *, may_lack_rows: bool
    ) -> tuple[str, Parameters]:
        """The CTE `_differing`, of the rows that keys have gained and lost, and its parameters.

        The keys at the places in `failed` have no result.
        """
        parameters = Parameters()
        given = wanted = bound(keys, self.key, parameters)
        if failed:
            wanted = bound(keys.filter(~pl.int_range(pl.len()).is_in(failed)), self.key, parameters)
        return statement(
            "differing_rows",
            results=self._results(wanted, may_lack_rows),
            given=given,
            identity=_identity(self.columns.values()),
            table=quote(self.table.name),
            columns=listed(self.columns.values()),
            own_key=listed(self.key, "own"),
            given_key=listed(self.key, "given"),
        ), parameters

    def failures(self, db: Database, keys: pl.DataFrame) -> dict[int, str]:
        """Runs it for each key apart. Gives the place of each on which it fails, and why."""
        arrays = ", ".join(f"ARRAY[{listed([column], '_tried')}]" for column in self.key)
        block = statement(
            "try_each_key",
            key=defined(self.key),
            columns=listed(self.columns.values()),
            results=self._results(f"unnest({arrays}) AS given ({listed(self.key)})", True),
        )
        parameters = Parameters()
        given = bound(keys, self.key, parameters)
        db.run("set_keys_to_try", *parameters, given=given)
        db.execute(f"DO {literal(block + ';')}")
        reasons = db.value("reasons_of_keys")
        return {place: reason for place, reason in enumerate(reasons) if reason is not None}

    def largest(self, db: Database, keys: pl.DataFrame) -> tuple[int, int]:
        """The most input rows that one of the keys has, and its place."""
        counts = (f"(SELECT count(*) {self._from(source)})" for source in self.table.inputs)
        parameters = Parameters()
        given = bound(keys, self.key, parameters)
        ((rows, place),) = db.run("largest_key", *parameters, rows=" + ".join(counts), given=given)
        return rows, place

    def _results(self, given: str, may_lack_rows: bool) -> str:
        exists = (f"EXISTS (SELECT {self._from(source)} OFFSET 0)" for source in self.table.inputs)
        return statement(
            "results_of_keys",
            values=", ".join(f"{self._value(name)} AS {quote(name)}" for name in self.columns),
            fault=self._fault,
            given=given,
            is_wanted=" OR ".join(exists) if may_lack_rows else "true",
            query=self._query,
        )

    def _value(self, name: str) -> str:
        of = "given" if name in self.table.key else "result"
        return f"{of}.{quote(name)}::{sql_type(self.columns[name])}"

    @property
    def _fault(self) -> str:
        """An expression for why a row cannot be stored, or null."""
        faults = {
            f"result.{quote(name)}::{sql_type(self.columns[name])} <> {self._value(name)}": (
                f"{name}: it differs from the key of that name; rename it with AS"
            )
            for name in self.table.key
            if name in self._given
        }
        for index in self.limited:
            size = f"octet_length(concat({', '.join(map(self._value, index))}))"
            faults[f"{size} > {MAX_INDEXED_BYTES}"] = (
                f"{', '.join(index)}: too long to index; the limit is {MAX_INDEXED_BYTES} bytes"
            )
        for name in self.timed:
            faults[f"extract(year FROM {self._value(name)}) NOT BETWEEN 1 AND 9999"] = (
                f"{name}: it is another query's key, and must be in the years 1 to 9999"
            )
        cases = " ".join(f"WHEN {test} THEN {literal(why)}" for test, why in faults.items())
        return f"CASE {cases} END" if cases else "NULL::text"

    def _from(self, source: Input) -> str:
        own = ", ".join(f"own.{quote(name)}" for name in self.table.per[source.name])
        return f"FROM {quote(source.name)} AS own WHERE ({own}) = ({listed(self.key, 'given')})"

    def _input(self, source: Input) -> str:
        """A key's rows in an order that does not depend on how they are stored."""
        columns, per = self.inputs[source.name], self.table.per[source.name]
        if source.stream:
            order = [] if "event_id" in per else order_sql(source.stream)
        elif source.columns:
            order = [quote(name) for name in source.key if name not in per]
        else:  # a query, whose key comes first among its columns and may have several rows
            order = [_identity(columns)]
        ordered = f"ORDER BY {', '.join(order)}" if order else ""
        return f"SELECT {listed(columns)} {self._from(source)} {ordered} OFFSET 0"


def _identity(columns: Iterable[Column]) -> str:
    """What sorts rows apart unless they are identical: json has no equality, and 1.0 = 1.00."""
    return ", ".join(
        quote(c.name) + '::text COLLATE "C"' * (type_name(c) not in GROUPABLE) for c in columns
    )


def _widened(column: Column) -> Column:
    if type_name(column).removesuffix("[]") in ("record", "void"):
        raise DeclarationError(
            f"its column {column.name!r} is a {type_name(column)}, which no table can store; "
            "select its parts, or wrap it in to_jsonb()."
        )
    kind = _WIDENED.get(type_name(column))
    return Column(column.name, kind, optional=True) if kind else column
