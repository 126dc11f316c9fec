"""The processors and sinks of a run, kept going as a supervisor would keep them."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from inorder.stack.process import Process
from tests.faults.wire import Wire

EXIT_UNREACHABLE = 3
SIGTERM_PROMISE_S = 10


class BrokenPromiseError(Exception):
    pass


class Worker:
    def __init__(self, kind, settings, log, sabotage):
        self.wire = Wire(settings.database)
        entry = [Path(__file__).with_name("sabotage.py"), sabotage] if sabotage else []
        self.process = Process(
            f"A {kind}",
            [sys.executable, "-P", *(entry or ["-m", "inorder.cli"]), kind],
            log,
            env=os.environ | settings.variables() | {"INORDER_DATABASE": self.wire.url},
            cwd=log.parent,
        )
        self.process.start()

    def check(self):
        """Only a worker that starts during an outage may end by itself. It is started again."""
        if self.process.running:
            return
        if self.process.returncode != EXIT_UNREACHABLE or self.has_read():
            raise BrokenPromiseError(self.process.failure())
        self.process.start()

    def has_read(self):
        return "INFO Reading" in self.process.log.read_text()

    def terminate(self):
        """Returns the seconds from SIGTERM to the exit."""
        self.check()
        began = time.monotonic()
        self.process.send_signal(signal.SIGTERM)
        try:
            code = self.process.wait(SIGTERM_PROMISE_S)
        except subprocess.TimeoutExpired:
            raise BrokenPromiseError(self.process.failure("ignored SIGTERM")) from None
        if code != 0 and self.has_read():
            raise BrokenPromiseError(self.process.failure())
        return time.monotonic() - began

    def discard(self):
        self.process.kill()
        self.wire.close()


class Crew:
    """The workers of one kind."""

    def __init__(self, kind, pipeline, sabotage):
        self.workers, self.exit_times = [], []
        logs = (pipeline.folder / f"{kind}-{number}.log" for number in count(1))
        self._hire = lambda: Worker(kind, pipeline.settings, next(logs), sabotage)

    def __enter__(self):
        self.add()
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.discard()

    def add(self):
        self.workers.append(self._hire())

    def kill(self, worker):
        worker.discard()
        self.workers.remove(worker)

    def terminate(self, worker):
        self.exit_times.append(worker.terminate())
        self.kill(worker)
