"""Other stream processors doing the bundled job. README.md gives the method of each."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlencode

import psycopg
from psycopg import conninfo, sql

from inorder.stack.process import Process

from ..backlog import Backlog
from ..race import Entry
from .runtimes import SOURCES, Java, Python

DAY_S = 86_400


@dataclass(frozen=True)
class Peer:
    """`grace_s` is how late an event may be and still count in its window; None has no limit."""

    runtime: Java | Python
    grace_s: int | None
    processes: int = 1
    max_events: int | None = None  # the largest backlog that it is given
    env: Mapping[str, str] = field(default_factory=dict)

    def enter(self, backlog: Backlog, folder: Path) -> Entry:
        name = f"{backlog.namespace}_{uuid.uuid4().hex[:8]}"
        create_tables(backlog.services.database, name)
        server = conninfo.conninfo_to_dict(backlog.services.database)
        login = {"user": server["user"], "password": server["password"], "currentSchema": name}
        address = f"{server['host']}:{server['port']}/{server['dbname']}"
        env = {
            "PATH": os.environ["PATH"],
            "NAME": name,  # its schema, its consumer group and the prefix of its own topics
            "NAMESPACE": backlog.namespace,
            "PARTITIONS": str(backlog.dataset.shape.partitions),
            "KAFKA": backlog.services.kafka,
            "DATABASE": conninfo.make_conninfo(**server),  # type: ignore[arg-type]
            "JDBC_URL": f"jdbc:postgresql://{address}?{urlencode(login)}",
            "GRACE_SECONDS": "" if self.grace_s is None else str(self.grace_s),
            **self.env,
        }
        command = self.runtime.command()
        workers = []
        for number in range(self.processes):
            state = folder / f"state-{number}"
            state.mkdir()
            own = {**env, "STATE": str(state), "TMPDIR": str(folder)}
            log = folder / f"worker-{number}.log"
            workers.append(Process("worker", command, log, env=own, cwd=folder))
        return Entry(name, workers)


def create_tables(database: str, schema: str) -> None:
    with psycopg.connect(database) as connection:
        create = sql.SQL("CREATE SCHEMA {0}; SET search_path = {0}")
        connection.execute(create.format(sql.Identifier(schema)))
        connection.execute((SOURCES / "tables.sql").read_bytes())


_RIGHT = {
    "kafka-streams": Peer(Java("kafka_streams"), grace_s=DAY_S),
    "flink": Peer(Java("flink"), grace_s=360),
    "pathway": Peer(
        Python("pathway_job", ("pathway==0.33.0", "opentelemetry-sdk<1.46")),
        grace_s=None,
        max_events=2_000_000,  # it keeps every event in memory
        env={"PATHWAY_THREADS": "2"},
    ),
    "quix": Peer(
        Python("quix_job", ("quixstreams[postgresql]==3.28.1",)),
        grace_s=DAY_S,
        processes=2,
        max_events=100_000,
    ),
    "faust": Peer(
        Python("faust_job", ("faust-streaming==0.15.3", "aiokafka[lz4]<0.15", "psycopg[binary]")),
        grace_s=None,
        max_events=20_000,
    ),
}

# Faust has no grace in event time to set.
PEERS = _RIGHT | {
    f"{name}-5s": replace(peer, grace_s=5) for name, peer in _RIGHT.items() if name != "faust"
}
