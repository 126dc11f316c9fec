"""`inorder recover`."""

from typing import TYPE_CHECKING

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder recover reservations")
@click.argument("stream")
@with_settings()
@click.option("--accept-loss", is_flag=True, help="Go on without records that Kafka has dropped.")
@click.option("--from-start", is_flag=True, help="Read all that Kafka holds; repeats count once.")
def recover(settings: "Settings", stream: str, accept_loss: bool, from_start: bool) -> None:
    """Get STREAM going again after a worker has reported a gap. Stop the processors first."""
    from inorder.broker.clients import Cluster
    from inorder.broker.topics import Topics
    from inorder.operations.recovery import recover
    from inorder.postgres.database import Database
    from inorder.schemas.catalog import find_stream, load_streams

    found = find_stream(load_streams(settings.streams), stream)
    with Database(settings) as db:
        restart = recover(
            db, Topics(Cluster(settings)), found, accept_loss=accept_loss, from_start=from_start
        )
    for loss in restart.losses:
        click.echo(f"Lost: {loss}.")
    click.echo(f"{stream} will be read again. Start the processors.")
