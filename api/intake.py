"""From a request's body to Kafka records. Pure: the time is an argument."""

import hashlib
from codecs import BOM_UTF8
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import uuid_utils
from pydantic_core import to_json

from inorder.api.problems import RefusedError, invalid
from inorder.producers import ids
from inorder.producers.records import Outgoing, encoder_for, why_unwritable
from inorder.producers.slots import essential_slots
from inorder.producers.timeline import TICK
from inorder.schemas import InvalidEventError, Record, Stream
from inorder.schemas.columns import Kind
from inorder.schemas.nested import LONG_NUMBER, dump, load
from inorder.schemas.rows import printable, reader_for

MAX_BODY_BYTES = 4 << 20
MAX_EVENTS = 10_000
IDEMPOTENCY_KEY = "Idempotency-Key"


class Posted(NamedTuple):
    records: list[Outgoing]
    ids: list[str]
    """Empty where a record's position is its ID."""
    is_array: bool

    def place(self, index: int) -> int | None:
        return index if self.is_array else None


class Intake:
    """Checks one stream's events as its processors will, and fills in missing IDs and times."""

    def __init__(self, stream: Stream[Any], namespace: str) -> None:
        self._stream = stream
        self._scope = f"{namespace} {stream.name}"
        self._reader, self._refusal = reader_for(stream), why_unwritable(stream)
        self.id, self.time = essential_slots(self._reader)
        self.by_position = stream.id is Record.POSITION
        self.makes_ids = bool(self.id) and stream.columns["event_id"].kind is not Kind.INTEGER
        """Integer IDs cannot be made without a risk of taking one that the sender will use."""

    def read(self, body: bytes, key: str | None, now: datetime) -> Posted:
        """Raises `RefusedError` unless every event is valid.

        Untimed events are stamped from `now` on, a microsecond apart. With an idempotency `key`,
        a missing ID depends on nothing but that key and the event's place.
        """
        if self._refusal:
            raise RefusedError(422, self._refusal)
        exact = self._reader.exact and LONG_NUMBER.search(body) is not None
        try:
            parsed = load(body.removeprefix(BOM_UTF8), exact=exact)
        except ValueError as error:
            raise invalid(f"The body is not JSON: {printable(str(error))}.") from None
        events = parsed if type(parsed) is list else [parsed]
        if len(events) > MAX_EVENTS:
            raise RefusedError(
                413, f"The array has {len(events):,} events; send {MAX_EVENTS:,} at most."
            )
        batch = Posted([], [], events is parsed)
        new_id, id_slot, time_slot = self._id_maker(key), self.id, self.time
        accept, write = encoder_for(self._stream).accept, dump if exact else to_json
        stamp = accumulate(repeat(TICK), initial=now).__next__
        for index, event in enumerate(events):
            try:
                if type(event) is not dict:
                    raise InvalidEventError("an event must be a JSON object")
                if new_id and id_slot:
                    id_slot.fill(event, new_id, index)
                untimed = time_slot.fill(event, stamp) if time_slot else False
                value, kafka_key, event_id = accept(write(event), now)
            except ValueError as error:
                field = getattr(error, "field", None)
                raise invalid(printable(str(error)), field, batch.place(index)) from None
            batch.records.append(Outgoing(value, kafka_key, untimed))
            if not self.by_position:
                batch.ids.append(str(event_id))
        return batch

    def _id_maker(self, key: str | None) -> Callable[[int], str] | None:
        """None leaves a missing ID to the model."""
        if key is None:
            ours = self.makes_ids and self.id and self.id.info.default_factory in (None, ids.uuid7)
            return (lambda _: str(uuid_utils.uuid7())) if ours else None
        if self.by_position:
            raise invalid(
                f"{IDEMPOTENCY_KEY}: this stream's IDs are Kafka positions, so it cannot tell a "
                "retry from a new event",
                IDEMPOTENCY_KEY,
            )

        def derive(index: int) -> str:
            if not self.makes_ids:
                raise InvalidEventError(
                    f"an integer cannot be derived from an {IDEMPOTENCY_KEY}; send one",
                    str(self._stream.id),
                )
            digest = hashlib.sha256(f"{self._scope} {index} {key}".encode()).digest()
            return str(uuid_utils.UUID(bytes=digest[:16], version=4))

        return derive
