"""One stream within a sink: where it stands, and the batches that wait for a transaction."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from confluent_kafka import Message

from inorder.broker.readers import GroupReader, Place, place_of
from inorder.broker.topics import Commit, Topic, same_topic
from inorder.broker.truncation import truncations
from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, StatementTimeoutError
from inorder.processors import batches
from inorder.processors.watchdog import FAILURES, Watchdog
from inorder.schemas import Stream
from inorder.sinks import progress, registry
from inorder.sinks.delivery import Delivery, deliver
from inorder.sinks.progress import GapError, Offset
from inorder.sinks.rereading import reread
from inorder.sinks.store import Outcome
from inorder.sinks.upkeep import Upkeep

TRANSACTION_S = 1.5
"""What a transaction should take at most. Others wait 2 s for its locks before they try again."""
FEWEST_EVENTS, FIRST_EVENTS, GROWTH = 100, 500, 4
BACKLOG_EVENTS, BACKLOG_AGE_S = 5_000, 60
CAREFUL_S = 10
"""How long after meeting a repeat a sink looks for more before it copies."""
WARN_S = 30

log = logging.getLogger("inorder.sink")


class StreamWriter:
    def __init__(
        self,
        stream: Stream[Any],
        db: Database,
        reader: GroupReader,
        watchdog: Watchdog,
        upkeep: Upkeep,
    ) -> None:
        self.stream, self.name = stream, stream.ordered_topic(db.namespace)
        self._db, self._reader, self._watchdog, self._upkeep = db, reader, watchdog, upkeep
        self.topic: Topic | None = None
        """None until `start` has succeeded."""
        self.offsets: dict[int, Offset] = {}
        """As stored, of this sink's partitions."""
        self.size = 0
        """Bytes received since all that had come was applied."""
        self._pending: deque[Delivery] = deque()
        self._unreadable: BaseException | None = None
        self._epochs: dict[int, int] = {}
        self._most_events = FIRST_EVENTS
        self._careful_until = 0.0
        self._warned_at: dict[str, float] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._pending or self._unreadable or not self.topic)

    def next_offsets(self) -> dict[Place, int]:
        """Where to read on from. Nowhere, while there is work in hand."""
        offsets = {} if self.has_work else self.offsets
        return {(self.name, partition): at.next_offset for partition, at in offsets.items()}

    def reset(self) -> None:
        """Drop what was read, to start again from the stored offsets."""
        self.topic, self.offsets, self.size, self._unreadable = None, {}, 0, None
        self._pending.clear()

    def start(self) -> None:
        db, stream, topics = self._db, self.stream, self._watchdog.topics
        with db.transaction():
            registry.check(db, stream)
            stored = progress.offsets(db, stream.name)
        topic = self._watchdog.find(self.name)
        partitions = [partition for name, partition in self._reader.assigned if name == self.name]
        if not partitions:
            self.topic = topic
            return
        committed = self._reader.committed(topics, topic)
        reached = {
            p: Commit(
                stored[p].next_offset if p in stored else 0, committed.get(p, Commit(0)).epoch
            )
            for p in partitions
        }
        for partition, at in reached.items():
            self._reader.commit_soon((self.name, partition), at)  # to carry the report
        if not stored.keys() >= set(partitions):
            raise GapError(stream.name, f"{self.name} has gained partitions")
        firsts = topics.firsts(topic)
        for partition, (offset, *_) in reached.items():
            if not same_topic(stored[partition].topic_id, topic.id):
                raise GapError(stream.name, progress.replaced(self.name, partition, offset))
            if offset < (first := firsts[partition]):
                raise GapError(stream.name, progress.missing(self.name, partition, offset, first))
        # Batches that took the offsets of lost ones are read. A gap among them then shows.
        cuts = truncations(topics, self._reader.group, topic, reached)
        moved = {
            p: Offset(topic.id, cuts.get(p, at.offset), stored[p].trusted_from)
            for p, at in reached.items()
        }
        if changed := {p: at for p, at in moved.items() if at != stored[p]}:
            with db.transaction():
                progress.move_offsets(db, stream.name, stored, changed)
        self.topic, self.offsets = topic, moved
        self._upkeep.wake()  # whoever had it before may have left deltas

    def receive(self, message: Message) -> None:
        _, partition, offset = place_of(message)
        if self._unreadable:
            return
        try:
            batch = batches.decode(message.value())
        except FAILURES as error:
            self._unreadable = error
            return
        if batch is None:
            self._warn(f"{self.name} holds a record that no processor wrote; it is skipped.")
            return
        self._pending.append(Delivery(partition, offset, batch))
        epoch = message.leader_epoch()
        self._epochs[partition] = -1 if epoch is None else epoch
        self.size += 1000 + sum(int(frame.estimated_size()) for frame in batch.frames.values())

    def apply(self) -> None:
        """One transaction, with as many of the batches as should fit in `TRANSACTION_S`."""
        if self._unreadable and not self._pending:
            raise self._unreadable.with_traceback(None)
        self._bring_under_our_declaration()
        deliveries, began = self._next_deliveries(), time.monotonic()
        events = sum(delivery.events for delivery in deliveries)
        try:
            moved, outcome = self._deliver(deliveries)
        except StatementTimeoutError:
            self._most_events = max(FEWEST_EVENTS, events // 4)
            raise
        fitting = int(events * TRANSACTION_S / (time.monotonic() - began))
        if fitting < events:
            self._most_events = max(FEWEST_EVENTS, fitting)
        else:  # duplicates are quicker than the new events that may follow them
            self._most_events = max(self._most_events, min(fitting, GROWTH * events))
        for _ in deliveries:
            self._pending.popleft()
        self.size *= bool(self._pending)
        self.offsets.update(moved)
        for partition, at in moved.items():
            reached = Commit(at.next_offset, self._epochs[partition])
            self._reader.commit_soon((self.name, partition), reached)
        if events:  # the API may have written the repeats, and deltas
            self._upkeep.wake(behind=_is_backlog(deliveries, outcome.applied))
        if outcome.dead:
            self._warn(f"{self.stream.name} has new dead letters; see `inorder dead-letters`.")

    def _next_deliveries(self) -> list[Delivery]:
        if self._pending[0].events > self._most_events:
            parts = self._pending[0].split(self.stream, self._most_events)
            self._pending[0] = parts[1]
            self._pending.appendleft(parts[0])
        taken, room = [], self._most_events
        for delivery in self._pending:
            if (room := room - delivery.events) < 0:
                break
            taken.append(delivery)
        return taken

    def _deliver(self, deliveries: Sequence[Delivery]) -> tuple[dict[int, Offset], Outcome]:
        optimistic = time.monotonic() >= self._careful_until
        reached = {delivery.partition: delivery.offset + 1 for delivery in deliveries}
        ends = {partition: self._reader.known_end((self.name, partition)) for partition in reached}
        backlog = sum(max(0, ends[partition] - at) for partition, at in reached.items())
        try:
            moved, outcome = deliver(
                self._db,
                self.stream,
                deliveries,
                self.offsets,
                optimistic=optimistic,
                backlog=backlog,
            )
        except ClashError:
            self._careful_until = time.monotonic() + CAREFUL_S
            if optimistic:  # most likely a duplicate
                return self._deliver(deliveries)
            raise
        if (outcome.repeated or outcome.reread) and not optimistic:
            self._careful_until = time.monotonic() + CAREFUL_S
        return moved, outcome

    def _bring_under_our_declaration(self) -> None:
        ours, pending = self.stream.fingerprint, self._pending
        if foreign := [n for n, d in enumerate(pending) if d.batch.header.fingerprint != ours]:
            self._warn(
                f"A processor runs another declaration of {self.stream.name}, so its records are "
                "read again here, slowly. Restart the processors with the current INORDER_STREAMS."
            )
            fresh = reread(self._watchdog.topics, self.stream, [pending[n].batch for n in foreign])
            for n, batch in zip(foreign, fresh, strict=True):
                pending[n] = Delivery(pending[n].partition, pending[n].offset, batch)

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._warned_at.get(message, -WARN_S) + WARN_S:
            self._warned_at[message] = time.monotonic()
            log.warning("%s", message)


def _is_backlog(deliveries: Sequence[Delivery], events: int) -> bool:
    """Whether these were many events, and old ones."""
    oldest = min(delivery.batch.header.watermark or 0 for delivery in deliveries)
    return events >= BACKLOG_EVENTS and oldest / 1e6 < time.time() - BACKLOG_AGE_S
