"""Tells when the last row is readable, by the same light queries for every contender.

While the backlog drains, each poll looks up one event by primary key. Once the last events of
every partition are in the histories, a poll also reads their keys' state and the sum of each
table of totals. The clock stops at the first snapshot in which all of those are right, and the
full check reads that same snapshot, so stopping too early shows as wrong rows.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import psycopg
from psycopg import sql

from .check import select
from .dataset import Dataset
from .meters import Meters, Reading
from .workloads.model import Table

POLL_S = 0.025
SETTLE_S = 8.0  # tables that are wrong and have not changed for this long are final
LAST_EVENTS_PER_PARTITION = 32


@dataclass(frozen=True)
class Probe:
    query: sql.Composed
    answer: set[tuple[Any, ...]]


class FinishLine:
    """Watches one schema. Build it before the contender starts: that reads the dataset."""

    def __init__(self, dataset: Dataset, schema: str) -> None:
        self._probes: list[Probe] = []
        self._awaited: list[tuple[sql.Composed, set[str]]] = []
        last = _last_events(dataset)
        for table in (table for table in dataset.tables if table.is_polled):
            self._probes.append(_probe(table, schema, last))
            if list(table.key) == ["event_id"]:
                lookup = select(table, schema, sql.SQL("event_id::text"))
                ids = {event_id for event_id, _ in self._probes[-1].answer}
                self._awaited.append((lookup + sql.SQL(" AND event_id = ANY(%s::uuid[])"), ids))

    @contextmanager
    def crossed(
        self, database: str, meters: Meters
    ) -> Iterator[tuple[Reading, psycopg.Connection[Any]]]:
        """Wait, then yield the meters as they stood at the finish, and its open snapshot.

        A contender that never gets the tables right finishes when they last changed.
        """
        # A plan prepared while a table was empty would go on to scan all of it.
        with psycopg.connect(database, autocommit=True, prepare_threshold=None) as connection:
            connection.execute("SET jit = off; SET max_parallel_workers_per_gather = 0")
            self._await_histories(connection, meters)
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            right, previous = [probe.answer for probe in self._probes], None
            while True:
                meters.raise_if_stuck()
                with connection.transaction():
                    connection.execute("SELECT")  # takes the snapshot
                    now = meters.read()
                    answers = [set(connection.execute(probe.query)) for probe in self._probes]
                    if answers != previous:
                        previous, changed = answers, now
                    if answers == right or now.at - changed.at > SETTLE_S:
                        yield changed, connection
                        return
                time.sleep(max(POLL_S, 5 * (time.monotonic() - now.at)))

    def _await_histories(self, connection: psycopg.Connection[Any], meters: Meters) -> None:
        for lookup, ids in self._awaited:
            missing = set(ids)
            while missing:
                if connection.execute(lookup, [[max(missing)]]).fetchone():
                    missing -= {found for (found,) in connection.execute(lookup, [list(missing)])}
                else:
                    meters.raise_if_stuck()
                    time.sleep(POLL_S)


def _last_events(dataset: Dataset) -> pl.DataFrame:
    """The last events to arrive and the last to happen, enough to cover every partition."""
    count = LAST_EVENTS_PER_PARTITION * dataset.shape.partitions
    parts = []
    for topic in dataset.workload.topics:
        events = pl.scan_parquet(dataset.arrivals(topic)).filter(is_repeat=False)
        parts += [events.tail(count), events.top_k(count, by="event_time")]
    return pl.concat(parts, how="diagonal").collect()


def _probe(table: Table, schema: str, last: pl.DataFrame) -> Probe:
    if table.total:
        total = sql.SQL("coalesce(sum({}), 0)").format(sql.Identifier(table.total))
        answer = table.rows.select(pl.col(table.total).sum()).collect()
        return Probe(select(table, schema, total), set(answer.rows()))
    (key,) = table.key
    is_last = pl.col(key).is_in(last[key].drop_nulls().to_list())
    answer = table.rows.filter(is_last).select(key, "event_time").collect()
    column = sql.Identifier(key)
    query = select(table, schema, sql.SQL("{}::text, event_time").format(column))
    among = sql.SQL(" AND {} = ANY({})").format(column, answer[key].to_list())
    return Probe(query + among, set(answer.rows()))
