"""What keeps a worker's streams from moving, and its `/metrics`, `/healthz` and `/readyz`."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import Gauge, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from inorder.schemas import InorderError

EVERY_STREAM = ""
SLOW_AFTER_S = 12
DEAD_AFTER_S = 300
REMIND_S = 30

log = logging.getLogger("inorder.health")


class Task(NamedTuple):
    stream: str
    doing: str
    """Such as "rolling up totals"."""


class Health:
    """A worker's tasks that fail or take too long. Any thread may call it."""

    def __init__(self) -> None:
        self.started = False
        self._lock = threading.RLock()
        self._running: dict[Task, float] = {}
        self._failing: dict[Task, tuple[float, float, str]] = {}
        self._logged: dict[str, float] = {}

    @contextmanager
    def attempt(self, task: Task) -> Iterator[None]:
        """The task is a problem while the block takes too long, and none once it has succeeded."""
        self._running[task] = time.monotonic()
        try:
            yield
        finally:
            del self._running[task]
        self.resolve(task)

    def fail(self, task: Task, error: BaseException | str, patience_s: float = 0) -> float:
        """The task is a problem once it has failed for `patience_s`. Returns how long it has."""
        now, message = time.monotonic(), str(error)
        with self._lock:
            since, _, before = self._failing.get(task, (now, 0, ""))
            if not isinstance(error, InorderError | str):
                first_line = message.partition("\n")[0]
                message = f"Unexpected {type(error).__name__} while {task.doing}: {first_line}"
                if message != before:
                    log.error("%s", message, exc_info=error)
            self._failing[task] = since, since + patience_s, message
            self.log_problems()
        return now - since

    def resolve(self, task: Task) -> None:
        self._failing.pop(task, None)

    def problems(self) -> dict[str, list[str]]:
        """Each problem's cause and cure, and the streams that it holds up."""
        now, found = time.monotonic(), dict[str, list[str]]()
        failing = {task: text for task, (_, at, text) in self._failing.copy().items() if now >= at}
        for task, since in self._running.copy().items():
            if now > since + SLOW_AFTER_S:
                failing.setdefault(task, f"Still {task.doing} after more than {SLOW_AFTER_S} s.")
        for task, text in failing.items():
            found.setdefault(text, []).append(task.stream)
        return found

    def log_problems(self) -> None:
        """Log each problem when it begins and every half minute, and the end of the last."""
        with self._lock:
            now, problems = time.monotonic(), self.problems()
            if self._logged and not problems:
                log.info("All streams move again.")
            self._logged = {text: at for text, at in self._logged.items() if text in problems}
            for text, streams in problems.items():
                if now >= self._logged.get(text, 0):
                    self._logged[text] = now + REMIND_S
                    log.warning("%s", _line(text, streams))

    def is_alive(self) -> bool:
        """True during an outage too: a restart would not help."""
        return all(time.monotonic() < at + DEAD_AFTER_S for at in self._running.copy().values())

    def complaints(self) -> list[str]:
        """Why the worker is not ready."""
        lines = [_line(text, streams) for text, streams in self.problems().items()]
        return lines if self.started else ["Starting."]


def _line(text: str, streams: list[str]) -> str:
    names = "" if EVERY_STREAM in streams else f" ({', '.join(sorted(set(streams)))})"
    return f"Waiting{names}: {text}"


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve_health(health: Health, host: str, port: int) -> None:
    """Once in a process. The gauge is made here so that the API, which is no worker, lacks it."""
    ready = Gauge("inorder_worker_ready", "1 while nothing holds up any of the worker's streams.")
    ready.set_function(lambda: not health.complaints())
    metrics = make_wsgi_app()

    def app(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = metrics(request, respond)
            return body
        status, reasons = "404 Not Found", []
        if path in ("/healthz", "/readyz"):
            reasons = [] if path == "/healthz" and health.is_alive() else health.complaints()
            status = "503 Service Unavailable" if reasons else "200 OK"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{line}\n".encode(errors="replace") for line in (status, *reasons)]

    try:
        server = make_server(host, port, app, ThreadingWSGIServer, _Quiet)
    except OSError as error:
        raise InorderError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another --metrics-port."
        ) from None
    threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
