"""`inorder up`: a durable local stack in the foreground."""

import dataclasses
import os
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from inorder.schemas.settings import Settings
    from inorder.stack.process import Process
    from inorder.stack.services import Services

WORKERS = ["processor", "sink"]


@click.command(epilog="Example: inorder up --dir .inorder")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".inorder",
    show_default=True,
    help="Where the data, the logs and the settings are kept.",
)
@click.option("--services-only", is_flag=True, help="Run only Kafka and PostgreSQL.")
@click.option("--no-browser", is_flag=True, help="Do not open the dashboard.")
def up(folder: Path, services_only: bool, no_browser: bool) -> None:
    """Run Kafka, PostgreSQL, the workers and the API on this machine until Ctrl-C.

    Needs neither Docker nor root, and installs what it lacks. The data is kept for the next run.
    """
    from inorder.schemas.catalog import load_streams
    from inorder.stack.folder import claim, write_private
    from inorder.stack.services import run_services
    from inorder.stack.workers import command_process, run_api, run_workers

    settings = _pipeline_settings()
    if not services_only:
        load_streams(settings.streams)  # A faulty declaration fails before anything starts.
    env_file, logs = folder / "env", folder / "logs"
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    with suppress(KeyboardInterrupt), claim(folder), ExitStack() as stack:
        env_file.unlink(missing_ok=True)
        click.echo("Starting Kafka and PostgreSQL ...", err=True)
        services = stack.enter_context(run_services(folder))
        settings = dataclasses.replace(settings, kafka=services.kafka, database=services.database)
        variables = {name: value for name, value in settings.variables().items() if value}
        processes = [server.process for server in (*services.brokers, services.postgres)]
        url = None
        if not services_only:
            command_process("migrate", variables, logs / "migrate.log").run()
            processes += stack.enter_context(run_workers(WORKERS, variables, logs)).processes
            api = stack.enter_context(run_api(variables, folder, logs))
            processes.append(api.process)
            url = variables["INORDER_API"] = api.url
        stack.callback(click.echo, f"\nStopping. The data stays in {folder}.", err=True)
        stack.callback(env_file.unlink, missing_ok=True)
        write_private(env_file, "".join(f"{k}={shlex.quote(v)}\n" for k, v in variables.items()))
        click.echo(_welcome(services, env_file, settings.namespace, url))
        if url and not no_browser:
            open_in_browser(url)
        _keep_running(processes)


def open_in_browser(url: str) -> None:
    """Only for a person at a desktop: without one, a text browser would take the terminal."""
    desktop = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if desktop and sys.stdout.isatty():
        click.launch(url)


def _pipeline_settings() -> "Settings":
    """The user's settings, without those that describe other servers than ours."""
    from inorder.schemas.settings import Settings

    # Naming a service keeps `load` from reading the file that an earlier run may have left.
    settings = Settings.load(kafka="local")
    # Workers read .env for themselves, so its security settings must be overridden, not dropped.
    properties = {"security.protocol": "plaintext"} if settings.kafka_properties else {}
    return dataclasses.replace(settings, kafka_properties=properties)


def _welcome(services: "Services", env_file: Path, namespace: str, url: str | None) -> str:
    psql = shlex.quote(str(services.postgres.bin_folder / "psql"))
    steps = ["inorder migrate", *(f"inorder {worker} &" for worker in (*WORKERS, "api"))]
    return "\n".join(
        [
            "Ready. Ctrl-C stops it.",
            *([f"  Dashboard   {url}, which is the HTTP API too"] if url else []),
            f"  Kafka       {services.kafka}",
            f"  PostgreSQL  {services.postgres.address}, schema {namespace}",
            f"  Logs        {env_file.parent / 'logs'}",
            "",
            "Next, in another terminal:",
            f"  set -a; . {shlex.quote(str(env_file.resolve()))}; set +a",
            *(f"  {step}" for step in steps if not url),
            "  inorder publish STREAM FILE",
            "  inorder wait",
            f'  {psql} "$INORDER_DATABASE"',
        ]
    )


def _keep_running(processes: Sequence["Process"]) -> None:
    from inorder.stack.workers import Restarter

    restarters = [Restarter(process, time.monotonic()) for process in processes]
    while True:
        time.sleep(0.2)
        for restarter in restarters:
            if death := restarter.tend(time.monotonic()):
                click.echo(f"{death}\nIt will be started again.", err=True)
