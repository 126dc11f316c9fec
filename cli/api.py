"""`inorder api`."""

import os
from typing import TYPE_CHECKING

import click

from inorder.cli.options import log_format_option, with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder api --port 8080")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@log_format_option
@with_settings()
def api(settings: "Settings", host: str, port: int, log_format: str) -> None:
    """Serve the HTTP API and the dashboard.

    Any address but loopback needs INORDER_READ_TOKEN, INORDER_WRITE_TOKEN or both.
    """
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # replicas scale as processes
    from inorder.api.access import Access
    from inorder.api.server import serve
    from inorder.cli.logs import set_up_logs

    access = Access.load()
    set_up_logs(log_format)
    serve(settings, access, host, port)
