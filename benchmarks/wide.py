"""`python -m benchmarks.wide`: drains of inputs that inorder was not tuned to."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import click

from .backlog import published
from .dataset import generate
from .product import Inorder
from .race import Result, race
from .report import describe, markdown
from .session import progress, session
from .workloads.bundled import BUNDLED
from .workloads.model import Shape, Workload
from .workloads.orders import ORDERS
from .workloads.variants import DAYLONG, DISTINCT, GUARDED, in_avro


def cases(usual: Shape, avro: Workload) -> dict[str, tuple[Workload, Shape]]:
    """The last is the yardstick, so that it is not the one to meet cold servers."""
    return {
        "1 partition": (BUNDLED, replace(usual, partitions=1)),
        "64 partitions": (BUNDLED, replace(usual, partitions=64)),
        "One key, one friend": (BUNDLED, replace(usual, keys=1, friends=1)),
        "Every key and friend distinct": (DISTINCT, usual),
        "Random UUIDs": (BUNDLED, replace(usual, random_ids=True)),
        "20% late": (BUNDLED, replace(usual, late=0.2)),
        "2 KB records, mostly not stored": (BUNDLED, replace(usual, padding=1_850)),
        "Avro": (avro, usual),
        "Plus a 24-hour window hopping by the minute": (DAYLONG, usual),
        "Orders": (ORDERS, usual),
        "Orders with guards": (GUARDED, usual),
        "Bundled": (BUNDLED, usual),
    }


@click.command(context_settings={"show_default": True})
@click.option("--events", default=250_000, type=click.IntRange(20_000), help="In each case.")
@click.option("--only", multiple=True, help="Run just the cases with this text in their name.")
@click.option("--timeout", default=900.0, help="Seconds that one case may take.")
def main(events: int, only: Sequence[str], timeout: float) -> None:
    """Drain a backlog for each case, and check every table. Fails if a row is wrong."""
    results: dict[str, Result] = {}
    with session(BUNDLED) as bench, in_avro(bench.new_folder("registry")) as avro:
        for name, (workload, shape) in cases(Shape(events), avro).items():
            if name == "Bundled" or any(text in name for text in only or [""]):
                dataset = generate(workload, shape, bench.new_folder("dataset"), datetime.now(UTC))
                with published(dataset, bench.services) as backlog:
                    results[name] = race(Inorder(), backlog, bench.new_folder("inorder"), timeout)
                progress(describe(name, results[name]))
        click.echo(_table({"Bundled": results["Bundled"], **results}))
        if any(result.wrong_rows for result in results.values()):
            raise click.ClickException(f"Some rows are wrong. The logs are in {bench.folder}")


def _table(results: dict[str, Result]) -> str:
    header = ["Case", "Events/s", "Of bundled", "CPU per event, µs", "Largest worker, MB"]
    rows = (
        [
            name,
            f"{run.events_per_s:,.0f}",
            f"{run.events_per_s / results['Bundled'].events_per_s:.0%}",
            f"{sum(run.cpu_us_per_event.values()):.1f}",
            f"{max(run.peak_mb.values()):,.0f}",
            f"{run.wrong_rows:,}",
        ]
        for name, run in results.items()
    )
    return markdown([*header, "Wrong rows"], rows)


if __name__ == "__main__":
    main()
