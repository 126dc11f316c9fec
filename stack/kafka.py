"""Apache Kafka on loopback: KRaft nodes that are each both broker and controller."""

import base64
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from inorder.schemas.errors import InorderError
from inorder.stack import install
from inorder.stack.folder import LOOPBACK, is_listening, port_for, write_private
from inorder.stack.process import Process
from inorder.stack.server import Server

JVM_FLAGS = (
    "-Xms256m",
    "-Xmx1g",
    # On two cores, these two halve the CPU spent on starting and on a burst of events.
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)

SILENT = {"log_level": 0}  # Keeps a librdkafka client's expected complaints off the terminal.


@dataclass(frozen=True)
class KafkaExtras:
    """Additions to every broker's configuration.

    `listeners` names further listeners by their security protocol, such as "SASL_SSL"; each gets
    a port, found in `Broker.addresses`. `properties` override ours. `format_arguments` go to
    `StorageTool format`, which runs when the folder is first used.
    """

    listeners: Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    format_arguments: Sequence[str] = ()


class Broker(Server):
    """One node. `address` is its plaintext `host:port`; `addresses` has each listener's."""

    def __init__(self, folder: Path, node_id: int, java: Sequence[str], extras: KafkaExtras):
        name = f"kafka-{node_id}"
        self.node_id = node_id
        self.data_folder = folder / "kafka" / str(node_id)
        self._ports = {
            listener: port_for(folder, f"{name} {listener}")
            for listener in ("PLAINTEXT", "CONTROLLER", *extras.listeners)
        }
        self.addresses = {listener: f"{LOOPBACK}:{port}" for listener, port in self._ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        self._java = java
        self._extras = extras
        self._config = folder / "kafka" / f"{node_id}.properties"
        self.process = Process(
            f"Kafka broker {node_id}",
            [*java, "kafka.Kafka", self._config],
            folder / "logs" / f"{name}.log",
            cwd=self.data_folder.parent,
        )

    def is_ready(self) -> bool:
        if not is_listening(self._ports["PLAINTEXT"]):
            return False
        client = AdminClient({"bootstrap.servers": self.address, **SILENT})
        try:
            return self.node_id in client.list_topics(timeout=1).brokers
        except KafkaException:
            return False

    def configure(self, cluster: Sequence["Broker"], cluster_id: str) -> None:
        """Write the configuration, and format the storage if it is new."""
        properties = {**self._properties(cluster), **self._extras.properties}
        # A properties file reads JSON's escapes.
        lines = (f"{name}={json.dumps(str(value))[1:-1]}\n" for name, value in properties.items())
        write_private(self._config, "".join(lines))
        if (self.data_folder / "meta.properties").exists():  # The last file that formatting writes.
            return
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
        command = [*self._java, *tool, f"--config={self._config}", *self._extras.format_arguments]
        Process("Kafka's storage tool", command, self.process.log, cwd=self.process.cwd).run()

    def _properties(self, cluster: Sequence["Broker"]) -> dict[str, object]:
        replicas = min(len(cluster), 3)
        in_sync = replicas // 2 + 1
        voters = (f"{node.node_id}@{node.addresses['CONTROLLER']}" for node in cluster)
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": self.data_folder.name,  # Relative, as Kafka splits a path at commas.
            "listeners": ",".join(f"{name}://{at}" for name, at in self.addresses.items()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in self.addresses
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            # A crashed broker is neither replaced as leader nor let back in until its session ends.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,
        }


def cluster(folder: Path, cache: Path, size: int, extras: KafkaExtras) -> list[Broker]:
    """The brokers in `folder`/kafka, created if need be and not yet started."""
    jars = install.kafka_jars(cache)
    java = [str(install.java(cache)), *JVM_FLAGS, "-cp", str(jars / "*")]
    cluster_id = _cluster_id(folder, size)
    brokers = [Broker(folder, node_id, java, extras) for node_id in range(1, size + 1)]
    for broker in brokers:
        broker.configure(brokers, cluster_id)
    return brokers


def _cluster_id(folder: Path, size: int) -> str:
    record = folder / "kafka" / "cluster"
    if not record.exists():
        record.parent.mkdir(exist_ok=True)
        new_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        write_private(record, f"{new_id} {size}\n")
    cluster_id, stored_size = record.read_text().split()
    if int(stored_size) != size:
        raise InorderError(
            f"{folder} holds a Kafka cluster of {stored_size}, which cannot become one of {size}."
            " Choose another folder."
        )
    return cluster_id
