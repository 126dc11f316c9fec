"""`python -m benchmarks.latency`: from the moment an event is due to be sent until it is readable.

A reader takes a snapshot every few milliseconds. An event is readable from the first snapshot
that sees the transaction which stored it, and which also wrote its state and totals. So every
event is timed, at almost no cost to the database.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import click
import polars as pl
from psycopg import Connection

from inorder.schemas import Settings

from .backlog import new_namespace
from .live import await_flow, play, schedules
from .meters import Meters, Reading
from .product import Deployment, running
from .report import markdown
from .session import Session, progress, session
from .workloads.bundled import BUNDLED

POLL_S = 0.005
WARM_UP_S = 4.0  # sent but not timed: reservations take a while to reach their full rate
ALLOWANCE_S = 0.2
STORED = """
    SELECT event_id::text, xmin::text::bigint FROM reservations_history
    UNION ALL SELECT event_id::text, xmin::text::bigint FROM friend_calls_history
"""


@dataclass(frozen=True)
class Look:
    """A snapshot, as `pg_current_snapshot` spells it, and when the reader had it in hand."""

    at: float
    snapshot: str

    def sees(self, transaction: int) -> bool:
        _, next_id, in_progress = self.snapshot.split(":")
        return transaction < int(next_id) and str(transaction) not in in_progress.split(",")


@click.command(context_settings={"show_default": True})
@click.option("--rate", default=20_000, type=click.IntRange(100), help="Events a second.")
@click.option("--seconds", default=20.0, type=click.FloatRange(1), help="Of timed traffic.")
@click.option("--window", "windows", default=["5s", "100ms"], multiple=True)
@click.option("--grace", default="1s")
@click.option("--idle", default=10.0, type=click.FloatRange(1), help="Seconds of no traffic.")
def main(rate: int, seconds: float, windows: Sequence[str], grace: str, idle: float) -> None:
    """Time every event from publish to readable, then the CPU share of idle workers."""
    with session(BUNDLED) as bench:
        rows = [_run(bench, window, grace, rate, seconds, idle) for window in windows]
    header = ["Window + grace", "Events/s", "p50, ms", "p99, ms", "Max, ms", "Target for p99, ms"]
    click.echo(markdown([*header, "Idle processor, % of a core", "Both idle sinks"], rows))


def _run(
    bench: Session, window: str, grace: str, rate: int, seconds: float, idle_s: float
) -> list[str]:
    progress(f"Sending {rate:,} events a second through a window of {window}")
    reorder = {"INORDER_WINDOW": window, "INORDER_GRACE": grace}
    settings = Settings.from_variables(reorder)
    target_s = (settings.window + settings.grace).total_seconds() + ALLOWANCE_S
    deployment = Deployment(bench.services, new_namespace(), bench.new_folder("inorder"), reorder)
    deployment.command("migrate").run()
    with running(deployment.workers()) as workers, deployment.connect() as connection:
        # Traffic goes on after the timed events, so that their windows close as usual.
        plan = [list(schedule) for schedule in schedules(rate, WARM_UP_S + seconds + target_s)]
        sent = pl.concat(
            chunk.filter(is_repeat=False).select("event_id", "due")
            for schedule in plan
            for chunk in schedule
        )
        await_flow(deployment, workers)
        meters = Meters(bench.services, workers, timeout_s=float("inf"))
        with ThreadPoolExecutor() as threads:
            first, start = meters.read(), time.time() + 0.2
            looks = _watch(connection, start, play(threads, deployment, list(plan), start))
            busy = _percent(first, meters.read())
            meters.raise_if_stuck()
            wait = deployment.command("wait", "--timeout", "300")
            looks += _watch(connection, start, [threads.submit(wait.run)])
        progress(", ".join(f"{stage} {share:.0f}% of a core" for stage, share in busy.items()))
        first = meters.read()
        time.sleep(idle_s)
        idle = _percent(first, meters.read())
        meters.raise_if_stuck()
        stored = connection.execute(STORED).fetchall()
    deployment.expect_stored(sent.height)
    deployment.command("audit").run()
    timed = sent.filter(pl.col("due").is_between(WARM_UP_S, WARM_UP_S + seconds))
    ms = latencies(timed, stored, looks) * 1000
    figures = [len(ms) / seconds, *(ms.quantile(at) for at in (0.5, 0.99, 1)), target_s * 1000]
    shares = (f"{idle[stage]:.1f}" for stage in ("processor", "sink"))
    return [f"{window} + {grace}", *(f"{figure:,.0f}" for figure in figures), *shares]


def latencies(
    sent: pl.DataFrame, stored: Sequence[tuple[str, int]], looks: Sequence[Look]
) -> pl.Series:
    """Seconds from when each event was `due` to the first look that sees its transaction."""
    events = pl.DataFrame(stored, schema=["event_id", "transaction"], orient="row")
    seen_at = {
        number: looks[bisect_left(looks, True, key=lambda look: look.sees(number))].at
        for number in events["transaction"].unique()
    }
    events = sent.join(events, on="event_id", maintain_order="left")
    return events["transaction"].replace_strict(seen_at, return_dtype=pl.Float64) - events["due"]


def _watch(connection: Connection[Any], start: float, jobs: Sequence[Future[Any]]) -> list[Look]:
    """Look again and again, the last time when the jobs are done. Raises what any job raised."""
    looks, is_done = [], False
    while not is_done:
        time.sleep(POLL_S)
        is_done = all(job.done() for job in jobs)
        ((snapshot,),) = connection.execute("SELECT pg_current_snapshot()::text")
        looks.append(Look(time.time() - start, snapshot))
    for job in jobs:
        job.result()
    return looks


def _percent(first: Reading, last: Reading) -> dict[str, float]:
    """Of one core, by stage."""
    seconds = last.at - first.at
    return {
        stage: 100 * (used - first.cpu_s[stage]) / seconds for stage, used in last.cpu_s.items()
    }


if __name__ == "__main__":
    main()
