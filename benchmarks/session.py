"""What the benchmarks share: options, the servers and the generated datasets."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import click

from inorder.schemas.errors import InorderError
from inorder.stack.services import Services, local_services

from .dataset import Dataset, generate
from .workloads.model import Shape, Workload

Command = Callable[..., None]

_POSITIVE = click.IntRange(1)
_OPTIONS = [
    click.option("--processors", default=1, type=_POSITIVE, help="inorder processors."),
    click.option("--sinks", default=2, type=_POSITIVE, help="inorder sinks."),
    click.option("--timeout", default=900.0, help="Seconds that one run may take."),
    # The rest are the fields of Shape.
    click.option("--events", default=Shape.events, type=click.IntRange(20_000)),
    click.option("--partitions", default=Shape.partitions, type=_POSITIVE),
    click.option("--keys", type=_POSITIVE, help="Crowd the events onto this many keys."),
    click.option("--friends", default=Shape.friends, type=_POSITIVE, help="Friends to call."),
    click.option("--random-ids", is_flag=True, help="UUIDv4 in place of UUIDv7."),
    click.option(
        "--late", default=Shape.late, type=click.FloatRange(0, 0.9), help="Share up to 5 min late."
    ),
    click.option("--padding", default=0, type=click.IntRange(0), help="Bytes added to an event."),
    click.option("--seed", default=Shape.seed),
]


def shared_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass
class Session:
    services: Services
    folder: Path
    workload: Workload
    _datasets: dict[Shape, Dataset] = field(default_factory=dict)

    def dataset(self, shape: Shape) -> Dataset:
        if shape not in self._datasets:
            progress(f"Generating {shape.events:,} events")
            folder = self.new_folder("dataset")
            self._datasets[shape] = generate(self.workload, shape, folder, datetime.now(UTC))
        return self._datasets[shape]

    def new_folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))


@contextmanager
def session(workload: Workload) -> Iterator[Session]:
    """New servers in a temporary folder. After a failure its logs are left in place."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read Linux's process counters.")
    folder = Path(tempfile.mkdtemp(prefix="inorder-benchmark-"))
    progress(f"Starting Kafka and PostgreSQL in {folder}")
    try:
        with local_services(folder / "services") as services:
            yield Session(services, folder, workload)
    except InorderError as error:
        raise click.ClickException(str(error)) from error
    finally:
        for path in [*folder.glob("dataset-*"), *folder.glob("*/state-*")]:
            shutil.rmtree(path)
        for name in ("kafka", "postgres"):
            shutil.rmtree(folder / "services" / name, ignore_errors=True)
    shutil.rmtree(folder)


def progress(message: str) -> None:
    click.echo(f"{time.strftime('%H:%M:%S')} {message}", err=True)
