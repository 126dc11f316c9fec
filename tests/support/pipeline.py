"""A pipeline on real services, driven as a user would drive it."""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import psycopg
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from psycopg.rows import dict_row

from inorder.monitoring.health import Health
from inorder.operations.migrate import migrate
from inorder.operations.status.monitor import Monitor
from inorder.operations.waiting import backlogs
from inorder.postgres.database import Database
from inorder.processors.agent import run_processor
from inorder.schemas import Settings
from inorder.schemas.catalog import load_streams
from inorder.sinks.worker import run_sink
from inorder.stack.workers import command_process


def fresh_settings(services, **changes):
    """A new namespace, with a short reorder window so that tests need not wait."""
    settings = Settings(
        kafka=services.kafka,
        database=services.database,
        namespace=f"t{secrets.token_hex(5)}",
        window=timedelta(milliseconds=100),
        grace=timedelta(milliseconds=50),
    )
    return replace(settings, **changes)


def eventually(check, timeout=60):
    """Return the first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.05)
    return value


def as_record(event):
    return (
        event
        if event is None or isinstance(event, bytes)
        else json.dumps(event, default=str).encode()
    )


class Tables:
    """A namespace's relations, reached with plain psycopg or the command line."""

    folder = None

    def __init__(self, settings):
        self.settings = settings

    def connect(self, **options):
        path = f"-c search_path={self.settings.namespace} -c TimeZone=UTC"
        return psycopg.connect(self.settings.database, options=path, **options)

    def query(self, query, *parameters):
        """Rows as dicts."""
        with self.connect(row_factory=dict_row) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def value(self, query, *parameters):
        (row,) = self.query(query, *parameters)
        return next(iter(row.values()))

    def cli(self, *arguments, input=None, **variables):
        """Run a command to its end."""
        return subprocess.run(
            [sys.executable, "-P", "-m", "inorder.cli", *map(str, arguments)],
            env=os.environ | self.settings.variables() | variables,
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def drop(self):
        with suppress(psycopg.Error):
            self.query(f'SET lock_timeout = 2000; DROP SCHEMA "{self.settings.namespace}" CASCADE')


class Pipeline(Tables):
    def __init__(self, settings, folder):
        super().__init__(settings)
        self.folder = folder
        self.failures = []
        self._healths = []
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
        self.drop()
        admin = self.admin()
        with suppress(KafkaException):  # a test may have stopped or locked its Kafka
            topics = admin.list_topics(timeout=2).topics
            if ours := [name for name in topics if name.startswith(self.topic(""))]:
                futures.wait(admin.delete_topics(ours, request_timeout=2).values())

    def admin(self):
        properties = {"bootstrap.servers": self.settings.kafka, "log_level": 0}
        return AdminClient(properties | dict(self.settings.kafka_properties))

    def configure(self, topic, config):
        entries = [
            ConfigEntry(k, v, incremental_operation=AlterConfigOpType.SET)
            for k, v in config.items()
        ]
        resource, admin = ConfigResource("topic", topic, incremental_configs=entries), self.admin()
        admin.incremental_alter_configs([resource])[resource].result()
        described = lambda: admin.describe_configs([resource])[resource].result()  # noqa: E731
        eventually(lambda: all(described()[name].value == value for name, value in config.items()))

    def migrate(self, partitions=2, **options):
        migrate(self.settings, partitions=partitions, **options)
        return self

    def topic(self, stream):
        return f"{self.settings.namespace}.{stream}"

    def publish(self, stream, events, *, key=None, partition=None, topic=None, **properties):
        """Send dicts or bytes with a bare client, by the field `key` or else to any partition."""
        failed = []
        producer = Producer(
            {"bootstrap.servers": self.settings.kafka, "partitioner": "murmur2_random"}
            | {"enable.idempotence": True, "queue.buffering.max.messages": 0}
            | {name.replace("_", "."): value for name, value in properties.items()}
        )
        for event in events:
            producer.produce(
                topic or self.topic(stream),
                as_record(event),
                key=key and str(event[key]),
                partition=-1 if partition is None else partition,
                on_delivery=lambda error, _: error and failed.append(error),
            )
        assert producer.flush(60) == 0
        assert not failed

    @contextmanager
    def running(self, *kinds, **changes):
        """Workers as threads, which start at once. What they raise is in `failures`."""
        settings, stop = replace(self.settings, **changes), threading.Event()

        def work(run):
            self._healths.append(health := Health())
            try:
                run(settings, stop, health)
            except Exception as error:
                self.failures.append(error)
            finally:
                self._healths.remove(health)

        runs = {"processor": run_processor, "sink": run_sink}
        threads = [
            threading.Thread(target=work, args=[runs[kind]], daemon=True) for kind in kinds or runs
        ]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            stop.set()
            for thread in threads:
                thread.join(30)

    def spawn(self, command, **variables):
        """`inorder <command>` as a real process, killed when the test ends."""
        log = self.folder / f"{command.split()[0]}-{secrets.token_hex(3)}.log"
        process = command_process(command, self.settings.variables() | variables, log)
        self._stack.callback(process.kill)
        process.start()
        return process

    def problems(self):
        """What holds up the workers of `running`, as their `/readyz` would say."""
        return [line for health in self._healths if health.started for line in health.complaints()]

    def status(self, stream):
        """The problems that `inorder status` names."""
        with Database(self.settings) as db:
            found = load_streams(self.settings.streams)[stream]
            return self._monitor.status(db, found, timedelta(hours=1)).problems

    @cached_property
    def _monitor(self):
        return Monitor(self.settings)

    def named(self, words, stream="reservations"):
        """Wait until a worker and `status` both name a problem with these words. Returns it."""
        eventually(lambda: words in "".join(self.problems()) or self.failures)
        assert not self.failures
        return eventually(lambda: [problem for problem in self.status(stream) if words in problem])[
            0
        ]

    def wait(self, timeout=60, *, refusals=False):
        """Fails at once if a worker ends or meets a bug, such as unforeseen `refusals` of SQL."""
        for _ in backlogs(self.settings, timeout):
            if self.failures:
                raise self.failures[0]
            assert "Unexpected" not in (problems := " ".join(self.problems()))
            assert refusals or "refused a statement" not in problems, problems

    def drain(self):
        """Run workers until all that is published has been applied."""
        with self.running():
            self.wait()
