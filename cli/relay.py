"""`inorder relay`: forward an application's outbox to Kafka."""

from typing import TYPE_CHECKING

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from inorder.schemas import Settings


@click.command(epilog="Example: inorder relay --database postgresql://app@db/shop")
@click.option("--install", is_flag=True, help="Create the outbox and the ID tables, and stop.")
@click.option("--once", is_flag=True, help="Stop when the outbox is empty.")
@with_settings()
def relay(settings: "Settings", install: bool, once: bool) -> None:
    """Forward the outbox to Kafka. Here --database is the application's database."""
    import signal
    import threading

    from inorder.broker.clients import Cluster
    from inorder.cli.logs import set_up_logs
    from inorder.producers import Producer, outbox
    from inorder.producers.outbox.relay import Relay
    from inorder.schemas.catalog import load_streams

    if install:
        outbox.install(settings.database)
        click.echo("The schema inorder_app is installed.")
        return
    set_up_logs("text")
    Cluster(settings)  # raises now if no Kafka is configured, rather than at the first event
    with Producer(settings) as producer:
        forwarder = Relay(settings.database, load_streams(settings.streams), producer)
        if once:
            forwarder.drain()
        else:
            stop = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                # From a thread, since a handler may interrupt `stop.wait` as it holds its lock.
                signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
            forwarder.run(stop)
    click.echo(f"Events forwarded: {forwarder.forwarded:,}")
