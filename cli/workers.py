"""`inorder processor` and `inorder sink`."""

import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from inorder.cli.logs import set_up_logs
from inorder.cli.main import report
from inorder.cli.options import log_format_option, with_settings

if TYPE_CHECKING:
    from inorder.monitoring.health import Health
    from inorder.schemas import Settings

STOP_WITHIN_S = 5
OPEN_FILES = 10_240  # the most that macOS gives where it claims to have no limit


class _Port(click.IntRange):
    def convert(self, value: Any, *context: Any) -> Any:
        """Kubernetes sets INORDER_METRICS_PORT to a URL if a Service is called inorder-metrics."""
        return None if "://" in str(value) else super().convert(value, *context)


_metrics_port = click.option(
    "--metrics-port",
    type=_Port(1, 65535),
    envvar="INORDER_METRICS_PORT",
    help="Serve /metrics, /healthz and /readyz here.",
)
_metrics_host = click.option(
    "--metrics-host",
    default="127.0.0.1",
    envvar="INORDER_METRICS_HOST",
    show_default=True,
    help="The address for that.",
)


@click.command(epilog="Example: inorder processor --window 2s --metrics-port 9100")
@with_settings("window", "hop", "grace")
@_metrics_port
@_metrics_host
@log_format_option
def processor(settings: "Settings", **options: Any) -> None:
    """Validate, reorder and aggregate events. Start as many as you like."""

    def run(stop: threading.Event, health: "Health") -> None:
        from inorder.processors.agent import run_processor

        _calm_the_collector()
        run_processor(settings, stop, health)

    _work(run, **options)


@click.command(epilog="Example: inorder sink --log-format json")
@with_settings()
@_metrics_port
@_metrics_host
@log_format_option
def sink(settings: "Settings", **options: Any) -> None:
    """Write ordered events to PostgreSQL. Start as many as you like."""

    def run(stop: threading.Event, health: "Health") -> None:
        from inorder.sinks.worker import run_sink

        _calm_the_collector()
        run_sink(settings, stop, health)

    _work(run, **options)


def _calm_the_collector() -> None:
    """Call once imports are done. A fetch makes thousands of brief objects, and no cycles."""
    gc.freeze()
    gc.set_threshold(200_000)


def _allow_more_open_files() -> None:
    """Each stream has Kafka clients of its own, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _work(
    run: Callable[[threading.Event, "Health"], None],
    metrics_port: int | None,
    metrics_host: str,
    log_format: str,
) -> None:
    """Run a worker until a signal or a fatal error, and exit soon after either.

    The worker has a thread of its own, so one that is stuck on a dead server cannot hold up the
    exit. Leaving it there is as safe as kill -9.
    """
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # workers scale as processes
    set_up_logs(log_format)
    _allow_more_open_files()
    stop = threading.Event()
    signals: list[int] = []
    failures: list[BaseException] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda got, _: signals.append(got))  # a handler must take no lock
    from inorder.monitoring.health import Health, serve_health

    health = Health()
    if metrics_port:
        serve_health(health, metrics_host, metrics_port)

    def guarded() -> None:
        try:
            run(stop, health)
        except BaseException as error:
            failures.append(error)

    worker = threading.Thread(target=guarded, daemon=True)
    worker.start()
    while worker.is_alive() and not signals:
        worker.join(0.25)  # a signal that lands on another thread does not wake this one
    stop.set()
    worker.join(STOP_WITHIN_S)
    code = report(failures[0]) if failures else 0
    sys.stderr.flush()
    os._exit(code)
