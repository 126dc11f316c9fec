"""`python -m benchmarks.live`: the CPU and the delay of each contender under steady traffic.

An event's delay runs from the moment it is due to be sent until the commit of the transaction
that stores it, which PostgreSQL records. So every event is timed, and nothing polls meanwhile.
"""

import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.request import ProxyHandler, build_opener

import click
import polars as pl
import psycopg
from prometheus_client.parser import text_string_to_metric_families
from psycopg import sql

from inorder.stack.services import Services

from .backlog import Backlog, topics
from .check import Verdict, check, expect_right
from .finish import FinishLine
from .meters import Meters, Reading, peak_mb
from .peers import PEERS, hand_written
from .product import Inorder
from .race import Contender, Entry, fresh_start, running
from .report import Row, markdown, progress, report, save
from .session import Session, command, session
from .traffic import Schedule, play, schedules, timed, warm_up_broker
from .workloads.bundled import BUNDLED
from .workloads.model import Shape, Table

COMMITS = (
    "SELECT event_id::text, extract(epoch FROM pg_xact_commit_timestamp(xmin))::float8 FROM {}"
)


@dataclass(frozen=True)
class Entrant:
    contender: Contender
    holds_s: float  # traffic goes on this long after the timed events, so they leave as usual
    warm_up_s: float = 7
    windows_wait: str = ""  # for a window's row, beyond the delay


@dataclass(frozen=True)
class Run:
    name: str
    rate: int
    cores: Mapping[str, float]
    p50_s: float
    p99_s: float
    peak_mb: Sequence[float]
    aggregated: float | None
    verdicts: Sequence[Verdict]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


PORT = _free_port()
_METRICS = ("--metrics-port", str(PORT))
_QUICK = {"INORDER_WINDOW": "100ms", "INORDER_GRACE": "0s"}
ENTRANTS = {
    "inorder": Entrant(Inorder({}, _METRICS), 6.5),
    "inorder-100ms": Entrant(Inorder(_QUICK, _METRICS), 1),
    "hand-written": Entrant(PEERS["hand-written"], 1),
    "hand-written-5s": Entrant(hand_written(5), 5.5),
    "kafka-streams": Entrant(PEERS["kafka-streams"], 2, 20, "for the next commit"),
    "flink": Entrant(PEERS["flink"], 1, 20, "6 min after their end"),
}


@command
@click.argument("names", nargs=-1, type=click.Choice(list(ENTRANTS)))
@click.option("--rate", "rates", default=[1_000, 10_000], multiple=True, type=click.IntRange(100))
@click.option("--seconds", default=15.0, type=click.FloatRange(1), help="Of timed traffic.")
@click.option("--warm-up", type=click.FloatRange(0), help="7 s, or 20 for a JVM, unless given.")
@click.option("--runs", default=1, type=click.IntRange(1), help="Each gets a row.")
def main(
    names: Sequence[str], rates: Sequence[int], seconds: float, warm_up: float | None, runs: int
) -> None:
    """Send steady traffic to each contender named (by default, all), and check every row.

    inorder-100ms has a 100 ms window and no grace. hand-written-5s waits 5 s for a batch to fill,
    as inorder's default window does, where hand-written waits 100 ms.
    """
    done: list[Run] = []
    with session() as bench:
        _record_commit_times(bench.services)
        warm_up_broker(bench.services, 5 if warm_up is None else warm_up)
        for rate, name in [(r, n) for r in rates for n in names or ENTRANTS] * runs:
            warm_up_s = ENTRANTS[name].warm_up_s if warm_up is None else warm_up
            done.append(_run(bench, name, rate, warm_up_s, seconds))
            progress(markdown([_row(done[-1])]).splitlines()[-1])
            save("live", list(map(_row, done)), done)
        report("live", list(map(_row, done)), done)
        expect_right(verdict for run in done for verdict in run.verdicts)


def _record_commit_times(services: Services) -> None:
    with psycopg.connect(services.database, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET track_commit_timestamp = on")
    services.postgres.stop()
    services.postgres.start()


@cache
def _plan(rate: int, seconds: float) -> list[Schedule]:
    return list(schedules(rate, seconds))


def _run(bench: Session, name: str, rate: int, warm_up_s: float, seconds: float) -> Run:
    entrant, services = ENTRANTS[name], bench.services
    is_sent = pl.col("due") < warm_up_s + seconds + entrant.holds_s
    plan = [
        Schedule(each.topic, each.earlier, each.records.filter(is_sent))
        for each in _plan(rate, max(warm_up_s, 20) + seconds + 7)
    ]
    with topics(BUNDLED, Shape.partitions, services) as backlog:
        entry, launch = entrant.contender.enter(backlog, bench.new_folder()), time.time()
        for each in plan:
            backlog.send(each.topic, iter([each.topic.records(timed(each.earlier, launch))]))
        with fresh_start(services.database, entry.schema), running(entry.workers):
            meters = Meters(services, entry.workers, timeout_s=300 + warm_up_s + seconds)
            _await_first_rows(services, entry, meters)
            start = time.time() + 1
            used = _measure(backlog, plan, meters, start, start + warm_up_s, seconds)
            tables = _close(backlog, plan, launch, start)
            line = FinishLine(tables, entry.schema, backlog.partitions)
            with line.crossed(services.database, meters) as finish:
                verdicts = [check(finish.snapshot, entry.schema, table) for table in tables]
                stored = _commit_times(finish.snapshot, entry, tables)
            peaks, share = [peak_mb(worker) for worker in entry.workers], None
            if isinstance(entrant.contender, Inorder):
                share = _aggregated_share(plan, stored.height)
    sent = pl.concat(each.records.select("event_id", "due", "is_repeat") for each in plan)
    taken = delays(sent, stored, start, warm_up_s, seconds)
    p50_s, p99_s = (taken.quantile(at) or 0 for at in (0.5, 0.99))
    return Run(name, rate, used.cores, p50_s, p99_s, peaks, share, verdicts)


def _await_first_rows(services: Services, entry: Entry, meters: Meters) -> None:
    query = sql.SQL("SELECT FROM {}.reservations LIMIT 1").format(sql.Identifier(entry.schema))
    with psycopg.connect(services.database, autocommit=True) as connection:
        while not connection.execute(query).rowcount:
            meters.raise_if_stuck()
            time.sleep(0.1)


def _measure(
    backlog: Backlog, plan: Sequence[Schedule], meters: Meters, start: float, at: float, span: float
) -> Reading:
    """Play the plan from `start`, and give what the meters count in the `span` after `at`."""
    with ThreadPoolExecutor() as threads:
        senders = []
        for each in plan:
            records = each.topic.records(timed(each.records, start)).hstack([each.records["due"]])
            senders.append(threads.submit(play, backlog, each.topic, records, start))
        time.sleep(max(0, at - time.time()))
        first = meters.read()
        time.sleep(span)
        meters.raise_if_stuck()
        used = meters.read().since(first)
        for sender in senders:
            sender.result()
    return used


def _close(
    backlog: Backlog, plan: Sequence[Schedule], launch: float, start: float
) -> Sequence[Table]:
    """Close the last windows, and give the tables that all the events must have made."""
    horizon, events = datetime.now(UTC) + timedelta(minutes=1), {}
    for each in plan:
        parts = (each.earlier, launch), (each.records, start)
        sent = pl.concat(timed(records, origin) for records, origin in parts)
        backlog.close_windows(each.topic, sent, horizon + timedelta(minutes=15))
        events[each.topic.stream] = sent.unique(maintain_order=True).lazy()
    return BUNDLED.oracle(events, horizon)


def _commit_times(
    connection: psycopg.Connection, entry: Entry, tables: Sequence[Table]
) -> pl.DataFrame:
    histories = (sql.Identifier(entry.schema, table.name) for table in tables if table.is_history)
    rows = connection.execute(sql.SQL(" UNION ALL ").join(map(sql.SQL(COMMITS).format, histories)))
    return pl.DataFrame(rows.fetchall(), schema=["event_id", "committed"], orient="row")


def delays(
    sent: pl.DataFrame, stored: pl.DataFrame, start: float, after_s: float, seconds: float
) -> pl.Series:
    """Of the events due in the span. One that is sent twice is left out: an upsert restamps it."""
    is_timed = pl.col("due").is_between(after_s, after_s + seconds) & ~pl.col("is_repeat")
    events = sent.filter(is_timed & pl.col("event_id").is_unique()).join(stored, on="event_id")
    return events["committed"] - start - events["due"]


def _aggregated_share(plan: Sequence[Schedule], stored: int) -> float:
    """Whatever left the agent without aggregates counts against the live events alone."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{PORT}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = (sample for family in families for sample in family.samples)
    name = "inorder_processor_aggregated_events_total"
    aggregated = sum(sample.value for sample in samples if sample.name == name)
    share = 1 - (stored - aggregated) / sum(each.records.height for each in plan)
    return float(min(1, max(0, share)))


def _row(run: Run) -> Row:
    servers = run.cores["PostgreSQL"], run.cores["Kafka"]
    total = sum(run.cores.values())
    return {
        "Contender": run.name,
        "Events/s": f"{run.rate:,}",
        "Cores": f"{total:.2f}",
        "Workers, PostgreSQL, Kafka": ", ".join(
            f"{c:.2f}" for c in (total - sum(servers), *servers)
        ),
        "p50, s": f"{run.p50_s:.2f}",
        "p99, s": f"{run.p99_s:.2f}",
        "Windows wait": ENTRANTS[run.name].windows_wait,
        "All workers, MB": f"{sum(run.peak_mb):,.0f}",
        "Aggregated": "" if run.aggregated is None else f"{run.aggregated:.1%}",
        "Wrong rows": f"{sum(verdict.wrong_rows for verdict in run.verdicts):,}",
    }


if __name__ == "__main__":
    main()
