"""Decides when a backlog is drained, by the same light queries for every contender.

While the backlog drains, each poll looks up one event by primary key. Once the last events of
every partition are in the histories, polls wait for each table of deltas to be rolled up, and then
for the other tables' sums and newest rows. The clock stops at the first snapshot in which those are
right, and the full check reads that same snapshot, so stopping too early shows as wrong rows.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import psycopg
from psycopg import sql

from .check import select
from .meters import Meters, Reading
from .workloads.model import Table

POLL_S = 0.025
SETTLE_S = 20.0  # tables that are wrong and have not changed for this long are final
LAST_EVENTS_PER_PARTITION = 32
RELATIONS = """
    SELECT relname FROM pg_class
    WHERE relnamespace = quote_ident(%s)::regnamespace AND relkind = %s AND relname LIKE %s
"""

Connection = psycopg.Connection[Any]
Probe = tuple[sql.Composed, set[tuple[Any, ...]]]
"""A query, and its right answer."""


@dataclass(frozen=True)
class Finish:
    reading: Reading
    roll_ups_s: float  # from when the histories were complete until no deltas were left
    snapshot: Connection


class FinishLine:
    """Watches one schema. Build it before the contender starts: that reads the oracle's rows."""

    def __init__(self, tables: Sequence[Table], schema: str, partitions: int) -> None:
        self._schema, self._tables = schema, tables
        count = LAST_EVENTS_PER_PARTITION * partitions
        self._awaited = [(table, _last_ids(table, count)) for table in tables if table.is_history]
        self._probes = [_sum(table, schema) for table in tables if table.total]
        self._probes += [_newest(table, schema, count) for table in tables if table.is_state]

    @contextmanager
    def crossed(self, database: str, meters: Meters) -> Iterator[Finish]:
        """A contender that never gets the tables right finishes when they last changed."""
        # A plan prepared while a table was empty would go on to scan all of it.
        with psycopg.connect(database, autocommit=True, prepare_threshold=None) as connection:
            connection.execute("SET jit = off; SET max_parallel_workers_per_gather = 0")
            self._await_histories(connection, meters)
            roll_ups_s = self._await_roll_ups(connection, meters)
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            previous: object = ()
            while True:
                meters.raise_if_stuck()
                with connection.transaction():
                    connection.execute("SELECT")  # takes the snapshot
                    now, wrong = meters.read(), self._first_wrong(connection)
                    if wrong != previous:
                        previous, changed = wrong, now
                    if wrong is None or now.at - changed.at > SETTLE_S:
                        yield Finish(changed, roll_ups_s, connection)
                        return
                time.sleep(max(POLL_S, 3 * (time.monotonic() - now.at)))

    def read_views(self, connection: Connection) -> None:
        """Compute every column of every row of those tables that are views."""
        views = self._relations(connection, "v", "%")
        for table in (table for table in self._tables if table.name in views):
            whole_rows = sql.SQL("count({}.*)").format(sql.Identifier(table.name))
            connection.execute(select(table, self._schema, whole_rows))

    def _first_wrong(self, connection: Connection) -> object:
        for number, (query, right) in enumerate(self._probes):
            if (found := set(connection.execute(query))) != right:
                return number, found
        return None

    def _await_histories(self, connection: Connection, meters: Meters) -> None:
        for table, ids in self._awaited:
            lookup = select(table, self._schema, sql.SQL("event_id::text"))
            lookup += sql.SQL(" AND event_id = ANY(%s)")  # the list takes the column's type
            missing = set(ids)
            while missing:
                if connection.execute(lookup, [[max(missing)]]).fetchone():
                    missing -= {found for (found,) in connection.execute(lookup, [list(missing)])}
                else:
                    meters.raise_if_stuck()
                    time.sleep(POLL_S)

    def _await_roll_ups(self, connection: Connection, meters: Meters) -> float:
        began, queues = time.monotonic(), self._relations(connection, "r", r"\_%\_deltas")
        for name in queues:
            query = sql.SQL("SELECT FROM {} LIMIT 1").format(sql.Identifier(self._schema, name))
            while connection.execute(query).rowcount:
                meters.raise_if_stuck()
                time.sleep(POLL_S)
        return time.monotonic() - began if queues else 0

    def _relations(self, connection: Connection, kind: str, like: str) -> list[str]:
        return [name for (name,) in connection.execute(RELATIONS, [self._schema, kind, like])]


def _last_ids(history: Table, count: int) -> list[str]:
    """Of the last events to arrive and the last to happen, enough to cover every partition."""
    rows = history.rows.select(pl.col("event_id").cast(pl.String), "event_time")
    last = pl.concat([rows.tail(count), rows.top_k(count, by="event_time")])
    return last.collect()["event_id"].to_list()


def _sum(table: Table, schema: str) -> Probe:
    total = sql.SQL("coalesce(sum({}), 0)").format(sql.Identifier(table.total or ""))
    answer = table.rows.select(pl.col(table.total or "").cast(pl.Int64).sum()).collect()
    return select(table, schema, total), set(answer.rows())


def _newest(table: Table, schema: str, count: int) -> Probe:
    (key,) = table.key
    answer = table.rows.select(key, "event_time").top_k(count, by="event_time").collect()
    query = select(table, schema, sql.SQL("{}, event_time").format(sql.Identifier(key)))
    among = sql.SQL(" AND {} = ANY({})").format(sql.Identifier(key), answer[key].to_list())
    return query + among, set(answer.rows())
