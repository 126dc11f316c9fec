"""Evaluates a totals table's SQL on its input's rows, and sets aside those on which it fails.

A statement first counts on there being no such row. If it fails, it is run again in a form that
tries the rows beforehand. Either form is one statement, and so reads one snapshot.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import listed, literal, quote, sql_type, statement
from inorder.processors.aggregate import MAX_BYTES, TOO_LONG
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.errors import DeclarationError
from inorder.schemas.frames import RECEIVED
from inorder.schemas.tables.terms import INTERVAL, TIMESTAMP, type_of
from inorder.schemas.tables.totals import TotalsTable
from inorder.sinks.engines import user_sql
from inorder.sinks.engines.contract import SIGN, Transaction

ROWS = "_rows"
"""The WITH query that has the rows which pass `where` and do not fail, and their expressions."""
ANOMALY = ("key", "event_id", "event_time", "reason")
"""The columns of the WITH query `_failed`, beside `_sign`."""

_STUB = "its own row"  # as the errors of `user_sql` call it
_LATERAL = re.compile(r"^\s*lateral\b", re.IGNORECASE)
_YEARS = "BETWEEN '0001-01-02' AND '9999-12-31'", "a time outside the years 1 to 9999"
_LIMITS: dict[str, tuple[str, str]] = {
    Kind.FLOAT: ("<> ALL ('{NaN,Infinity,-Infinity}')", "not a finite number"),
    Kind.DECIMAL: ("BETWEEN -1e1000 AND 1e1000", "not a finite number of at most 1,000 digits"),
    INTERVAL: ("BETWEEN '-10000 years' AND '10000 years'", "longer than 10,000 years"),
    **dict.fromkeys((Kind.TIME, Kind.DATE, TIMESTAMP), _YEARS),
}


class Evaluation:
    def __init__(self, db: Database, table: TotalsTable, columns: Columns) -> None:
        """`columns` are those of the table's input."""
        self._input, each = table.inputs[0], table.declared.each
        self._visible = list(columns.values())
        self._visible += [Column(RECEIVED, Kind.TIME)] * (not table.is_over)
        self._each = f", LATERAL {_LATERAL.sub('', each)}\n" if each else ""
        if each:
            self._ask(user_sql.columns, db, "true", about=each)
        typer = cache(lambda sql: self._ask(user_sql.columns, db, sql)[0])
        self.table = table.typed(typer) if table.needs_sql else table
        """With the types of its expressions."""

    def check(self, db: Database) -> None:
        if self._each:
            self._ask(user_sql.check, db, "true", about=self.table.declared.each)
        for sql in self.table.terms.expressions.values():
            self._ask(user_sql.check, db, sql)

    @cached_property
    def read(self) -> list[Column]:
        """The input's columns that the table needs."""
        table, identity = self.table, self._identity if self.table.has_anomalies else ()
        needed = {*self._used, *table.where, *identity}
        return [c for c in self._visible if c.name in needed or c in self._mentioned]

    def stored(self, where: str = "true") -> str:
        """A query for rows of the input, in the form that `run` takes."""
        columns = ", ".join(filter(None, [listed(self.read), "1 AS _sign"]))
        return f"SELECT {columns} FROM {quote(self._input.name)} WHERE {where}"

    def run(
        self, tx: Transaction, rows: str, rest: str, *parameters: Any, is_bounded: bool = False
    ) -> bool:
        """Execute what follows WITH queries that evaluate `rows`. Returns whether any failed."""
        if not self.table.has_anomalies:
            tx.db.execute(f"{self.prefix(rows)} {rest}", *parameters)
            return False
        with user_sql.running(tx, self.table.name, is_bounded=is_bounded):
            with user_sql.attempt(tx.db) as tried:
                tx.db.execute(f"{self.prefix(rows)} {rest}", *parameters)
            if tried.failure:
                tx.db.execute(f"{self.prefix(rows, may_fail=True)} {rest}", *parameters)
        return bool(tried.failure)

    def prefix(self, rows: str, *, may_fail: bool = False) -> str:
        if not self.table.has_anomalies:
            return f"WITH {ROWS} AS NOT MATERIALIZED ({rows})"
        if not may_fail:
            return statement("evaluate_rows", evaluated=self._evaluated(rows))
        columns = [*self.read, SIGN]
        parsed = ", ".join(
            f"(given->>{n})::{sql_type(c)} AS {quote(c.name)}" for n, c in enumerate(columns)
        )
        trial = self._evaluated(f"SELECT {parsed} FROM unnest($1) AS given OFFSET 0")
        key = [
            f"{quote(name)}::text" for name in self._identity[: None if self.table.is_over else 1]
        ]
        return statement(
            "evaluate_failing_rows",
            rows=rows,
            texts=", ".join(f"{quote(column.name)}::text" for column in columns),
            parsed=parsed,
            trial=literal(f"SELECT count(evaluated.*) FROM ({trial}) AS evaluated"),
            evaluated=self._evaluated("SELECT * FROM _tried WHERE _reason IS NULL OFFSET 0"),
            key=f"to_jsonb(ARRAY[{', '.join(key)}])::text" if key[1:] else (key or ["''"])[0],
            event_id="NULL" if self.table.is_over else "event_id",
            event_time="NULL" if self.table.is_over else "event_time",
        )

    def listing(self, *, is_whole: bool) -> str:
        """WITH queries that bring `anomalies` into line with some rows, or with all there are."""
        if not self.table.has_anomalies:
            return ""
        return ", " + statement(
            "list_failed_rows",
            stream=literal(self.table.streams[0]),
            table=literal(self.table.name),
            is_whole=literal(is_whole),
        )

    @property
    def _identity(self) -> tuple[str, ...]:
        return self._input.key if self.table.is_over else ("event_id", "event_time")

    @cached_property
    def _used(self) -> dict[str, tuple[Column | None, str]]:
        """The fields and expressions that deltas are made of, each with a column that takes it."""
        table = self.table
        used: dict[str, tuple[Column | None, str]] = {}
        for name, (_, cells) in table.parts.items():
            used |= {tested: (None, name) for cell in cells for tested in cell.where}
            used |= {cell.source.name: (cell.source, name) for cell in cells if cell.source}
        sources = {**table.sources, "the window's time": table.time_source}
        return used | {source.name: (source, name) for name, source in sources.items() if source}

    @cached_property
    def _mentioned(self) -> list[Column]:
        """At least the columns that the SQL names. It is not parsed."""
        sql = " ".join([self._each, *self.table.terms.expressions.values()]).lower()
        words = set(re.findall(r"\w+", sql))
        takes_all = self._input.name in words or 'u&"' in sql
        return [c for c in self._visible if takes_all or _words(c.name) <= words]

    def _evaluated(self, rows: str) -> str:
        table, values = self.table, []
        for name, (column, _) in self._used.items():
            if sql := table.terms.expressions.get(name):
                sql += f"::{sql_type(column)}" if column else ""
            values.append(f"{sql or '_row.' + quote(name)} AS {quote(name)}")
        return statement(
            "evaluated",
            rows=rows,
            values=", ".join(values),
            fields=listed(self.read, "_row"),
            input=quote(self._input.name),
            each=self._each,
            where=table.terms.sql(table.where),
            limits=" ".join(f"WHEN {bad} THEN _refuse({literal(why)})" for bad, why in self._bad()),
        )

    def _bad(self) -> Iterator[tuple[str, str]]:
        """What cannot be added, taken back, indexed or read: a condition, and the reason."""
        table, computed = self.table, self.table.terms.expressions
        for name, (column, taker) in self._used.items():
            if name in computed and column and (limit := _LIMITS.get(type_of(column))):
                yield f"NOT {quote(name)} {limit[0]}", f"{taker} would be {limit[1]}"

        def size(column: Column | None, sql: str) -> str:
            is_long = column and type_of(column) in table.long_types
            return f"coalesce(octet_length(({sql})::text), 0)" if is_long else "0"

        if table.has_size_limit:
            sizes = [size(source, quote(source.name)) for source in table.sources.values()]
            longest = ", ".join(["0", *(size(t.source, t.filtered_sql) for t in table.tallies)])
            yield f"{' + '.join([*sizes, f'greatest({longest})'])} > {MAX_BYTES}", TOO_LONG

    def _ask(self, ask: Callable[..., Any], db: Database, sql: str, about: str | None = "") -> Any:
        # OFFSET keeps the stub's nulls from being taken for constants. WHERE refuses aggregates.
        row = f"(SELECT * FROM {quote(_STUB)} OFFSET 0) AS {quote(self._input.name)}"
        query = f"SELECT {sql} AS value FROM {row}{self._each} WHERE {sql} IS NULL"
        try:
            return ask(db, query, {_STUB: self._visible})
        except DeclarationError as error:
            why, text = str(error), " ".join((about or sql).replace("\n)", ")").split())
            if "not allowed in WHERE" in why:
                why = "it must give one value from one row; use each= for several, or a Query."
            raise DeclarationError(f"in {text}, {why}") from None


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", name.lower()))
