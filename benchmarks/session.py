"""The servers that a benchmark runs on."""

import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from inorder.schemas import InorderError, Settings
from inorder.stack.services import Services, local_services

from .report import progress

command = click.command(context_settings={"show_default": True})


@dataclass(frozen=True)
class Session:
    services: Services
    folder: Path

    @property
    def settings(self) -> Settings:
        """For the bundled streams, under a new namespace."""
        namespace = {"INORDER_NAMESPACE": f"bench_{secrets.token_hex(4)}"}
        return Settings.from_variables(self.services.environment | namespace)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))


@contextmanager
def session() -> Iterator[Session]:
    """New servers in a temporary folder. After a failure its logs are left in place."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read Linux's process counters.")
    folder = Path(tempfile.mkdtemp(prefix="inorder-benchmark-"))
    progress(f"Starting Kafka and PostgreSQL in {folder}")
    try:
        with local_services(folder / "services") as services:
            yield Session(services, folder)
    except InorderError as error:
        raise click.ClickException(f"{error}\nThe logs are in {folder}") from error
    finally:
        for data in ("services/kafka", "services/postgres", "*/state-*"):
            for path in folder.glob(data):
                shutil.rmtree(path, ignore_errors=True)
    shutil.rmtree(folder)
