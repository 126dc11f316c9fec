"""inorder, run through its public commands with its default settings."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg import sql

from inorder.schemas.errors import InorderError
from inorder.stack.process import Process
from inorder.stack.services import Services

from .backlog import Backlog
from .race import Entry


@dataclass(frozen=True)
class Deployment:
    """One namespace. Any `INORDER_` setting in the environment reaches its commands too."""

    services: Services
    namespace: str
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        ours = {**self.services.environment, **self.settings, "INORDER_NAMESPACE": self.namespace}
        return {**os.environ, **ours}

    def command(self, name: str, *arguments: str, number: int = 0) -> Process:
        line = [sys.executable, "-m", "inorder.cli", name, *arguments]
        log = self.folder / f"{name}-{number}.log"
        return Process(name, line, log, env=self.environment, cwd=self.folder)

    @classmethod
    def of(cls, backlog: Backlog, folder: Path) -> Self:
        """The deployment that reads this backlog."""
        settings = backlog.dataset.workload.settings
        return cls(backlog.services, backlog.namespace, folder, settings)

    def workers(self, processors: int = 1, sinks: int = 2) -> list[Process]:
        return [
            self.command(name, number=number)
            for name, count in [("processor", processors), ("sink", sinks)]
            for number in range(count)
        ]

    def connect(self) -> psycopg.Connection[Any]:
        """A reader's connection, to which the namespace's tables need no prefix."""
        options = f"-c search_path={self.namespace}"
        return psycopg.connect(self.services.database, autocommit=True, options=options)

    def count(self, table: str) -> int:
        with self.connect() as connection:
            query = sql.SQL("SELECT count(*) FROM {}").format(sql.Identifier(table))
            return int(connection.execute(query).fetchall()[0][0])

    def expect_stored(self, events: int) -> None:
        """Fail unless the histories of the bundled workload hold this many events."""
        stored = self.count("reservations_history") + self.count("friend_calls_history")
        if stored != events:
            raise InorderError(f"{events:,} distinct events were sent, but {stored:,} are stored.")


@contextmanager
def running(workers: Sequence[Process]) -> Iterator[Sequence[Process]]:
    """They leave their groups at the end, so that others can take over at once."""
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.stop)
            worker.start()
        yield workers


@dataclass(frozen=True)
class Inorder:
    """The contender."""

    processors: int = 1
    sinks: int = 2

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        deployment = Deployment.of(backlog, folder)
        deployment.command("migrate", "--partitions", str(backlog.dataset.shape.partitions)).run()
        return Entry(backlog.namespace, deployment.workers(self.processors, self.sinks))
