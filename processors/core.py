"""What a processor does with a stream's records, with no clock and no Kafka."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from inorder.monitoring.metrics import AGGREGATED
from inorder.processors import batches, lateness
from inorder.processors.decode import Decoder
from inorder.processors.packing import FIRST_TRY_BYTES, Piece, pack_events, pack_rejects
from inorder.processors.records import Records
from inorder.processors.reorder import ALWAYS, ReorderBuffer
from inorder.processors.repeats import RecentEvents
from inorder.schemas import Stream
from inorder.schemas.frames import names, weight
from inorder.schemas.order import in_event_order
from inorder.schemas.windows import Window

HEARTBEAT = 5_000_000
"""Microseconds after which a quiet partition gets an empty batch, to move its watermark."""
SHORT_HOP, WORTH_AGGREGATING = timedelta(seconds=1), 2_000
"""A window that closes more often than this leaves without aggregates if it has fewer events than
that. For a few events in each partition, the frames would cost more than the events do.
"""


@dataclass(frozen=True)
class Fetch:
    """What one look at Kafka found. `now` is in epoch microseconds."""

    now: int
    records: Records | None = None
    positions: Mapping[int, int] = field(default_factory=dict)
    """The next offset to be read, for the partitions where that is known."""
    behind: Collection[int] = ()
    """The partitions that have unread records."""


@dataclass(frozen=True)
class Output:
    """A batch for the ordered topic. Once it is there, `position` may be committed."""

    partition: int
    position: int
    value: bytes


class Processor:
    """Reads partitions from `starts` on. After a rebalance it is dropped, with all it holds."""

    def __init__(
        self,
        stream: Stream[Any],
        decoder: Decoder,
        reorder: tuple[Window, timedelta],
        topic_id: str,
        starts: Mapping[int, int],
        heartbeat: int = HEARTBEAT,
    ) -> None:
        self._stream, self._decoder, self.topic_id = stream, decoder, topic_id
        self.buffer = ReorderBuffer(*reorder, names(stream.order))
        self._recent = RecentEvents(list(stream.columns))
        self._read, self._published = dict(starts), dict(starts)
        self._heartbeat, self._heartbeat_due = heartbeat, ALWAYS
        self._active: set[int] = set()
        """The partitions that have had a batch since the last heartbeat."""
        self._repeats = self._skipped = 0
        self._lateness: list[int] = []
        self._fewest = WORTH_AGGREGATING if reorder[0].hop < SHORT_HOP else 1

    def next_due(self) -> int:
        """When a step will next have something to publish, even if no record comes."""
        return min(self.buffer.next_due(), self._heartbeat_due)

    def step(self, fetch: Fetch) -> Iterator[Output]:
        """The batches to publish, in this order."""
        pieces = self._take(fetch.records, fetch.now) if fetch.records else []
        self._read.update(fetch.positions)
        if (released := self.buffer.release(fetch.now, fetch.behind)) is not None:
            events = self._recent.admit(released)
            self._repeats += released.height - events.height
            if weight(events) > FIRST_TRY_BYTES:  # it may be cut between events of one instant
                events = in_event_order(self._stream, events)
            tables = self._stream.aggregated if events.height >= self._fewest else []
            pieces += pack_events(events, tables) if events.height else []
            AGGREGATED.labels(self._stream.name).inc(events.height if tables else 0)
        by_partition: dict[int, list[dict[str, bytes]]] = {p: [] for p in self._read}
        for partition, frames in pieces:
            by_partition[partition].append(frames)
        active = self._active
        if heartbeat := fetch.now >= self._heartbeat_due:
            self._active = set()
            self._heartbeat_due = fetch.now - fetch.now % self._heartbeat + self._heartbeat
        for partition, contents in by_partition.items():
            position = min(self._read[partition], self.buffer.lowest_offset(partition))
            is_busy = position < self._read[partition] and partition in active
            if contents or (heartbeat and not is_busy) or position > self._published[partition]:
                if contents:
                    self._active.add(partition)
                *earlier, last = contents or [{}]
                for frames in earlier:
                    yield self._output(partition, frames, self._published[partition], ALWAYS)
                watermark = self.buffer.complete_before(
                    partition, fetch.now, partition in fetch.behind
                )
                yield self._output(partition, last, position, watermark)

    def _take(self, records: Records, now: int) -> list[Piece]:
        decoded = self._decoder.decode(records)
        self._skipped += decoded.skipped
        if decoded.events.height:
            self._lateness = lateness.added(self._lateness, self.buffer.add(decoded.events, now))
        return list(pack_rejects(decoded.rejects)) if decoded.rejects.height else []

    def _output(
        self, partition: int, frames: Mapping[str, bytes], position: int, watermark: int
    ) -> Output:
        header = batches.Header(
            self._stream.fingerprint,
            self.topic_id,
            partition,
            since=self._published[partition],
            position=position,
            watermark=None if watermark == ALWAYS else watermark,
            repeats=self._repeats,
            skipped=self._skipped,
            lateness=self._lateness,
        )
        self._published[partition] = position
        self._repeats, self._skipped, self._lateness = 0, 0, []
        return Output(partition, position, batches.encode(header, frames))
