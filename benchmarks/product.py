"""inorder, run through its public commands with its default settings."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from inorder.schemas.errors import InorderError
from inorder.stack.install import install_once
from inorder.stack.process import Process

from .backlog import Backlog
from .dataset import CACHE
from .race import Entry

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Deployment:
    """A backlog's namespace. Any `INORDER_` setting in the environment reaches it too."""

    backlog: Backlog
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)

    def command(self, name: str, *arguments: str, number: int = 0) -> Process:
        backlog = self.backlog
        ours = {**backlog.services.environment, **backlog.workload.settings, **self.settings}
        env = {**os.environ, **ours, "INORDER_NAMESPACE": backlog.namespace}
        line = [sys.executable, "-m", "inorder.cli", name, *arguments]
        return Process(name, line, self.folder / f"{name}-{number}.log", env=env, cwd=self.folder)

    def connect(self) -> psycopg.Connection[Any]:
        """A reader's connection, to which the namespace's tables need no prefix."""
        options = f"-c search_path={self.backlog.namespace}"
        return psycopg.connect(self.backlog.services.database, autocommit=True, options=options)


@dataclass(frozen=True)
class Inorder:
    """The contender: one processor and two sinks."""

    settings: Mapping[str, str] = field(default_factory=dict)
    processor_flags: tuple[str, ...] = ()

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        deployment = Deployment(backlog, folder, self.settings)
        deployment.command("migrate", "--partitions", str(backlog.partitions)).run()
        sinks = [deployment.command("sink", number=number) for number in range(2)]
        processor = deployment.command("processor", *self.processor_flags)
        return Entry(backlog.namespace, [processor, *sinks])


def at_commit(revision: str) -> Inorder:
    """inorder as it was at a commit of this repository, on today's dependencies."""
    parse = [
        "git",
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        f"{revision}^{{commit}}",
    ]
    commit = subprocess.run(parse, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise InorderError(f"{revision!r} is no commit of this repository.")
    folder = CACHE / f"commit-{commit}"
    script = 'mkdir "$2" && git archive --prefix=inorder/ "$1" | tar -x -C "$2"'
    unpack = ["sh", "-c", script, "sh", commit, str(folder)]
    install_once(revision, folder, lambda log: Process("git archive", unpack, log, cwd=ROOT))
    return Inorder({"PYTHONPATH": str(folder)})
