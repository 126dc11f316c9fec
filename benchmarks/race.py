"""Timed and checked runs of a contender, by a rule that is the same for all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

import psycopg
from psycopg import sql

from inorder.stack.process import Process

from .backlog import Backlog
from .check import Verdict, check
from .dataset import Dataset
from .finish import FinishLine
from .meters import Meters, peak_mb
from .report import Row, progress


@dataclass(frozen=True)
class Entry:
    """Workers that are ready to start, and the schema whose empty tables they will fill."""

    schema: str
    workers: Sequence[Process]
    keeps_history: bool = True


class Contender(Protocol):
    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        """Do all that a deployment does before its workers start. `folder` is new and empty."""


@dataclass(frozen=True)
class Result:
    events: int
    seconds: float  # from the first record read until nothing is left to do
    cpu_s: Mapping[str, float]  # by stage, within `seconds`
    verdicts: Sequence[Verdict]
    peak_mb: Sequence[float] = ()  # of each worker
    startup_s: float = 0  # from launching the workers to the first record read
    roll_ups_s: float = 0  # of `seconds`, the wait for roll-ups once every row was readable
    views_s: float = 0  # of `seconds`, reading the views


def race(
    contender: Contender, dataset: Dataset, backlog: Backlog, folder: Path, timeout_s: float
) -> Result:
    """Drain the backlog, and leave it as it was. Tables and workers are gone afterwards."""
    entry, services = contender.enter(backlog, folder), backlog.services
    tables = [table for table in dataset.tables if entry.keeps_history or not table.is_history]
    line = FinishLine(tables, entry.schema, backlog.partitions)
    with fresh_start(services.database, entry.schema), ExitStack() as stack:
        meters = Meters(services, entry.workers, timeout_s)
        stack.enter_context(running(entry.workers))
        first = meters.await_first_read()
        with line.crossed(services.database, meters) as finish:
            before_views = meters.read()
            if dataset.workload.reads_views:
                line.read_views(finish.snapshot)
            views, drain = meters.read().since(before_views), finish.reading.since(first)
            peaks = [peak_mb(worker) for worker in entry.workers]
            stack.close()
            verdicts = [check(finish.snapshot, entry.schema, table) for table in tables]
    backlog.clear()
    return Result(
        dataset.shape.events,
        drain.at + views.at,
        {stage: used + views.cpu_s[stage] for stage, used in drain.cpu_s.items()},
        verdicts,
        peaks,
        first.at - meters.launched_at,
        finish.roll_ups_s,
        views.at,
    )


@contextmanager
def running(workers: Sequence[Process]) -> Iterator[None]:
    """They leave their groups at the end, so that others can take over at once."""
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.stop, 3)
            worker.start()
        yield


@contextmanager
def fresh_start(database: str, schema: str) -> Iterator[None]:
    """Begin just after a checkpoint, and leave nothing for the next run to vacuum or write out."""
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        try:
            yield
        finally:
            connection.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(schema)))


def rate(runs: Sequence[Result]) -> float:
    return median(run.events / run.seconds for run in runs)


def figures(runs: Sequence[Result]) -> Row:
    """Medians, but memory and wrong rows are those of the worst run."""
    rates = [run.events / run.seconds for run in runs]
    cells = {"Events/s": f"{rate(runs):,.0f}"}
    if len(runs) > 1:
        cells["Range"] = f"{min(rates):,.0f} to {max(rates):,.0f} in {len(runs)} runs"
    cells["CPU per event, µs"] = (
        f"{median(sum(r.cpu_s.values()) / r.events for r in runs) * 1e6:.1f}"
    )
    cells["Cores busy"] = f"{median(sum(r.cpu_s.values()) / r.seconds for r in runs):.2f}"
    cells |= {"All workers, MB": "", "Largest, MB": ""}
    if runs[0].peak_mb:
        cells["All workers, MB"] = f"{max(sum(run.peak_mb) for run in runs):,.0f}"
        cells["Largest, MB"] = f"{max(max(run.peak_mb) for run in runs):,.0f}"
    cells["Wrong rows"] = f"{max(sum(v.wrong_rows for v in run.verdicts) for run in runs):,}"
    return cells


def describe(name: str, run: Result) -> None:
    cpu = ", ".join(f"{stage} {used * 1e6 / run.events:.1f}" for stage, used in run.cpu_s.items())
    progress(
        f"{name}: {run.events / run.seconds:,.0f} events/s; {run.seconds:.1f} s, of which"
        f" {run.roll_ups_s:.1f} for roll-ups and {run.views_s:.1f} for views, after"
        f" {run.startup_s:.1f} s of start-up; CPU per event, µs: {cpu}"
    )
    for verdict in run.verdicts:
        if verdict.wrong_rows:
            progress(str(verdict))
