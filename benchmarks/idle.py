"""`python -m benchmarks.idle`: what workers cost while no events come."""

import time
from collections.abc import Sequence
from dataclasses import replace

import click

from .backlog import topics
from .meters import Meters, peak_mb
from .product import Deployment
from .race import running
from .report import Row, report
from .session import command, session
from .workloads.bundled import BUNDLED
from .workloads.model import Shape, declared


@command
@click.option("--streams", "counts", default=[3, 50], multiple=True, type=click.IntRange(1))
@click.option("--seconds", default=10.0, type=click.FloatRange(1))
@click.option("--settle", default=8.0, type=click.FloatRange(0), help="Seconds before those.")
def main(counts: Sequence[int], seconds: float, settle: float) -> None:
    """Run one processor and one sink, on streams of 8 partitions. Shares are of one core."""
    rows: list[Row] = []
    with session() as bench:
        for count in counts:
            workload = replace(BUNDLED, settings=declared("many", str(count)))
            with topics(workload, Shape.partitions, bench.services) as backlog:
                deployment = Deployment(backlog, bench.new_folder())
                deployment.command("migrate").run()
                workers = [deployment.command("processor"), deployment.command("sink")]
                with running(workers), deployment.connect() as connection:
                    heard = "SELECT FROM progress WHERE complete_through IS NOT NULL"
                    meters = Meters(bench.services, workers, timeout_s=120 + settle + seconds)
                    while connection.execute(heard).rowcount < count:
                        meters.raise_if_stuck()
                        time.sleep(0.2)
                    time.sleep(settle)
                    first = meters.read()
                    time.sleep(seconds)
                    meters.raise_if_stuck()
                    cores = meters.read().since(first).cores
                    largest = {"Largest worker, MB": f"{max(map(peak_mb, workers)):,.0f}"}
                    deployment.command("status").run()  # fails if anything is stuck
            shares = {stage[0].upper() + stage[1:]: f"{used:.1%}" for stage, used in cores.items()}
            rows.append({"Streams": str(count), **shares, **largest})
        report("idle", rows)


if __name__ == "__main__":
    main()
