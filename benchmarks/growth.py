"""`python -m benchmarks.growth`: every command's time and memory, on ten times the data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import click
import polars as pl

from inorder.schemas.errors import InorderError

from .backlog import topics
from .check import check, expect_right
from .dataset import HORIZON, Dataset, cached
from .meters import run_for_peak_mb
from .product import Deployment, Inorder
from .race import fresh_start, running
from .report import Row, progress, report
from .session import Session, command, session
from .workloads.bundled import BUNDLED
from .workloads.model import Events, Shape, Table, as_json, declared

PER_SECOND = 10  # of event time, so that the windows grow with the events
FORGOTTEN = "friend-00000001"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


@dataclass
class Operator:
    """Runs commands, and keeps what each cost with its start-up."""

    deployment: Deployment
    costs: dict[str, Cost] = field(default_factory=dict)

    def run(self, title: str, *line: str) -> None:
        began = time.monotonic()
        most_mb = run_for_peak_mb(self.deployment.command(*line))
        self.costs[title] = Cost(time.monotonic() - began, most_mb)
        progress(f"{title}: {self.costs[title].seconds:.1f} s, {most_mb:,.0f} MB")

    def expect(self, tables: Sequence[Table]) -> None:
        with self.deployment.connect() as connection:
            schema = self.deployment.backlog.namespace
            expect_right([check(connection, schema, table) for table in tables])


@command
@click.option("--events", default=100_000, type=click.IntRange(2_000), help="The smaller size.")
@click.option("--most", default=13.0, help="Fail if time or memory grows by more than this.")
def main(events: int, most: float) -> None:
    """Take a pipeline through every command, at one size and at ten times it, checking its rows."""
    sizes = events, 10 * events
    datasets = [cached(BUNDLED, Shape(size, PER_SECOND)) for size in sizes]
    with session() as bench:
        small, large = (_life(bench, dataset) for dataset in datasets)
    rows: list[Row] = []
    for title, cost in large.items():
        less = small[title]
        rows.append(
            {
                "Command": title,
                f"Seconds, {sizes[0]:,} events": f"{less.seconds:.1f}",
                f"Seconds, {sizes[1]:,}": f"{cost.seconds:.1f}",
                "Times as long": f"{cost.seconds / less.seconds:.1f}",
                "Peak memory, MB": f"{less.peak_mb:,.0f} and {cost.peak_mb:,.0f}",
            }
        )
    report("growth", rows, dict(zip(sizes, (small, large), strict=True)))
    if swollen := outgrown(small, large, most):
        raise click.ClickException(f"These grew more than {most:g} times: {', '.join(swollen)}.")


def outgrown(small: dict[str, Cost], large: dict[str, Cost], most: float) -> list[str]:
    return [
        title
        for title, cost in large.items()
        if cost.seconds > most * small[title].seconds or cost.peak_mb > most * small[title].peak_mb
    ]


def _life(bench: Session, dataset: Dataset) -> dict[str, Cost]:
    """The first declaration lacks two tables, and refuses the calls of a tenth of the users."""
    with topics(BUNDLED, dataset.shape.partitions, bench.services) as backlog:
        folder, (reservations, calls) = bench.new_folder(), BUNDLED.topics
        draft = declared("tables", "first-draft")
        workers = Inorder(draft).enter(backlog, folder).workers
        operator = Operator(Deployment(backlog, folder, draft))
        with fresh_start(bench.services.database, backlog.namespace):
            file = folder / "reservations.jsonl"
            lines = as_json(dataset.events[reservations.stream].collect())
            lines.write_csv(file, include_header=False, quote_style="never")
            operator.run("`publish`, half of the events", "publish", "reservations", str(file))
            backlog.send(calls, dataset.records(calls))
            with running(workers):
                operator.run("`wait`, for all of them", "wait", "--timeout", "900")
                operator.run("`status`", "status")
            operator.run("`audit --source`", "audit", "--source")
            _mend(operator, dataset)
            _shrink(operator, dataset.events)
    return operator.costs


def _mend(operator: Operator, dataset: Dataset) -> None:
    file = operator.deployment.folder / "dead.jsonl"
    operator.run("`dead-letters export`", "dead-letters", "export", "-o", str(file))
    refused = dataset.arrivals(BUNDLED.topics[1]).filter(pl.col("caller_id").str.ends_with("7"))
    wanted, found = refused.collect().height, file.read_bytes().count(b"\n")
    if found != wanted:
        raise InorderError(f"{wanted:,} records were bad, but {found:,} were exported.")
    operator.deployment = replace(operator.deployment, settings={})
    operator.run("`migrate`, filling two new tables", "migrate")
    operator.run("`dead-letters retry`", "dead-letters", "retry")
    operator.expect(dataset.tables)
    operator.run("`audit`", "audit")
    operator.run("`rebuild`", "rebuild")
    operator.run("`recover`", "recover", "reservations")


def _shrink(operator: Operator, events: Events) -> None:
    operator.run("`forget`, a 15th of the calls", "forget", "--key", f"friend={FORGOTTEN}")
    calls = events["friend-calls"].filter(pl.col("friend") != FORGOTTEN)
    tables = BUNDLED.oracle({**events, "friend-calls": calls}, HORIZON)
    operator.expect(tables)
    times = calls.select("event_time").collect().to_series().sort()
    for title, thirds in [("First `prune`, of a third", 1), ("Second `prune`, of another", 2)]:
        cut: datetime = times[len(times) * thirds // 3]
        minutes = (datetime.now(UTC) - cut).total_seconds() / 60
        operator.run(title, "prune", "--older-than", f"{minutes:.3f}m")
    operator.expect([_pruned(operator, table, cut) for table in tables])


def _pruned(operator: Operator, table: Table, cut: datetime) -> Table:
    """What is left of the table. The command reads the clock a little later than we did."""
    with operator.deployment.connect() as connection:
        ((horizon,),) = connection.execute("SELECT max(horizon) FROM _streams")
    if abs(horizon - cut).total_seconds() > 300:
        raise InorderError(f"`prune` was to stop near {cut}, but stopped at {horizon}.")
    if table.is_history:
        return replace(table, rows=table.rows.filter(pl.col("event_time") >= horizon))
    if "window_start" in table.key:
        return replace(table, rows=table.rows.filter(pl.col("window_end") > horizon))
    return table


if __name__ == "__main__":
    main()
