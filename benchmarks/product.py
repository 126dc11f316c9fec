"""inorder, run through its public commands with its default settings."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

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

    def command(self, name: str, *arguments: str, number: int = 0) -> Process:
        line = [sys.executable, "-m", "inorder.cli", name, *arguments]
        env = {
            **os.environ,
            **self.services.environment,
            **self.settings,
            "INORDER_NAMESPACE": self.namespace,
        }
        return Process(name, line, self.folder / f"{name}-{number}.log", env=env, cwd=self.folder)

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


@contextmanager
def running(workers: Sequence[Process]) -> Iterator[Sequence[Process]]:
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.kill)
            worker.start()
        yield workers


@dataclass(frozen=True)
class Inorder:
    """The contender."""

    processors: int = 1
    sinks: int = 2

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        declaration = backlog.dataset.workload.declaration
        settings = {"INORDER_STREAMS": str(declaration)} if declaration else {}
        deployment = Deployment(backlog.services, backlog.namespace, folder, settings)
        deployment.command("migrate", "--partitions", str(backlog.dataset.shape.partitions)).run()
        return Entry(backlog.namespace, deployment.workers(self.processors, self.sinks))
