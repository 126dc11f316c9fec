"""The command table, and how failures become exit codes."""

import importlib
import logging
import sys
import traceback

import click

# Each module is imported only when its command runs, and imports little until it is called.
COMMANDS = {
    "demo": "demo",
    "up": "up",
    "init": "declare",
    "schema": "declare",
    "migrate": "migrate",
    "processor": "workers",
    "sink": "workers",
    "api": "api",
    "relay": "relay",
    "publish": "publish",
    "wait": "wait",
    "status": "status",
    "audit": "audit",
    "rebuild": "audit",
    "dead-letters": "dead_letters",
    "prune": "retention",
    "forget": "retention",
    "recover": "recover",
}

EXIT_FAILED = 1
EXIT_UNREACHABLE = 3  # click uses 2 for a wrong command line


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"inorder.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="inorder")
def inorder() -> None:
    """Exact PostgreSQL tables from Kafka events that arrive late, twice or out of order."""


def main() -> None:
    try:
        inorder(prog_name="inorder")
    except Exception as error:
        sys.exit(report(error))


def report(error: BaseException) -> int:
    """Print one line for a failure that we foresaw, else a traceback. Returns the exit code."""
    from inorder.schemas.errors import InorderError, UnreachableError

    foreseen = isinstance(error, InorderError)
    if logging.getLogger().handlers:  # a worker, whose logs may be JSON
        logging.getLogger("inorder").error("%s", error, exc_info=None if foreseen else error)
    elif foreseen:
        click.echo(f"Error: {error}", err=True)
    else:
        traceback.print_exception(error)
    return EXIT_UNREACHABLE if isinstance(error, UnreachableError) else EXIT_FAILED
