"""inorder as a contender, run through its public commands with its default settings."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from inorder.stack.process import Process

from .backlog import Backlog
from .race import Entry


@dataclass(frozen=True)
class Inorder:
    """Other `INORDER_` settings in the environment, such as the reorder window, reach it too."""

    processors: int = 1
    sinks: int = 2

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        env = {**os.environ, **backlog.services.environment, "INORDER_NAMESPACE": backlog.namespace}
        if declaration := backlog.dataset.workload.declaration:
            env["INORDER_STREAMS"] = str(declaration)

        def command(name: str, number: int, *arguments: str) -> Process:
            line = [sys.executable, "-m", "inorder.cli", name, *arguments]
            return Process(name, line, folder / f"{name}-{number}.log", env=env, cwd=folder)

        command("migrate", 0, "--partitions", str(backlog.dataset.shape.partitions)).run()
        processors = [command("processor", number) for number in range(self.processors)]
        sinks = [command("sink", number) for number in range(self.sinks)]
        return Entry(backlog.namespace, [*processors, *sinks])
