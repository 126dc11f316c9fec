"""`inorder migrate`."""

from typing import TYPE_CHECKING

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from inorder.operations.plan import Plan
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder migrate --streams orders.py --dry-run")
@with_settings()
@click.option(
    "--partitions", type=click.IntRange(1), default=8, show_default=True, help="For new topics."
)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option(
    "--accept-loss",
    is_flag=True,
    help="Also take the steps that lose data, and erase removed fields.",
)
def migrate(settings: "Settings", partitions: int, dry_run: bool, accept_loss: bool) -> None:
    """Create or update topics and tables. Safe to repeat."""
    from inorder.operations.migrate import migrate

    plans = migrate(
        settings, partitions=partitions, dry_run=dry_run, accept_loss=accept_loss, show=_show
    )
    if not dry_run and any(plan.steps and not plan.is_new for plan in plans):
        click.echo("Done. Now restart the processors and sinks with this declaration.")


def _show(plan: "Plan") -> None:
    for step in plan.steps or ["up to date"]:
        click.echo(f"{plan.stream}: {step}")
