"""`inorder demo`."""

import shlex
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder demo --keep")
@click.option("--events", type=click.IntRange(1, 2_000_000), default=200_000, show_default=True)
@click.option("--keep", is_flag=True, help="Then open the dashboard and go on until Ctrl-C.")
@click.option("--external", is_flag=True, help="Use the running pipeline that the settings name.")
def demo(events: int, keep: bool, external: bool) -> None:
    """Start everything, publish disordered events, and show and check the tables."""
    from inorder.demo.show import Demo
    from inorder.schemas import Settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if external:
            settings, check_workers = replace(Settings.load(), streams=""), lambda: None
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inorder-demo-")))
            settings, check_workers = _start(stack, folder)
        show = Demo(settings, check_workers)
        show.run(events)
        if keep:
            if not external:
                _share_settings(stack, settings, folder)
                _open_dashboard(stack, settings, folder)
            with suppress(KeyboardInterrupt):
                show.keep_publishing()


def _start(stack: ExitStack, folder: Path) -> tuple["Settings", Callable[[], None]]:
    from inorder.operations.migrate import migrate
    from inorder.schemas import Settings
    from inorder.stack.services import local_services
    from inorder.stack.workers import run_workers

    click.echo("Starting Kafka, PostgreSQL, a processor and a sink ...\n", err=True)
    services = stack.enter_context(local_services(folder, allow_mock=True))
    # Workers read the environment and .env too, so what those may say has to be overridden.
    settings = Settings(
        kafka=services.kafka,
        database=services.database,
        streams="inorder.demo.streams",
        kafka_properties={"security.protocol": "plaintext"},
    )
    migrate(settings)
    workers = run_workers(["processor", "sink"], settings.variables(), folder / "logs")
    return settings, stack.enter_context(workers).check


def _share_settings(stack: ExitStack, settings: "Settings", folder: Path) -> None:
    """Let commands find the stack as they find that of `up`, unless one of those runs here."""
    from inorder.schemas import InorderError
    from inorder.schemas.settings import LOCAL_STACK_SETTINGS
    from inorder.stack.folder import claim, write_private

    file = LOCAL_STACK_SETTINGS
    try:
        stack.enter_context(claim(file.parent))
        click.echo("\nCommands such as `inorder status` find this stack from this folder.")
    except InorderError:
        file = folder / "env"
        click.echo(f"\nFor commands such as `inorder status`, first run: set -a; . {file}; set +a")
    stack.callback(file.unlink, missing_ok=True)
    variables = ((name, value) for name, value in settings.variables().items() if value)
    write_private(file, "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables))


def _open_dashboard(stack: ExitStack, settings: "Settings", folder: Path) -> None:
    from inorder.cli.up import open_in_browser
    from inorder.stack.workers import run_api

    api = stack.enter_context(run_api(settings.variables(), folder, folder / "logs"))
    click.echo(f"\nMore events keep coming. The dashboard is at {api.url}; Ctrl-C stops it all.")
    open_in_browser(api.url)
