"""`python -m benchmarks.latency`: from the moment an event is due to be sent until it is readable.

A reader takes a snapshot every few milliseconds. An event is readable from the first snapshot
that sees the transaction which stored it, and which also wrote its state and totals. So every
event is timed, at almost no cost to the database.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import click
import polars as pl
from psycopg import Connection

from inorder.schemas import Settings
from inorder.stack.process import Process

from .backlog import new_namespace
from .live import await_flow, play, schedules
from .meters import Meters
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
    click.echo(markdown([*header, "Idle processor, % of a core", "Idle sink"], rows))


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
        plan = [list(schedule) for schedule in schedules(rate, WARM_UP_S + seconds)]
        sent = pl.concat(
            chunk.filter(is_repeat=False).select("event_id", "due")
            for schedule in plan
            for chunk in schedule
        )
        await_flow(deployment, workers)
        looks: list[Look] = []
        with ThreadPoolExecutor() as threads:
            start = time.time() + 0.5
            senders = play(threads, deployment, list(plan), start)
            while time.time() < start + WARM_UP_S + seconds + target_s:
                looks.append(_look(connection, start))
            for sender in senders:
                sender.result()
            applied = threads.submit(deployment.command("wait", "--timeout", "300").run)
            while not applied.done():
                looks.append(_look(connection, start))
            applied.result()
        looks.append(_look(connection, start))
        idle = _idle_percent(deployment, workers, idle_s)
        stored = connection.execute(STORED).fetchall()
    deployment.expect_stored(sent.height)
    deployment.command("audit").run()
    timed = sent.filter(pl.col("due") >= WARM_UP_S)
    ms = latencies(timed, stored, looks) * 1000
    figures = [len(ms) / seconds, ms.median(), ms.quantile(0.99), ms.max(), target_s * 1000]
    return [f"{window} + {grace}", *(f"{n:,.0f}" for n in figures), *(f"{n:.1f}" for n in idle)]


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


def _look(connection: Connection[Any], start: float) -> Look:
    time.sleep(POLL_S)
    ((snapshot,),) = connection.execute("SELECT pg_current_snapshot()::text")
    return Look(time.time() - start, snapshot)


def _idle_percent(deployment: Deployment, workers: Sequence[Process], idle_s: float) -> list[float]:
    """Of one core, for the processor and for each sink."""
    meters = Meters(deployment.services, workers, timeout_s=float("inf"))
    first = meters.read()
    time.sleep(idle_s)
    last = meters.read()
    meters.raise_if_stuck()
    names = [worker.name for worker in workers]
    return [
        100 * (last.cpu_s[name] - first.cpu_s[name]) / names.count(name) / (last.at - first.at)
        for name in ("processor", "sink")
    ]


if __name__ == "__main__":
    main()
