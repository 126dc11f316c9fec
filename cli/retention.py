"""`inorder prune` and `inorder forget`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, TextIO

import click

from inorder.cli.options import chosen_streams, stream_option, with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder prune --older-than 90d")
@with_settings()
@click.option("--older-than", required=True, metavar="DURATION", help="By event time, such as 90d.")
@stream_option
@click.option("--accept-loss", is_flag=True, help="Also prune a history that a view reads.")
def prune(settings: "Settings", older_than: str, stream: str | None, accept_loss: bool) -> None:
    """Remove old history, windows and dead letters. Totals and state keep their values."""
    from inorder.operations.prune import prune
    from inorder.postgres.database import Database
    from inorder.schemas.settings import parse_duration

    if not older_than[-1:].isalpha():
        raise click.BadParameter(f"give a unit, as in {older_than}d.", param_hint="--older-than")
    now, age = datetime.now(UTC), parse_duration(older_than, "--older-than")
    horizon = now - min(age, now - datetime(1000, 1, 1, tzinfo=UTC))
    done: set[str] = set()
    with Database(settings) as db:
        for each in (each for each in chosen_streams(settings, stream) if each.name not in done):
            pruned = prune(db, each, horizon, accept_loss=accept_loss)
            done.update(pruned.streams)
            click.echo(
                f"{each.name}: not pruned, as {pruned.kept_for}."
                if pruned.kept_for
                else f"{', '.join(pruned.streams)}: pruned {pruned.events:,} events and "
                f"{pruned.dead_letters:,} dead letters from before {horizon:%Y-%m-%d %H:%M:%S} UTC."
            )


@click.command(epilog="Example: inorder forget --key user_id=koduki --key caller_id=koduki")
@with_settings()
@click.option("--key", "keys", multiple=True, metavar="FIELD=VALUE", help="Events with this value.")
@click.option("--event-id", "ids", multiple=True, metavar="ID", help="The event with this ID.")
@click.option(
    "--event-ids", type=click.File(encoding="utf-8-sig"), help="A file of IDs, one a line."
)
@stream_option
def forget(
    settings: "Settings",
    keys: tuple[str, ...],
    ids: tuple[str, ...],
    event_ids: TextIO | None,
    stream: str | None,
) -> None:
    """Erase events from history and dead letters, and recompute the tables without them."""
    from inorder.broker.clients import Cluster
    from inorder.broker.topics import Topics
    from inorder.operations.forget import check_values, forget
    from inorder.operations.mentions import spelling
    from inorder.postgres.database import Database
    from inorder.schemas.columns import KEY_KINDS, suggest

    streams = chosen_streams(settings, stream)
    columns = [(s, c) for s in streams for c in s.columns.values() if c.kind in KEY_KINDS]
    fields = {column.name: None for _, column in columns}
    wanted = {"event_id": [*ids, *filter(None, map(str.strip, event_ids or ()))]}
    for field, equals, value in (key.partition("=") for key in keys):
        if not equals or field not in fields:
            raise click.BadParameter(
                f"write FIELD=VALUE{suggest(field, fields)}", param_hint="--key"
            )
        wanted.setdefault(field, []).append(value)
    if not any(wanted.values()):
        raise click.UsageError("Say what to forget, with --key, --event-id or --event-ids.")
    for field, values in wanted.items():
        check_values([column for _, column in columns if column.name == field], values)
    topics = Topics(Cluster(settings))
    with Database(settings) as db:
        for each, column in columns:
            given = wanted.get(column.name, ())
            if fitting := [value for value in given if spelling(column, value) is not None]:
                gone = forget(db, each, column, fitting, topics)
                click.echo(
                    f"{each.name}: forgot {gone.events:,} events and {gone.dead_letters:,} "
                    f"dead letters by {column.name}."
                )
