"""python -m tests.faults --faults 200 --events 5000000 --brokers 3"""

import secrets
import shutil
import tempfile
import time
from pathlib import Path

import click

from inorder.schemas import Settings
from inorder.stack.services import local_services
from tests.faults.disk import own_disk
from tests.faults.load import STREAMS
from tests.faults.run import Stage, rounds_from, run
from tests.faults.sabotage import SABOTAGES
from tests.support.pipeline import Pipeline


@click.command()
@click.option(
    "--seed", default=lambda: secrets.randbelow(10**6), type=int, help="By default, a new one."
)
@click.option("--faults", default=20, show_default=True)
@click.option("--events", default=200_000, show_default=True, help="Distinct valid ones.")
@click.option("--brokers", default=1, show_default=True)
@click.option("--sabotage", type=click.Choice(list(SABOTAGES)), help="Break this safeguard.")
def main(seed, faults, events, brokers, sabotage):
    """Run default workers on a private stack through faults. Exit 1 unless every table is right."""
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="inorder-faults-"))
    click.echo(f"Seed {seed}. Logs are in {folder}, which is kept if the run fails.")
    with (
        local_services(folder / "stack", brokers=brokers) as services,
        own_disk(services.postgres, folder / "disk") as disk,
    ):
        settings = Settings(kafka=services.kafka, database=services.database, streams=STREAMS)
        stage = Stage(services, Pipeline(settings, folder).migrate(partitions=4), disk)
        options = {"seed": seed, "faults": faults, "events": events, "sabotage": sabotage}
        report = run(stage, rounds_from(seed), say=click.echo, **options)

    for name, times in sorted(report.struck.items()):
        click.echo(f"{times:4} x {name}")
    click.echo(
        f"Seed {seed}: {report.struck.total()} faults, {events:,} events, {brokers} broker(s), "
        f"{time.monotonic() - began:.0f} s."
    )
    for what, times in (
        ("to resume after a kill", report.resume_times),
        ("to exit on SIGTERM", report.exit_times),
    ):
        if times:
            click.echo(f"Worst time {what}: {max(times):.1f} s, of {len(times)} measured.")
    for name, problem in report.problems.items():
        click.echo(f"WRONG {name}: {problem}")
    if report.problems:
        raise SystemExit(1)
    click.echo("Every table equals the oracle's.")
    shutil.rmtree(folder)


main()
