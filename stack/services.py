"""Kafka and PostgreSQL on this machine, with no Docker and no root."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Producer

from inorder.schemas.errors import InorderError
from inorder.stack import kafka
from inorder.stack.folder import claim
from inorder.stack.install import InstallError, cache_folder
from inorder.stack.kafka import Broker, KafkaExtras
from inorder.stack.postgres import Postgres


@dataclass(frozen=True)
class Services:
    """Running servers. `kafka` is the bootstrap string and `database` the libpq URL."""

    kafka: str
    database: str = field(repr=False)
    brokers: list[Broker]
    postgres: Postgres

    @property
    def real_kafka(self) -> bool:
        """False when librdkafka's in-memory broker stands in, which has no admin API."""
        return bool(self.brokers)

    @property
    def environment(self) -> dict[str, str]:
        """The settings that point a command at these servers."""
        return {"INORDER_KAFKA": self.kafka, "INORDER_DATABASE": self.database}


@contextmanager
def local_services(
    folder: Path,
    *,
    brokers: int = 1,
    allow_mock: bool = False,
    kafka_extras: KafkaExtras | None = None,
) -> Iterator[Services]:
    """Run Kafka and PostgreSQL on loopback, with their data and logs in `folder`.

    What is missing is installed first. A later call on the same folder finds the same data and,
    where they are still free, the same ports; a concurrent one is refused. Three `brokers` survive
    the loss of any one. With `allow_mock`, an in-memory broker stands in if Kafka cannot be
    fetched, and stderr says so.
    """
    with claim(folder), run_services(folder, brokers, allow_mock, kafka_extras) as services:
        yield services


@contextmanager
def run_services(
    folder: Path,
    brokers: int = 1,
    allow_mock: bool = False,
    kafka_extras: KafkaExtras | None = None,
) -> Iterator[Services]:
    """`local_services`, for a caller that has already claimed the folder."""
    if os.name != "posix":
        raise InorderError("The local stack needs Linux or macOS. On Windows, use WSL or Docker.")
    folder, cache = folder.resolve(), cache_folder()
    with ExitStack() as stack:
        try:
            nodes = kafka.cluster(folder, cache, brokers, kafka_extras or KafkaExtras())
            bootstrap = ",".join(node.address for node in nodes)
        except InstallError as error:
            if not allow_mock:
                raise
            print(f"{error}\nUsing an in-memory stand-in for Kafka.", file=sys.stderr)
            nodes, bootstrap = [], stack.enter_context(_mock_kafka(brokers))
        stack.callback(_stop_brokers, nodes)
        for node in nodes:
            node.process.start()  # Without waiting: they need each other, and boot beside initdb.
        postgres = Postgres(folder, cache)
        stack.callback(postgres.stop)
        postgres.start()
        for node in nodes:
            node.process.wait_until(node.is_ready)
        yield Services(bootstrap, postgres.url, nodes, postgres)


def _stop_brokers(brokers: Sequence[Broker]) -> None:
    # A broker asks the controllers' leave to shut down, and hangs once they have no
    # majority. So a cluster is killed, which loses nothing: its logs are recovered at next start.
    for broker in brokers:
        if len(brokers) == 1:
            broker.stop()
        else:
            broker.kill()


@contextmanager
def _mock_kafka(brokers: int) -> Iterator[str]:
    """Serve librdkafka's in-memory cluster, which lives as long as the client that made it."""
    with Producer({"test.mock.num.brokers": brokers, **kafka.SILENT}) as host:
        nodes = host.list_topics(timeout=10).brokers.values()
        yield ",".join(f"{node.host}:{node.port}" for node in nodes)
