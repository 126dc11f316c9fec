"""`inorder dead-letters`."""

import base64
import json
from typing import TYPE_CHECKING, Any, TextIO

import click

from inorder.cli.options import chosen_streams, stream_option, with_settings

if TYPE_CHECKING:
    from inorder.operations.dead_letters import DeadLetter
    from inorder.schemas import Settings


@click.command(
    "dead-letters", epilog="Example: inorder dead-letters export --stream orders > bad.jsonl"
)
@click.argument("action", type=click.Choice(["list", "export", "retry"]), default="list")
@with_settings()
@stream_option
@click.option(
    "--id", "ids", type=int, multiple=True, help="For export and retry: only this letter."
)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="For list.")
@click.option(
    "--output", "-o", type=click.File("w", encoding="utf-8"), default="-", help="For export."
)
def dead_letters(
    settings: "Settings",
    action: str,
    stream: str | None,
    ids: tuple[int, ...],
    limit: int,
    output: TextIO,
) -> None:
    """List the newest dead letters, export all as JSON Lines, or retry them.

    A retry judges each invalid record again under the current declaration, and applies it if it
    now passes.
    """
    from inorder.monitoring.terminal import print_table
    from inorder.operations import dead_letters
    from inorder.postgres.database import Database

    streams = chosen_streams(settings, stream)
    with Database(settings) as db:
        if action == "export":
            for page in dead_letters.pages(db, stream, ids or None):
                output.writelines(_exported(letter) for letter in page)
        elif action == "retry":
            for each in streams:
                tried = dead_letters.retry(db, settings, each, ids or None)
                click.echo(
                    f"{each.name}: {tried.accepted:,} accepted, {tried.still_dead:,} still dead."
                )
        elif letters := dead_letters.newest(db, stream, limit):
            columns = ["id", "stream", "partition:offset", "reason", "payload"]
            print_table("Dead letters, newest first", columns, map(_listed, letters))
        else:
            click.echo("There are no dead letters.")


def _listed(letter: "DeadLetter") -> list[object]:
    payload = (letter.payload or b"")[:80].decode(errors="backslashreplace")
    return [
        letter.id,
        letter.stream,
        f"{letter.partition}:{letter.kafka_offset}",
        letter.reason,
        payload,
    ]


def _exported(letter: "DeadLetter") -> str:
    """The payload as text or, if it is not UTF-8, as `payload_base64`. Likewise the key."""
    line: dict[str, Any] = vars(letter) | {"received_at": letter.received_at.isoformat()}
    for name in "payload", "key":
        try:
            line[name] = None if line[name] is None else line[name].decode()
        except UnicodeDecodeError:
            line[f"{name}_base64"] = base64.b64encode(line.pop(name)).decode()
    return json.dumps(line) + "\n"
