"""`inorder wait`."""

from typing import TYPE_CHECKING

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(
    epilog="Example: inorder publish reservations day.jsonl && inorder wait --timeout 60"
)
@with_settings()
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Then exit 1.")
def wait(settings: "Settings", timeout: float | None) -> None:
    """Exit 0 once everything published so far is in the tables."""
    from inorder.operations.waiting import wait

    wait(settings, timeout)
