"""What a team might run in place of inorder. docs/benchmarks.md says how each is tuned."""

import hashlib
import os
import shlex
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

import psycopg
from psycopg import conninfo, sql

from inorder.stack.install import cache_folder, install_once
from inorder.stack.process import Process

from ..backlog import Backlog
from ..race import Entry

SOURCES = Path(__file__).parent
JVM_FLAGS = ("-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-Xmn768m", "-Xms2g", "-Xmx12g")


@dataclass(frozen=True)
class Peer:
    """`program` is a Python script, or a folder with a pom and a main class named `Job`."""

    program: str
    env: Mapping[str, str] = field(default_factory=dict)
    processes: int = 1
    keeps_history: bool = True

    @property
    def is_java(self) -> bool:
        return not self.program.endswith(".py")

    def command(self) -> list[str | Path]:
        """A Java peer is built into the cache, once for each version of its sources."""
        home = SOURCES / self.program
        if not self.is_java:
            return [sys.executable, home]
        pom, sources = home / "pom.xml", sorted(home.glob("*.java"))
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in [pom, *sources]))
        out = cache_folder() / "peers" / f"{self.program}-{digest.hexdigest()[:8]}"
        steps: list[list[str | Path]] = [
            ["mvn", "-q", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={out}"],
            ["javac", "-cp", out / "*", "-d", out, *sources],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        install_once(self.program, out, lambda log: Process("The build", ["sh", "-c", script], log))
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *JVM_FLAGS, "-Djava.io.tmpdir=.", quiet, "-cp", f"{out}:{out}/*", "Job"]

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        name, job = f"{backlog.namespace}_{uuid.uuid4().hex[:8]}", backlog.workload.name
        create_tables(backlog.services.database, name, job)
        server = conninfo.conninfo_to_dict(backlog.services.database)
        login = {"user": server["user"], "password": server["password"], "currentSchema": name}
        address = f"{server['host']}:{server['port']}/{server['dbname']}"
        script = folder / "job.sql"  # for Flink
        script.write_text("\n".join(_flink(part) for part in ("common", job)))
        env = {
            "PATH": os.environ["PATH"],
            "NAME": name,  # its schema, its consumer group and the prefix of its own topics
            "NAMESPACE": backlog.namespace,
            "KAFKA": backlog.services.kafka,
            "DATABASE": backlog.services.database,
            "JDBC_URL": f"jdbc:postgresql://{address}?{urlencode(login)}",
            "SCRIPT": str(script),
            "HISTORY": "" if self.keeps_history else "--",  # starts the lines that store it
            **self.env,
        }
        workers = []
        for number in range(self.processes):
            (state := folder / f"state-{number}").mkdir()
            log, own = folder / f"worker-{number}.log", {**env, "STATE": str(state)}
            workers.append(Process("worker", self.command(), log, env=own, cwd=folder))
        return Entry(name, workers, self.keeps_history)


def _flink(script: str) -> str:
    return (SOURCES / "flink" / f"{script}.sql").read_text()


def create_tables(database: str, schema: str, job: str) -> None:
    with psycopg.connect(database) as connection:
        create = sql.SQL("CREATE SCHEMA {0}; SET search_path = {0}")
        connection.execute(create.format(sql.Identifier(schema)))
        connection.execute((SOURCES / f"{job}.sql").read_bytes())


def hand_written(wait_s: float) -> Peer:
    return Peer("handwritten.py", {"POLARS_MAX_THREADS": "1", "WAIT_SECONDS": str(wait_s)}, 2)


# A grace is how late an event may be and still count in its window. These make them right.
PEERS = {
    "hand-written": hand_written(0.1),
    "kafka-streams": Peer("kafka_streams", {"GRACE_SECONDS": "86400"}),
    "flink": Peer("flink", {"GRACE_SECONDS": "360"}),
}
