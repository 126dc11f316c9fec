"""The flags that every command shares."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from inorder.schemas import Settings, Stream

_FLAGS = {
    "kafka": ("HOST:PORT", "Bootstrap servers."),
    "database": ("URL", "PostgreSQL URL."),
    "streams": ("MODULE", "A module or .py file that declares streams."),
    "namespace": ("NAME", "Schema, and prefix of topics and groups."),
    "window": ("DURATION", "Reorder window of streams that declare none."),
    "hop": ("DURATION", "Makes that window a hopping one."),
    "grace": ("DURATION", "Delay that the window always tolerates."),
}


def with_settings(*extra: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the service flags and those in `extra`; the command gets `Settings` first."""
    names = ("kafka", "database", "streams", "namespace", *extra)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from inorder.schemas.settings import Settings

            command(Settings.load(**{name: arguments.pop(name) for name in names}), **arguments)

        decorated: Callable[..., None] = run
        for name in reversed(names):
            metavar, text = _FLAGS[name]
            option = click.option(
                f"--{name}", metavar=metavar, help=f"{text} [INORDER_{name.upper()}]"
            )
            decorated = option(decorated)
        return decorated

    return decorate


log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="INORDER_LOG_FORMAT",
    show_default=True,
)
stream_option = click.option("--stream", metavar="NAME", help="Only this stream.")


def chosen_streams(settings: "Settings", name: str | None) -> list["Stream[Any]"]:
    """The stream that `stream_option` names, else all."""
    from inorder.schemas.catalog import find_stream, load_streams

    streams = load_streams(settings.streams)
    return [find_stream(streams, name)] if name else list(streams.values())
