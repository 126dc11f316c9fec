"""Time, CPU and memory of the workers and of the two servers, read from Linux's counters."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from inorder.stack.process import Process
from inorder.stack.services import Services

FIRST_FETCH_BYTES = 256 * 1024


@dataclass(frozen=True)
class Reading:
    at: float
    cpu_s: Mapping[str, float]

    def since(self, earlier: "Reading") -> "Reading":
        used = {stage: cpu_s - earlier.cpu_s[stage] for stage, cpu_s in self.cpu_s.items()}
        return Reading(self.at - earlier.at, used)

    @property
    def cores(self) -> dict[str, float]:
        """By stage, for a reading that is the difference of two."""
        return {stage: cpu_s / self.at for stage, cpu_s in self.cpu_s.items()}


class Meters:
    """Make it just before the workers start. A worker's name is the stage that it counts for."""

    def __init__(self, services: Services, workers: Sequence[Process], timeout_s: float) -> None:
        self._broker = psutil.Process(services.brokers[0].process.pid)
        self._postgres = psutil.Process(services.postgres.process.pid)
        self._workers = workers
        self._timeout_s = timeout_s
        self._io_before = self._broker.io_counters()
        self.launched_at = time.monotonic()

    def await_first_read(self) -> Reading:
        """The moment the broker first serves records, to within 10 ms.

        Kafka answers a fetch with `sendfile`, which adds to both the bytes that its process has
        read and those it has written. Joining groups and creating topics moves far less than
        FIRST_FETCH_BYTES, and a backlog's first fetch moves more.
        """
        while True:
            io = self._broker.io_counters()
            read = io.read_chars - self._io_before.read_chars
            written = io.write_chars - self._io_before.write_chars
            if min(read, written) >= FIRST_FETCH_BYTES:
                return self.read()
            self.raise_if_stuck()
            time.sleep(0.01)

    def read(self) -> Reading:
        at = time.monotonic()
        cpu_s = dict.fromkeys((worker.name for worker in self._workers), 0.0)
        for worker in self._workers:
            cpu_s[worker.name] += _cpu_s([psutil.Process(worker.pid)])
        cpu_s["PostgreSQL"] = _cpu_s([self._postgres, *self._postgres.children()])
        cpu_s["Kafka"] = _cpu_s([self._broker])
        return Reading(at, cpu_s)

    def raise_if_stuck(self) -> None:
        for worker in self._workers:
            if not worker.running:
                raise worker.failure()
        if time.monotonic() - self.launched_at > self._timeout_s:
            raise self._workers[-1].failure(f"had not finished after {self._timeout_s:g} s")


def peak_mb(process: Process) -> float:
    """The most that it has had resident, or 0 if it has ended and nobody has yet waited for it."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(int(kb) for kb in re.findall(r"VmHWM:\s*(\d+)", status)) * 1024 / 1e6


def run_for_peak_mb(process: Process) -> float:
    """Run the command to its end, and raise unless it succeeds."""
    most_mb = 0.0
    try:
        process.start()
        while process.running:
            most_mb = max(most_mb, peak_mb(process))
            time.sleep(0.01)
        if process.returncode:
            raise process.failure()
    finally:
        process.kill()
    return most_mb


def _cpu_s(processes: Sequence[psutil.Process]) -> float:
    """User and system time, with that of children which have ended."""
    total = 0.0
    for process in processes:
        try:
            used = process.cpu_times()
        except psutil.NoSuchProcess:
            continue
        total += used.user + used.system + used.children_user + used.children_system
    return total
