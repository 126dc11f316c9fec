"""One popular row: each counter strategy beside UPDATE, and three user tables beside a wide row.

A transaction writes one event, spends a few milliseconds on other work, and commits. The tables,
triggers, views and roll-ups are inorder's own. Writers insert the rows that a sink would, as plain
SQL, so that what is measured is the database and not 64 sinks competing for the cores.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any, get_args

import click
import psycopg

from inorder.operations.migrate import migrate_database
from inorder.operations.rebuild import rebuild
from inorder.postgres.database import Database
from inorder.schemas import Count, Settings, Stream, Totals
from inorder.schemas.bundled import friend_calls, user_activity
from inorder.schemas.tables.totals import Strategy
from inorder.sinks.upkeep import Upkeep

from .report import Row, report
from .session import session

SAMPLE_S = 0.02
READ_S = 0.1
# A wait for another transaction's lock, and a wait for a page that another backend is changing.
WAITS = """
SELECT count(*) FILTER (WHERE wait_event_type = 'Lock' AND wait_event <> 'extend'),
    count(*) FILTER (WHERE wait_event IN ('extend', 'BufferContent', 'BufferExclusive'))
FROM pg_stat_activity WHERE application_name = %s
"""
# Time-ordered, as UUIDv7 is: every insert goes to the index's last page.
NEW_ID = (
    "(lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1e6)::bigint), 16, '0')"
    " || left(md5(random()::text), 16))::uuid"
)
CALL = f"INSERT INTO friend_calls_history (event_id, event_time, friend) SELECT {NEW_ID}, now(), "
ACTIVITY = (
    "INSERT INTO user_activity_history (event_id, event_time, user_id, kind) "
    f"VALUES ({NEW_ID}, now(), 'star', '{{}}');"
)


@dataclass(frozen=True)
class Contender:
    name: str
    stream: Stream[Any]
    writes: Sequence[str]
    """What successive transactions do. Each adds one to what `read` gives."""
    read: str
    setup: str = ""
    read_summary: str = ""


def counters(past_events: int) -> Iterator[Contender]:
    past = f"{CALL} 'f' || n % 1000 FROM generate_series(1, {past_events}) AS n;"
    call, read = f"{CALL} 'f0';", "SELECT calls FROM {} WHERE friend = 'f0'"
    yield Contender(
        "`UPDATE` of one row",
        replace(friend_calls, tables={}),
        [call + "UPDATE counts SET calls = calls + 1 WHERE friend = 'f0'"],
        read.format("counts"),
        past + "CREATE TABLE counts (friend text PRIMARY KEY, calls bigint);"
        "INSERT INTO counts SELECT friend, count(*) FROM friend_calls_history GROUP BY 1",
    )
    variants: list[tuple[Strategy, int]] = [(strategy, 1) for strategy in get_args(Strategy)]
    for strategy, partitions in [*variants, (Totals.strategy, 8)]:
        declared = Totals(by="friend", columns={"calls": Count()}, strategy=strategy)
        stream = replace(friend_calls, tables={"counts": declared}, history_partitions=partitions)
        table = stream.pipeline.tables["counts"]
        yield Contender(
            f"`{strategy}`" + f", {partitions} history partitions" * (partitions > 1),
            stream,
            [call + _delta("counts", "f0") * table.is_aggregated],
            read.format("counts"),
            past,
            read.format("counts_summary") * table.is_quick_by_key,
        )


def user_tables() -> Iterator[Contender]:
    """One user's friend requests and draws, half and half."""
    friend, draw = ACTIVITY.format("friend_added"), ACTIVITY.format("servant_acquired")
    bare, star = replace(user_activity, tables={}), "WHERE user_id = 'star'"

    def updating(name: str, friends: str, servants: str, tables: dict[str, str]) -> Contender:
        return Contender(
            name,
            bare,
            [
                f"{friend} UPDATE {friends} SET friends = friends + 1 {star}",
                f"{draw} UPDATE {servants} SET servants = servants + 1 {star}",
            ],
            _read_user(friends, servants),
            ";".join(
                f"CREATE TABLE {t} AS SELECT 'star' AS user_id, {c}" for t, c in tables.items()
            ),
        )

    columns = {"users": "'koduki' AS name", "friends": "0 AS friends", "servants": "0 AS servants"}
    yield updating("One wide row, `UPDATE`", "wide", "wide", {"wide": ", ".join(columns.values())})
    yield updating("Three tables, `UPDATE`", "friends", "servants", columns)
    yield Contender(
        "Three tables, `deltas`",
        user_activity,
        [friend + _delta("friend_counts", "star"), draw + _delta("servant_counts", "star")],
        _read_user("friend_counts", "servant_counts"),
        read_summary=_read_user("friend_counts_summary", "servant_counts_summary"),
    )


def _delta(table: str, key: str) -> str:
    return f"INSERT INTO _{table}_deltas VALUES ('{key}', 1, 1)"


def _read_user(friends: str, servants: str) -> str:
    value = "coalesce((SELECT {} FROM {} WHERE user_id = 'star'), 0)"
    return f"SELECT {value.format('friends', friends)} + {value.format('servants', servants)}"


@dataclass
class Run:
    settings: Settings
    contender: Contender
    work_ms: float
    commits: list[float] = field(default_factory=list)
    waits: list[tuple[int, int]] = field(default_factory=list)
    reads_s: list[float] = field(default_factory=list)
    missed: int = 0
    """The most committed writes that any read failed to show."""
    summary_age_s: float = 0.0

    def measure(self, writers: int, seconds: float) -> Row:
        name, schema = self.contender.name, self.settings.namespace
        with ExitStack() as stack, ThreadPoolExecutor(writers + 3) as pool:
            watcher, reader, *connections = (
                stack.enter_context(self._connect(role))
                for role in ("watcher", "reader", *[schema] * writers)
            )
            upkeep = Upkeep(stack.enter_context(Database(self.settings)), self.contender.stream)
            before, started = _value(reader, self.contender.read), time.perf_counter()

            def repeat(step: Callable[..., None], pause_s: float, *arguments: Any) -> None:
                while time.perf_counter() < started + seconds:
                    step(*arguments)
                    if pause_s:
                        time.sleep(pause_s)

            jobs = [pool.submit(repeat, self._write, 0, connection) for connection in connections]
            jobs.append(pool.submit(repeat, self._sample, SAMPLE_S, watcher))
            jobs.append(pool.submit(repeat, self._read, READ_S, reader, before))
            jobs.append(pool.submit(repeat, self._roll_up, SAMPLE_S, upkeep))
            for job in jobs:
                job.result()
            if (counted := _value(reader, self.contender.read) - before) != len(self.commits):
                raise click.ClickException(f"{name} counted {counted} of {len(self.commits)}.")
        rate = len(self.commits) / (max(self.commits) - started)
        on_locks, on_pages = map(fmean, zip(*self.waits, strict=True))
        age = f"{self.summary_age_s:.1f}" if self.contender.read_summary else ""
        return {
            "Counter": name,
            "Writers": str(writers),
            "Writes/s": f"{rate:,.0f}",
            "Waiting on a lock": f"{on_locks:.2f}",
            "Waiting on a page": f"{on_pages:.2f}",
            "Median read, ms": f"{median(self.reads_s) * 1e3:.1f}",
            "Writes that a read missed": str(self.missed),
            "Summary's greatest age, s": age,
        }

    def _connect(self, name: str) -> psycopg.Connection[Any]:
        options = f"-c search_path={self.settings.namespace} -c jit=off"
        return psycopg.connect(
            self.settings.database, autocommit=True, options=options, application_name=name
        )

    def _write(self, connection: psycopg.Connection[Any]) -> None:
        write = secrets.choice(self.contender.writes)
        # Statements sent together are one transaction.
        result = connection.pgconn.exec_(f"{write}; SELECT pg_sleep({self.work_ms / 1e3})".encode())
        if result.error_message:
            raise click.ClickException(result.get_error_message())
        self.commits.append(time.perf_counter())

    def _sample(self, connection: psycopg.Connection[Any]) -> None:
        self.waits += connection.execute(WAITS, [self.settings.namespace]).fetchall()

    def _read(self, connection: psycopg.Connection[Any], before: int) -> None:
        committed, started = len(self.commits), time.perf_counter()
        self.missed = max(self.missed, committed + before - _value(connection, self.contender.read))
        self.reads_s.append(time.perf_counter() - started)
        if self.contender.read_summary:
            summed = max(0, _value(connection, self.contender.read_summary) - before)
            if summed < committed:
                self.summary_age_s = max(self.summary_age_s, started - self.commits[summed])

    def _roll_up(self, upkeep: Upkeep) -> None:
        upkeep.wake()
        upkeep.run()


def _value(connection: psycopg.Connection[Any], query: str) -> int:
    ((value,),) = connection.execute(query.encode())
    return int(value)


@contextmanager
def scratch_tables(settings: Settings, contender: Contender) -> Iterator[Settings]:
    stream = contender.stream
    with Database(settings) as db:
        migrate_database(db, stream.pipeline, lambda *_: None, False)
        try:
            with db.transaction():
                db.execute(f"{contender.setup}; ANALYZE {stream.history}")
            for name in stream.tables:
                rebuild(db, stream, name)
            yield settings
        finally:
            with db.transaction():
                db.execute(f"DROP SCHEMA {settings.namespace} CASCADE")


@click.command()
@click.option("--writers", default=[1, 64], multiple=True, show_default=True)
@click.option("--seconds", default=2.5, show_default=True, help="The length of one run.")
@click.option("--work-ms", default=4.0, show_default=True, help="Other work in a transaction.")
@click.option("--past-events", default=100_000, type=click.IntRange(1000), show_default=True)
def main(writers: Sequence[int], seconds: float, work_ms: float, past_events: int) -> None:
    """Waits are the mean number of writers seen waiting. Each run's count is checked."""
    rows = []
    with session() as bench:
        for contender in (*counters(past_events), *user_tables()):
            with scratch_tables(bench.settings, contender) as settings:
                rows += [Run(settings, contender, work_ms).measure(n, seconds) for n in writers]
    report("counters", rows)


if __name__ == "__main__":
    main()
