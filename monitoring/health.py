"""A worker's `/metrics`, `/healthz` and `/readyz`."""

import threading
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import Gauge, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from inorder.schemas import InorderError

STALLED_AFTER_S = 300


class Pulse:
    """Each loop of a worker beats once a turn, and says whether it is waiting for a service."""

    def __init__(self) -> None:
        self._beats: dict[str, tuple[float, bool]] = {}

    def beat(self, loop: str, *, ready: bool) -> None:
        self._beats[loop] = time.monotonic(), ready

    def is_alive(self) -> bool:
        """True during an outage too: a restart would not help."""
        return all(time.monotonic() < at + STALLED_AFTER_S for at, _ in list(self._beats.values()))

    def is_ready(self) -> bool:
        beats = list(self._beats.values())
        return bool(beats) and self.is_alive() and all(ready for _, ready in beats)


PULSE = Pulse()


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve_health(host: str, port: int) -> None:
    """Once in a process. The gauge is made here so that the API, which is no worker, lacks it."""
    ready = Gauge("inorder_worker_ready", "1 while the worker reaches the services that it needs.")
    ready.set_function(PULSE.is_ready)
    metrics, checks = make_wsgi_app(), {"/healthz": PULSE.is_alive, "/readyz": PULSE.is_ready}

    def app(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = metrics(request, respond)
            return body
        status = "404 Not Found"
        if path in checks:
            status = "200 OK" if checks[path]() else "503 Service Unavailable"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    try:
        server = make_server(host, port, app, ThreadingWSGIServer, _Quiet)
    except OSError as error:
        raise InorderError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another --metrics-port."
        ) from None
    threading.Thread(target=server.serve_forever, args=(5,), daemon=True).start()
