"""The Kafka and PostgreSQL that the tests run against."""

import os
import secrets
from contextlib import contextmanager
from dataclasses import dataclass, field

import docker
import pytest
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import ExecWaitStrategy, LogMessageWaitStrategy

from inorder.stack.folder import LOOPBACK, port_for
from inorder.stack.install import InstallError
from inorder.stack.services import local_services

KAFKA_IMAGE = "apache/kafka:4.4.0"
POSTGRES_IMAGE = "postgres:18.6"


@dataclass(frozen=True)
class Endpoints:
    kafka: str
    database: str = field(repr=False)
    real_kafka: bool = True


@contextmanager
def provide_services(folder):
    """Yield the services named in the environment, else containers, else the local stack."""
    kafka, database = os.environ.get("INORDER_KAFKA"), os.environ.get("INORDER_DATABASE")
    if kafka and database:
        yield Endpoints(kafka, database)
    elif kafka or database:
        raise RuntimeError("Set both INORDER_KAFKA and INORDER_DATABASE, or neither.")
    elif docker_answers():
        folder.mkdir(parents=True, exist_ok=True)
        with kafka_container(folder) as kafka, postgres_container(folder) as database:
            yield Endpoints(kafka, database)
    else:
        with local_services(folder, allow_mock=not os.environ.get("CI")) as services:
            yield Endpoints(services.kafka, services.database, services.real_kafka)


@contextmanager
def skip_if_not_fetched():
    """Skip a test whose program cannot be installed, except in CI, where that is a failure."""
    try:
        yield
    except InstallError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def docker_answers():
    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def kafka_container(folder):
    # A broker advertises its address, so the port is chosen before the container starts.
    port = port_for(folder, "kafka container")
    container = DockerContainer(KAFKA_IMAGE).with_envs(
        KAFKA_NODE_ID="1",
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_LISTENERS="CONTROLLER://:29093,HOST://:9092,INTERNAL://:19092",
        KAFKA_ADVERTISED_LISTENERS=f"HOST://{LOOPBACK}:{port},INTERNAL://localhost:19092",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="CONTROLLER:PLAINTEXT,HOST:PLAINTEXT,INTERNAL:PLAINTEXT",
        KAFKA_INTER_BROKER_LISTENER_NAME="INTERNAL",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@localhost:29093",
        KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
    )
    container.ports["9092"] = (LOOPBACK, port)  # `with_bind_ports` opens every interface.
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{LOOPBACK}:{port}"


@contextmanager
def postgres_container(folder):
    port, password = port_for(folder, "postgres container"), secrets.token_hex(16)
    container = DockerContainer(POSTGRES_IMAGE, command="-c max_connections=200")
    container.with_envs(POSTGRES_USER="inorder", POSTGRES_PASSWORD=password)
    container.ports["5432"] = (LOOPBACK, port)
    # Over TCP, because the server that the image runs while it sets up has only a socket file.
    with container.waiting_for(ExecWaitStrategy(["pg_isready", "--host", LOOPBACK])):
        yield f"postgresql://inorder:{password}@{LOOPBACK}:{port}/inorder"
