"""A sink: reads ordered topics from the offsets in the database, and applies what it finds.

Whatever goes wrong in passing, the answer is the same: drop what was read and start again from
the stored offsets.
"""

import logging
import threading
import time
from concurrent import futures
from typing import Any

from inorder.broker.clients import Cluster
from inorder.broker.readers import GroupReader, Place, place_of
from inorder.broker.topics import Topics, TopicWatch
from inorder.monitoring.health import PULSE
from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, NotMigratedError
from inorder.processors import batches
from inorder.schemas import Settings, Stream
from inorder.schemas.catalog import load_streams
from inorder.schemas.errors import UnreachableError
from inorder.sinks import progress, registry
from inorder.sinks.delivery import Delivery, MovedError, deliver
from inorder.sinks.progress import GapError, Offset
from inorder.sinks.rereading import reread
from inorder.sinks.upkeep import Upkeep

MAX_BYTES = 12 << 20
"""Of decoded batches in one round of transactions."""
BACKLOG_EVENTS, BACKLOG_AGE_S = 5_000, 60
IDLE_S = 0.25
LINGER_S = 0.005
"""A window's batches, one for each partition, arrive a moment apart."""
CONFIRM_S = 3
UPKEEP_ENDS_WITHIN_S = 2
EVICT_S = 2
CAREFUL_S = 10
"""How long after meeting a repeat a sink looks for more before it copies."""

log = logging.getLogger("inorder.sink")


def sink_group(namespace: str) -> str:
    return f"{namespace}.sinks"


def run_sink(settings: Settings, stop: threading.Event) -> None:
    """Apply batches until `stop` is set. Outages are waited out; anything else is raised."""
    with Database(settings, "sink") as db:
        sink = Sink(settings, db)
        try:
            sink.run(stop)
        finally:
            sink.close()


class Sink:
    def __init__(self, settings: Settings, db: Database) -> None:
        streams = load_streams(settings.streams).values()
        self._db, self._upkeep = db, Upkeep(Database(settings, "sink"))
        self._streams = {stream.ordered_topic(settings.namespace): stream for stream in streams}
        with db.transaction():
            for stream in streams:
                registry.check(db, stream)
        self._topics = Topics(Cluster(settings))
        self._watch = TopicWatch(self._topics, map(self._topics.find, self._streams))
        self._reader = GroupReader(
            self._topics.cluster,
            sink_group(settings.namespace),
            list(self._streams),
            {"fetch.max.bytes": 8 << 20, "queued.max.messages.kbytes": 16 << 10},
        )
        self._offsets: dict[str, dict[int, Offset]] = {}
        self._careful_until: dict[str, float] = {}
        self._said_at: dict[str, float] = {}
        self._confirm_due = self._evict_due = 0.0

    def run(self, stop: threading.Event) -> None:
        done = threading.Event()
        upkeep = futures.ThreadPoolExecutor(1, "upkeep").submit(self._upkeep.keep_running, done)
        try:
            self._deliver_until(stop, upkeep)
        finally:
            done.set()
            futures.wait([upkeep], UPKEEP_ENDS_WITHIN_S)  # a stuck one must not hold up the exit
        if upkeep.done():
            upkeep.result()

    def _deliver_until(self, stop: threading.Event, upkeep: futures.Future[None]) -> None:
        while not (stop.is_set() or upkeep.done()):
            try:
                self._step()
                PULSE.beat("sink", ready=self._topics.cluster.is_answering)
            except (ClashError, MovedError) as setback:
                log.debug("Starting again from the stored offsets: %s", setback)
                self._reader.stop_reading()
            except (UnreachableError, NotMigratedError) as outage:  # a restore drops the tables
                self._warn(f"Waiting: {outage}")
                PULSE.beat("sink", ready=False)
                self._reader.stop_reading()
                stop.wait(0.5)

    def close(self) -> None:
        self._reader.close()

    def _step(self) -> None:
        if self._watch.replaced():
            self._watch = TopicWatch(self._topics, map(self._topics.find, self._streams))
            self._reader.stop_reading()
        deliveries = self._receive()
        self._evict()
        if self._reader.assigned and not self._reader.reading:
            self._start()
        for topic, received in deliveries.items():
            self._apply(topic, received)
        if self._reader.reading and time.monotonic() >= self._confirm_due:
            self._confirm_offsets()

    def _evict(self) -> None:
        """Between transactions, so that a sink can never take itself for frozen."""
        if time.monotonic() >= self._evict_due:
            self._evict_due = time.monotonic() + EVICT_S
            if evicted := self._db.end_frozen_transactions():
                log.warning("Ended %d transactions of sinks that had stopped answering.", evicted)

    def _confirm_offsets(self) -> None:
        """A restore must be noticed even if no further batch arrives."""
        self._confirm_due = time.monotonic() + CONFIRM_S
        with self._db.transaction():
            stored = {t: progress.offsets(self._db, s.name) for t, s in self._streams.items()}
        if any(stored[t].get(p) != self._offsets[t][p] for t, p in self._reader.assigned):
            raise MovedError("The stored offsets have moved.")

    def _receive(self) -> dict[str, list[Delivery]]:
        deliveries: dict[str, list[Delivery]] = {}
        size, timeout = 0, IDLE_S if self._reader.reading or not self._reader.assigned else 0
        while size < MAX_BYTES:
            linger = 0 if deliveries else LINGER_S
            messages = [m for lot in self._reader.poll(timeout, linger, 4, MAX_BYTES) for m in lot]
            if not (messages and self._reader.reading):
                break
            timeout = 0
            for message in messages:
                topic, partition, offset = place_of(message)
                if batch := batches.decode(message.value()):
                    deliveries.setdefault(topic, []).append(Delivery(partition, offset, batch))
                    size += 1000 + sum(int(f.estimated_size()) for f in batch.frames.values())
                else:
                    self._warn(f"{topic} holds a record that no processor wrote; it is skipped.")
        return deliveries if self._reader.reading else {}

    def _start(self) -> None:
        starts: dict[Place, int] = {}
        for name in dict.fromkeys(topic for topic, _ in self._reader.assigned):
            stream, topic = self._streams[name], self._topics.find(name)
            with self._db.transaction():
                registry.check(self._db, stream)
                stored = self._offsets[name] = progress.offsets(self._db, stream.name)
            firsts, ends = self._topics.firsts(topic), self._topics.ends(topic)
            for partition in (
                partition for held, partition in self._reader.assigned if held == name
            ):
                at = stored.get(partition)
                if at is None:
                    raise GapError(stream.name, f"{name} has gained partitions")
                if at.topic_id != topic.id or at.next_offset > ends[partition]:
                    raise GapError(stream.name, progress.replaced(name, partition, at.next_offset))
                if at.next_offset < firsts[partition]:
                    lost = progress.missing(name, partition, at.next_offset, firsts[partition])
                    raise GapError(stream.name, lost)
                starts[name, partition] = at.next_offset
            self._upkeep.wrote_to(stream)  # whoever had it before may have left deltas
        self._reader.start_at(starts)
        log.info("Reading %d partitions.", len(starts))

    def _apply(self, topic: str, deliveries: list[Delivery]) -> None:
        stream, offsets = self._streams[topic], self._offsets[topic]
        deliveries = self._under_our_declaration(stream, deliveries)
        reached = {delivery.partition: delivery.offset + 1 for delivery in deliveries}
        backlog = sum(max(0, self._reader.known_end((topic, p)) - at) for p, at in reached.items())
        optimistic = time.monotonic() >= self._careful_until.get(topic, 0)
        try:
            moved, outcome = deliver(
                self._db, stream, deliveries, offsets, optimistic=optimistic, backlog=backlog
            )
        except ClashError:
            self._careful_until[topic] = time.monotonic() + CAREFUL_S
            moved, outcome = deliver(
                self._db, stream, deliveries, offsets, optimistic=False, backlog=backlog
            )
        if outcome.repeated and not optimistic:
            self._careful_until[topic] = time.monotonic() + CAREFUL_S
        offsets.update(moved)
        for partition, at in reached.items():
            self._reader.commit_soon((topic, partition), at)  # for lag tools only
        if outcome.applied or outcome.repeated:  # the API may have written the repeats, and deltas
            self._upkeep.wrote_to(stream, behind=_is_backlog(deliveries, outcome.applied))
        if outcome.dead:
            self._warn(f"{stream.name} has new dead letters; see `inorder dead-letters`.")

    def _under_our_declaration(
        self, stream: Stream[Any], deliveries: list[Delivery]
    ) -> list[Delivery]:
        foreign = [d.batch for d in deliveries if d.batch.header.fingerprint != stream.fingerprint]
        if not foreign:
            return deliveries
        self._warn(
            f"A processor runs another declaration of {stream.name}, so its records are read again "
            "here, slowly. Restart the processors with the current INORDER_STREAMS."
        )
        fresh = iter(reread(self._topics, stream, foreign))
        return [
            d
            if d.batch.header.fingerprint == stream.fingerprint
            else Delivery(d.partition, d.offset, next(fresh))
            for d in deliveries
        ]

    def _warn(self, message: str) -> None:
        """Say something at most once in half a minute."""
        now = time.monotonic()
        self._said_at = {said: at for said, at in self._said_at.items() if now < at + 30}
        if message not in self._said_at:
            self._said_at[message] = now
            log.warning(message)


def _is_backlog(deliveries: list[Delivery], events: int) -> bool:
    """Whether these were many events, and old ones."""
    newest = max(delivery.batch.header.watermark or 0 for delivery in deliveries)
    return events >= BACKLOG_EVENTS and newest / 1e6 < time.time() - BACKLOG_AGE_S
