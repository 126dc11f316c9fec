"""`python -m benchmarks.timeouts`: how soon a few timeouts fire among very many that wait."""

import time
from datetime import UTC, datetime, timedelta

import click
import polars as pl

from .backlog import topics
from .check import check, expect_right
from .meters import Meters, peak_mb
from .product import Deployment, Inorder
from .race import running
from .report import report
from .session import command, session
from .workloads.bundled import BUNDLED
from .workloads.dice import Dice, label
from .workloads.model import Shape, Table, Topic, Workload, declared

HELD_FOR = timedelta(hours=1)
POLL_S, APART_S, LEAD_S = 0.02, 5.3, 8
HOLDS = Topic("holds", pl.col("seat"), lambda *_: pl.DataFrame(), {})
WORKLOAD = Workload("holds", [HOLDS], BUNDLED.oracle, declared("holds"))
PASSED = "SELECT FROM progress WHERE complete_through >= %s"
EXPIRED = "SELECT FROM seats WHERE seat = ANY(%s) AND status = 'expired'"


def holds(prefix: str, count: int, at: datetime) -> pl.DataFrame:
    seats = pl.select(seat=label(prefix, pl.int_range(count)))
    ids = Dice(prefix).uuids(count, pl.repeat(int(at.timestamp() * 1000), count, eager=True))
    return seats.with_columns(action=pl.lit("hold"), event_id=ids, event_time=pl.lit(at))


@command
@click.option("--keys", default=1_000_000, type=click.IntRange(1), help="That go on waiting.")
@click.option("--due", default=1_000, type=click.IntRange(1), help="That fall due together.")
@click.option("--runs", default=5, type=click.IntRange(1), help="Such moments.")
def main(keys: int, due: int, runs: int) -> None:
    """Time from `complete_through` passing the due time until the last of the rows has expired."""
    with session() as bench, topics(WORKLOAD, Shape.partitions, bench.services) as backlog:
        deployment = Deployment(backlog, bench.new_folder())
        workers = Inorder().enter(backlog, deployment.folder).workers
        waiting = holds("waiting", keys, datetime.now(UTC) - timedelta(minutes=1))
        backlog.send(HOLDS, iter([HOLDS.records(waiting)]))
        with running(workers), deployment.connect() as connection:
            connection.prepare_threshold = None
            deployment.command("wait", "--timeout", "600").run()
            first = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=LEAD_S)
            times = [first + timedelta(seconds=run * APART_S) for run in range(runs)]
            lots = [holds(f"due-{run}", due, at - HELD_FOR) for run, at in enumerate(times)]
            backlog.send(HOLDS, map(HOLDS.records, lots))
            meters, taken = Meters(bench.services, workers, 120 + runs * APART_S), []
            not_yet = dict.fromkeys(range(runs), time.monotonic())  # last seen not to have passed
            while not_yet:
                meters.raise_if_stuck()
                time.sleep(POLL_S)
                for run in list(not_yet):
                    now, seats = time.monotonic(), lots[run]["seat"].to_list()
                    if not connection.execute(PASSED, [times[run]]).rowcount:
                        not_yet[run] = now
                    elif connection.execute(EXPIRED, [seats]).rowcount == due:
                        clock_s = (datetime.now(UTC) - times[run]).total_seconds()
                        taken.append((time.monotonic() - not_yet.pop(run), clock_s))
            held = waiting.select("seat", status=pl.lit("held"))
            expired = pl.concat(lots).select("seat", status=pl.lit("expired"))
            table = Table("seats", ["seat"], pl.concat([held, expired]).lazy())
            expect_right([check(connection, backlog.namespace, table)])
            largest_mb = max(map(peak_mb, workers))
    after, by_clock = zip(*taken, strict=True)
    row = {
        "Keys waiting": f"{keys:,}",
        "Due at once": f"{due:,}",
        "After `complete_through`, s": f"{min(after):.2f} to {max(after):.2f} in {runs} runs",
        "After the due time, s": f"{min(by_clock):.1f} to {max(by_clock):.1f}",
        "Largest worker, MB": f"{largest_mb:,.0f}",
    }
    report("timeouts", [row], taken)


if __name__ == "__main__":
    main()
