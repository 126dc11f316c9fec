"""One timed and checked run of one contender, by a rule that is the same for all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psycopg
from psycopg import sql

from inorder.stack.process import Process

from .backlog import Backlog
from .check import Verdict, check
from .finish import FinishLine
from .meters import Meters, Reading


@dataclass(frozen=True)
class Entry:
    """Workers that are ready to start, and the schema whose empty tables they will fill."""

    schema: str
    workers: Sequence[Process]


class Contender(Protocol):
    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        """Do all that a deployment does before its workers start. `folder` is new and empty."""


@dataclass(frozen=True)
class Result:
    events: int
    seconds: float  # from the first record read to the last row readable
    startup_s: float  # from launching the workers to the first record read
    cpu_us_per_event: Mapping[str, float]  # by stage, within `seconds`
    peak_mb: Mapping[str, float]  # by stage, for its largest worker
    verdicts: Sequence[Verdict]

    @property
    def events_per_s(self) -> float:
        return self.events / self.seconds

    @property
    def wrong_rows(self) -> int:
        return sum(verdict.wrong_rows for verdict in self.verdicts)


def race(contender: Contender, backlog: Backlog, folder: Path, timeout_s: float) -> Result:
    """Drain the backlog. The workers are gone and their tables dropped when this returns."""
    entry = contender.enter(backlog, folder)
    with fresh_start(backlog.services.database, entry.schema):
        return drain(entry, backlog, timeout_s)


def drain(entry: Entry, backlog: Backlog, timeout_s: float) -> Result:
    """Start the workers, kill them once the last row is readable, and check their tables."""
    dataset, services = backlog.dataset, backlog.services
    finish_line = FinishLine(dataset, entry.schema)
    with ExitStack() as running:
        meters = Meters(services, entry.workers, timeout_s)
        for worker in entry.workers:
            running.callback(worker.kill)
            worker.start()
        first = meters.await_first_read()
        with finish_line.crossed(services.database, meters) as (last, snapshot):
            peak_mb = meters.peak_mb()
            running.close()
            verdicts = [check(snapshot, entry.schema, table) for table in dataset.tables]
    events = dataset.shape.events
    cpu = cpu_us_per_event(first, last, events)
    return Result(events, last.at - first.at, first.at - meters.launched_at, cpu, peak_mb, verdicts)


def cpu_us_per_event(first: Reading, last: Reading, events: int) -> dict[str, float]:
    return {stage: (used - first.cpu_s[stage]) * 1e6 / events for stage, used in last.cpu_s.items()}


@contextmanager
def fresh_start(database: str, schema: str) -> Iterator[None]:
    """Begin just after a checkpoint, and leave nothing for the next run to vacuum or write out."""
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        try:
            yield
        finally:
            connection.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(schema)))
