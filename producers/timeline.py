"""Keeps one sender's events in the order that it asked for, whatever its clock says."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from inorder.producers.records import Outgoing, encoder_for
from inorder.producers.shortcut import shortcut_for
from inorder.schemas.rows import MAX_AHEAD
from inorder.schemas.source import E
from inorder.schemas.stream import Stream

TICK = timedelta(microseconds=1)  # the least step that PostgreSQL keeps

After = BaseModel | datetime | None


class Timeline:
    """`Event`'s clock never steps back, but `after=` can put an event ahead of that clock.

    Until the clock catches up, the events that it timed follow that one.
    """

    def __init__(self) -> None:
        self._floor = datetime.min.replace(tzinfo=UTC)
        self._horizon = datetime.now(UTC) + MAX_AHEAD  # what passes it is checked afresh

    def encode(
        self, stream: Stream[E], event: E | Mapping[str, Any], after: After = None
    ) -> tuple[E, Outgoing]:
        """The event as the pipeline will read it, and its record."""
        if after is None and (quick := shortcut_for(stream)(event, self._floor, self._horizon)):
            return quick
        encoder, now = encoder_for(stream), datetime.now(UTC)
        self._horizon = now + MAX_AHEAD
        encoded = encoder.encode(event, now)
        floor = self._floor if encoded.timed_by_default else None
        if after is not None:
            earlier = encoder.time_of(after)
            floor = max(floor or earlier, earlier)
        if floor and encoded.time and encoded.time <= floor:
            encoded = encoder.retime(encoded, floor + TICK, now)
            self._floor = max(self._floor, floor + TICK)
        return encoded.event, encoded.record
