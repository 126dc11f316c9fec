"""Run inorder's own commands as child processes."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from inorder.stack.folder import LOOPBACK, port_for
from inorder.stack.process import Process, ProcessError

FIRST_DELAY_S = 1.0
LONGEST_DELAY_S = 30.0


def command_process(command: str, settings: Mapping[str, str], log: Path) -> Process:
    """`inorder <command>`, not yet started, with `settings` laid over this environment."""
    arguments = shlex.split(command)
    return Process(
        f"inorder {arguments[0]}",
        # -P keeps the current folder off the import path, as the `inorder` script does.
        [sys.executable, "-P", "-m", "inorder.cli", *arguments],
        log,
        env={**os.environ, "PYTHONUNBUFFERED": "1", **settings},
    )


@dataclass(frozen=True)
class Workers:
    """Started workers, in the order of their commands."""

    processes: Sequence[Process]

    def check(self) -> None:
        """Raise, with the end of its log, if any worker is no longer running."""
        for process in self.processes:
            if not process.running:
                raise process.failure()


@contextmanager
def run_workers(
    commands: Sequence[str], settings: Mapping[str, str], logs: Path
) -> Iterator[Workers]:
    """Start commands such as `["processor", "sink", "sink"]`, and stop them on leaving.

    They log to `logs`/processor-1.log, sink-1.log, sink-2.log and so on.
    """
    # Workers cannot share an inherited port. A command can still name its own.
    settings = {"INORDER_METRICS_PORT": "", **settings}
    seen: Counter[str] = Counter()
    processes = []
    for command in commands:
        name = command.split()[0]
        seen[name] += 1
        processes.append(command_process(command, settings, logs / f"{name}-{seen[name]}.log"))
    with ExitStack() as stack:
        for process in processes:
            stack.callback(process.stop)
            process.start()
        yield Workers(processes)


@dataclass(frozen=True)
class Api:
    url: str
    process: Process


@contextmanager
def run_api(settings: Mapping[str, str], folder: Path, logs: Path) -> Iterator[Api]:
    """Start `inorder api` on a free loopback port, which `folder` remembers. It is healthy."""
    port = port_for(folder, "api")
    with run_workers([f"api --port {port}"], settings, logs) as workers:
        (process,) = workers.processes
        process.wait_until(lambda: _is_healthy(port))
        yield Api(f"http://{LOOPBACK}:{port}", process)


def _is_healthy(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(LOOPBACK, port, 2)) as api:
        api.request("GET", "/healthz")
        return api.getresponse().status == 200
    return False


class Restarter:
    """Keeps one process running, waiting twice as long each time it dies soon after a start."""

    def __init__(self, process: Process, now_s: float) -> None:
        self._process = process
        self._started_s = now_s
        self._delay_s = 0.0
        self._due_s: float | None = None

    def tend(self, now_s: float) -> ProcessError | None:
        """Start the process if that is due. Return each death once, when it is first seen."""
        if self._due_s is not None:
            if now_s >= self._due_s:
                self._process.start()
                self._started_s, self._due_s = now_s, None
            return None
        if self._process.running:
            return None
        if now_s - self._started_s > LONGEST_DELAY_S:
            self._delay_s = 0.0
        self._delay_s = min(max(2 * self._delay_s, FIRST_DELAY_S), LONGEST_DELAY_S)
        self._due_s = now_s + self._delay_s
        return self._process.failure()
