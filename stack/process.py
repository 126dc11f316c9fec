"""Child processes that cannot outlive the process that started them."""

import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from inorder.schemas.errors import InorderError

# The guard leads the child's process group and reads a pipe that only we hold open. However we
# end, the kernel closes the pipe, and the guard takes the group down. PR_SET_PDEATHSIG would miss
# grandchildren, fire when the starting *thread* ends, and exists on Linux alone.
GUARD = 'trap : HUP QUIT TERM; read _ || { kill -s "$1" 0; sleep 1; }; kill -s KILL 0'

TAIL_LINES = 15
TAIL_BYTES = 4000


class ProcessError(InorderError):
    """A child ended early or never became ready. The message ends with its last output."""


@dataclass(eq=False)
class Process:
    """A command that can be started, stopped, crashed and started again.

    Its output is appended to `log`. It has a process group of its own, so Ctrl-C reaches only
    the parent, which stops its children in order. If the parent dies, even by kill -9, the group
    gets `crash_signal` at once and SIGKILL a second later.
    """

    name: str
    command: Sequence[str | Path]
    log: Path
    _: KW_ONLY
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: Path | None = None
    user: tuple[int, int] | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    crash_signal: signal.Signals = signal.SIGKILL

    def __post_init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        """The ID of the command's own process, as last started."""
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def returncode(self) -> int | None:
        """How the last run ended (minus the signal's number if by a signal), or None."""
        return self._started().poll()

    def start(self) -> None:
        """Start the command, unless it is running."""
        if self.running:
            return
        self._dismiss_guard()
        # The guard comes first, so there is no instant at which the child is unguarded.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "inorder-guard", self.crash_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            process_group=0,
        )
        uid, gid = self.user or (None, None)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            try:
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self.env,
                    cwd=self.cwd,
                    process_group=self._guard.pid,
                    user=uid,
                    group=gid,
                    extra_groups=[] if self.user else None,
                )
            except OSError as error:
                self._dismiss_guard()
                raise ProcessError(f"{self.name} could not be started: {error}") from error

    def run(self) -> None:
        """Run the command to its end, and raise unless it succeeds."""
        try:
            self.start()
            if self.wait() != 0:
                raise self.failure()
        finally:
            self.kill()

    def wait(self, timeout_s: float | None = None) -> int:
        """Return the exit status, or raise `subprocess.TimeoutExpired`."""
        return self._started().wait(timeout_s)

    def wait_until(self, ready: Callable[[], bool], timeout_s: float = 120) -> None:
        """Return once `ready()` is true. Raise if the process ends or time runs out first."""
        deadline = time.monotonic() + timeout_s
        while not ready():
            if not self.running:
                raise self.failure()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout_s:g} s")
            time.sleep(0.05)

    def stop(self, timeout_s: float = 30) -> None:
        """Ask the command to end, and kill it if it has not within the timeout."""
        self._end(self.stop_signal, timeout_s)

    def kill(self) -> None:
        """Crash the command: it gets no chance to save anything."""
        self._end(self.crash_signal, timeout_s=10)

    def send_signal(self, number: signal.Signals) -> None:
        """Signal the command's own process, if it is running."""
        if self._child is not None:
            self._child.send_signal(number)

    def tail(self) -> str:
        """The last lines that the last run wrote."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-TAIL_LINES:])

    def failure(self, what: str | None = None) -> ProcessError:
        """An error that says how the process ended, or `what`, and quotes its log."""
        if what is None:
            code = self.wait()
            what = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return ProcessError(f"{self.name} {what}. See {self.log}\n{self.tail()}".rstrip())

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child

    def _end(self, number: signal.Signals, timeout_s: float) -> None:
        try:
            if self.running:
                self.send_signal(number)
                with suppress(subprocess.TimeoutExpired):
                    self.wait(timeout_s)
        finally:
            self._dismiss_guard()

    def _dismiss_guard(self) -> None:
        """Have the guard kill whatever is left of the group, itself included."""
        guard, self._guard = self._guard, None
        if guard is not None:
            guard.communicate(b"\n")
        if self._child is not None:
            self._child.kill()
            self._child.wait()
