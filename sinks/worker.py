"""A sink: reads ordered topics from the offsets in the database, and applies what it finds.

Streams take turns. One that fails is named and tried again later, while the others go on.
"""

import logging
import random
import threading
import time
from contextlib import suppress

from inorder.broker.clients import Cluster
from inorder.broker.readers import GroupReader, Place
from inorder.broker.topics import Topics
from inorder.monitoring.health import EVERY_STREAM, Health, Task
from inorder.monitoring.reports import Report
from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError
from inorder.processors.watchdog import FAILURES, ProblemsOf, Watchdog, require_any
from inorder.schemas import InorderError, Settings
from inorder.schemas.catalog import load_streams
from inorder.schemas.errors import UnreachableError
from inorder.sinks import progress, registry
from inorder.sinks.progress import MovedError
from inorder.sinks.registry import OutdatedError
from inorder.sinks.upkeep import Upkeep
from inorder.sinks.writer import StreamWriter

MAX_BYTES = 12 << 20
"""Of decoded batches in one round of transactions."""
MAX_HELD_BYTES = 64 << 20
"""Of those that wait for their streams to be tried again."""
IDLE_S = 0.25
LINGER_S = 0.005
"""A window's batches, one for each partition, arrive a moment apart."""
TURN_S = 2
CLASHING_S = 8
"""Transactions often clash for a moment. After this long, it is a problem."""
LONGEST_PAUSE_S = 3
CONFIRM_S = 3
UPKEEP_S, UPKEEP_RETRY_S, UPKEEP_ENDS_WITHIN_S = 0.15, 2, 2

_TUNING = {"fetch.max.bytes": 8 << 20, "queued.max.messages.kbytes": 16 << 10}
_CONFIRMING = Task(EVERY_STREAM, "waiting for PostgreSQL")

log = logging.getLogger("inorder.sink")


def sink_group(namespace: str) -> str:
    return f"{namespace}.sinks"


def run_sink(settings: Settings, stop: threading.Event, health: Health | None = None) -> None:
    """Apply batches until `stop` is set. A stream's troubles go to `health`.

    Raises `OutdatedError` once the database has another declaration of every stream.
    """
    with Database(settings, "sink") as db:
        Sink(settings, db, health or Health()).run(stop)


class Sink:
    def __init__(self, settings: Settings, db: Database, health: Health) -> None:
        streams = list(load_streams(settings.streams).values())
        require_any(streams, lambda stream: db.transact(lambda: registry.check(db, stream)))
        self._db, self._health = db, health
        self._upkeep_db = Database(settings, "sink")
        self._upkeeps = {s.name: Upkeep(self._upkeep_db, s, self._is_applying) for s in streams}
        names = [stream.ordered_topic(settings.namespace) for stream in streams]
        self._watchdog = Watchdog(Topics(Cluster(settings)), health, names)
        require_any(names, self._watchdog.find)
        self._reader = GroupReader(Cluster(settings), sink_group(settings.namespace), _TUNING)
        self._reader.subscribe(names)
        self._writers = {
            name: StreamWriter(stream, db, self._reader, self._watchdog, self._upkeeps[stream.name])
            for name, stream in zip(names, streams, strict=True)
        }
        self._retry_at = dict.fromkeys(names, 0.0)
        self._outdated: set[str] = set()
        self._reading: set[Place] = set()
        self._generation, self._confirm_at = 0, 0.0

    def run(self, stop: threading.Event) -> None:
        done = threading.Event()
        upkeep = threading.Thread(target=self._keep_up, args=[done], daemon=True)
        upkeep.start()
        try:
            with self._watchdog.running(self._report):
                while not stop.is_set():
                    self._step()
        finally:
            done.set()
            self._reader.close()
            upkeep.join(UPKEEP_ENDS_WITHIN_S)  # a stuck one must not hold up the exit

    def _keep_up(self, done: threading.Event) -> None:
        """Roll-ups and the like have a thread and a connection, so that batches never wait."""
        retry_at = {Task(name, "rolling up its tables"): 0.0 for name in self._upkeeps}
        with self._upkeep_db:
            while not done.wait(UPKEEP_S):
                for task in retry_at:
                    if (began := time.monotonic()) < retry_at[task]:
                        continue
                    try:
                        with self._health.attempt(task):
                            self._upkeeps[task.stream].run()
                    except FAILURES as error:
                        took_s = time.monotonic() - began
                        self._fail(self._upkeep_db, task, error, took_s)
                        retry_at[task] = time.monotonic() + max(UPKEEP_RETRY_S, took_s)

    def _is_applying(self) -> bool:
        return any(writer.size for writer in self._writers.values())

    def _report(self, problems_of: ProblemsOf) -> None:
        reports = {name: Report(problems_of(w.stream.name)) for name, w in self._writers.items()}
        self._reader.annotate({name: report.encode() for name, report in reports.items()})

    def _step(self) -> None:
        if self._generation != self._reader.generation:
            self._generation, self._reading = self._reader.generation, set()
            for writer in self._writers.values():
                writer.reset()
        busy = [writer for writer in self._writers.values() if writer.has_work]
        for writer in sorted(busy, key=lambda writer: self._retry_at[writer.name]):
            if time.monotonic() >= self._retry_at[writer.name] and not self._take_turn(writer):
                break  # a failure may have taken long, and Kafka must be polled
        if time.monotonic() >= self._confirm_at:
            self._confirm()
        self._read_on()
        waits = (
            self._retry_at[n] - time.monotonic() for n, w in self._writers.items() if w.has_work
        )
        self._receive(max(0, min([IDLE_S, *waits])))

    def _take_turn(self, writer: StreamWriter) -> bool:
        began, name = time.monotonic(), writer.stream.name
        starting, applying = Task(name, "finding its offsets"), Task(name, "applying batches")
        task, step = (applying, writer.apply) if writer.topic else (starting, writer.start)
        try:
            while writer.has_work and time.monotonic() < began + TURN_S:
                with self._health.attempt(task):
                    step()
        except MovedError as moved:
            log.debug("Starting again from the stored offsets: %s", moved)
            self._health.resolve(task)
            writer.reset()
        except FAILURES as error:
            self._set_back(writer, task, error, time.monotonic() - began)
            return False
        if not writer.offsets:
            self._health.resolve(applying)
        self._set_outdated(self._outdated - {writer.name})
        return True

    def _set_back(
        self, writer: StreamWriter, task: Task, error: BaseException, took_s: float
    ) -> None:
        if isinstance(error, OutdatedError):
            if self._outdated | {writer.name} == self._writers.keys():
                raise error
            self._set_outdated(self._outdated | {writer.name})  # leaves it to newer sinks
            writer.reset()
        elif sum(each.size for each in self._writers.values()) > MAX_HELD_BYTES:
            writer.reset()
        failing_s = self._fail(self._db, task, error, took_s)
        pause = min(failing_s / 4 + (0 if isinstance(error, ClashError) else 0.25), LONGEST_PAUSE_S)
        if failing_s > CLASHING_S and not isinstance(error, UnreachableError):
            pause = max(pause, 2 * took_s)  # leaves most of the time to the other streams
        self._retry_at[writer.name] = time.monotonic() + pause * random.uniform(0.5, 1)

    def _fail(self, db: Database, task: Task, error: BaseException, took_s: float) -> float:
        """Report a failure, and who was in the way. Returns how long the task has been failing."""
        if not isinstance(error, ClashError):
            return self._health.fail(task, error)
        with suppress(InorderError):
            if took_s > 1 and (holders := db.lock_holders()):
                error = ClashError(f"{error} Locks are held by {' and '.join(holders)}.")
        return self._health.fail(task, error, CLASHING_S)

    def _set_outdated(self, names: set[str]) -> None:
        if names != self._outdated:
            self._outdated = names
            self._reader.subscribe([name for name in self._writers if name not in names])

    def _confirm(self) -> None:
        """A restore, or a topic's deletion, must be noticed even if no further batch arrives."""
        try:
            with self._health.attempt(_CONFIRMING):
                if ended := self._db.end_frozen_transactions():
                    log.warning("Ended %d transactions whose clients had frozen.", ended)
                with self._db.transaction():
                    stored = progress.all_offsets(self._db)
        except InorderError as error:
            self._fail(self._db, _CONFIRMING, error, 0)
        else:
            for writer in self._writers.values():
                name, offsets = writer.stream.name, writer.offsets
                has_moved = any(stored.get((name, p)) != at for p, at in offsets.items())
                if has_moved or (writer.topic and self._watchdog.is_replaced(writer.topic)):
                    writer.reset()
        self._confirm_at = time.monotonic() + CONFIRM_S

    def _read_on(self) -> None:
        """Read the partitions of the streams that have no work left in hand."""
        wanted = {p: at for w in self._writers.values() for p, at in w.next_offsets().items()}
        if wanted.keys() != self._reading:
            self._reader.start_at(wanted)
            if not self._reading and wanted:
                log.info("Reading %d partitions.", len(wanted))
            self._reading = set(wanted)

    def _receive(self, timeout: float) -> None:
        messages, size = self._reader.wait(timeout), 0
        if messages:
            messages += self._reader.take(8, LINGER_S)
        while messages and self._generation == self._reader.generation:
            for message in messages:
                writer = self._writers[message.topic() or ""]
                before = writer.size
                writer.receive(message)
                size += max(writer.size - before, len(message))
            messages = self._reader.take(4) if size < MAX_BYTES else []
