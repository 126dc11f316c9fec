"""From an event to the Kafka record that the pipeline reads back as that event."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, Generic, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from inorder.producers.slots import Slot, essential_slots
from inorder.schemas.columns import Kind
from inorder.schemas.errors import InorderError, InvalidEventError
from inorder.schemas.models import is_default
from inorder.schemas.nested import LONG_NUMBER, dump, load
from inorder.schemas.rows import MAX_AHEAD, MAX_EVENT_BYTES, Row, joined, reader_for, to_record
from inorder.schemas.source import E, FirstOf
from inorder.schemas.stream import Stream

AHEAD = "is more than an hour ahead of the clock; check its zone and unit"


class Outgoing(NamedTuple):
    """A record that is ready for Kafka."""

    value: bytes
    key: bytes | None
    stamped: bool = False
    """The sender supplied the time, so a retry with another time is still a repeat."""
    timestamp_ms: int = 0
    """The record's own timestamp; 0 is the time of sending. A `LogAppendTime` topic ignores it."""


class Encoded(NamedTuple, Generic[E]):
    event: E
    """The event as the pipeline will read it."""
    record: Outgoing
    time: datetime | None
    """None where the record's timestamp is the event's time."""
    timed_by_default: bool


class Encoder(Generic[E]):
    """Encodes one stream's events. Raises `InvalidEventError` for what would be a dead letter."""

    def __init__(self, stream: Stream[E]) -> None:
        check_writable(stream)
        self._stream, self._flat = stream, is_flat(stream)
        self._reader = reader = reader_for(stream)
        self._key_of = key_maker(stream)
        self._id, self._time = essential_slots(reader)
        self._made = {}
        for model in stream.models:
            made = [name for name, field in model.model_fields.items() if field.default_factory]
            made += [*stream.id_fields, *stream.time_fields]
            self._made[model] = [Slot(reader, path) for path in dict.fromkeys(made)]

    def encode(self, given: E | Mapping[str, Any], now: datetime) -> Encoded[E]:
        """A mapping goes out as it was given, so the model's validators act on it only once."""
        first: Any
        if isinstance(given, self._stream.models):
            fields = {name: getattr(given, name, None) for name in type(given).model_fields}
            plain = self._flat and not given.__pydantic_extra__
            first, value = given, _serialize(fields if plain else given, plain)
            event = self._reader.parse(value)
            if event.__dict__ != given.__dict__:
                self._check_read_back(given, event)
        elif isinstance(given, Mapping):
            first, event, value = self._with_defaults(_serialize(dict(given), self._flat))
        else:
            models = " or ".join(model.__name__ for model in self._stream.models)
            raise InvalidEventError(f"send a {models} or a mapping, not a {type(given).__name__}")
        untimed = bool(self._time and is_default(first, self._time.field))
        stamped = untimed and not (self._id and is_default(first, self._id.field))
        return self._finish(event, value, now, stamped, untimed)

    def accept(self, value: bytes, now: datetime) -> tuple[bytes, bytes | None, Any]:
        """For JSON: the record's value and key, and the event's ID if it carries one."""
        if (row := self._reader.vouch(value)) is None:
            _, event, value = self._with_defaults(value)
            row = self._reader.row(event)
        self._check(value, row, now)
        return value, self._key_of(row), self._reader.id_of(row)

    def retime(self, encoded: Encoded[E], time: datetime, now: datetime) -> Encoded[E]:
        """The same event at a time of the sender's choosing."""
        assert self._time
        value = _with_values(encoded.record.value, {self._time: time})
        moved = self._finish(self._reader.parse(value), value, now, True, encoded.timed_by_default)
        if moved.time is None or moved.time < time:
            problem = "a validator undoes the time that after= needs"
            raise InvalidEventError(problem, self._time.field)
        return moved

    def time_of(self, event: BaseModel | datetime) -> datetime:
        """The time of an earlier event, for `after=`."""
        if not self._time:
            raise InorderError(
                f"after= needs a time in the event, and {self._stream.name!r} takes its times "
                "from Kafka; give the model a time field."
            )
        if isinstance(event, self._stream.models):
            time = self._reader.time_of(self._reader.row(event))
        else:
            time = getattr(event, "event_time", event)  # type: ignore[arg-type]
        if not isinstance(time, datetime) or time.tzinfo is None:
            raise InorderError("after= takes an event that was sent, or a datetime with a zone.")
        return time

    def _with_defaults(self, value: bytes) -> tuple[E, E, bytes]:
        """The event as first read, and as read from a record that has what the model made up.

        A processor would make that up differently.
        """
        first = self._reader.parse(value)
        own = next(slots for model, slots in self._made.items() if isinstance(first, model))
        slots = (slot for slot in own if is_default(first, slot.field))
        if not (made := {slot: attrgetter(slot.field)(first) for slot in slots}):
            return first, first, value
        value = _with_values(value, made)
        return first, self._reader.parse(value), value

    def _finish(
        self, event: E, value: bytes, now: datetime, stamped: bool, untimed: bool
    ) -> Encoded[E]:
        row = self._reader.row(event)
        time = self._check(value, row, now)
        return Encoded(event, Outgoing(value, self._key_of(row), stamped), time, untimed)

    def _check(self, value: bytes, row: Row, now: datetime) -> datetime | None:
        if len(value) > MAX_EVENT_BYTES:
            check_record_size(value)
        if (time := self._reader.time_of(row)) and time - now > MAX_AHEAD:
            raise InvalidEventError(AHEAD, str(self._stream.time))
        return time

    def _check_read_back(self, given: E, event: E) -> None:
        read = self._reader.row(event)
        for name, value in self._reader.row(given).items():
            if read[name] != value:
                raise InvalidEventError(
                    "the model's validators would change it a second time; "
                    "send the original input as a mapping",
                    name,
                )


@cache
def encoder_for(stream: Stream[E]) -> Encoder[E]:
    return Encoder(stream)


def is_flat(stream: Stream[Any]) -> bool:
    """Whether an event's record is just its fields under their own names."""
    return not (
        any(f.validation_alias for model in stream.models for f in model.model_fields.values())
        or any(column.kind is Kind.JSON for column in stream.columns.values())
    )


def why_unwritable(stream: Stream[Any]) -> str | None:
    """The cause and the cure, for a stream whose records inorder cannot write."""
    if stream.format is not None:
        return (
            f"The stream {stream.name!r} has format={type(stream.format).__name__}(), which "
            "inorder only reads; publish to it with that format's own serializer."
        )
    return None


def check_writable(stream: Stream[Any]) -> None:
    if reason := why_unwritable(stream):
        raise InorderError(reason)


def check_record_size(value: bytes) -> None:
    if len(value) > MAX_EVENT_BYTES:
        raise InvalidEventError(
            f"the record has {len(value):,} bytes; {MAX_EVENT_BYTES:,} is the limit"
        )


def key_maker(stream: Stream[Any]) -> Callable[[Row], bytes | None]:
    """Gives a row's Kafka key, as Java's `StringSerializer` would write it."""
    paths = [
        p
        for name in stream.key_fields
        for p in (stream.id_fields if name == "event_id" else [name])
    ]
    if paths[1:] and not isinstance(stream.key, FirstOf):
        return lambda row: joined(row[path] for path in paths).encode()

    def first(row: Row) -> bytes | None:
        for path in paths:
            if (key := row[path]) is not None:
                return str(key).encode()
        return None

    return first


def _serialize(event: Any, flat: bool) -> bytes:
    try:
        return to_json(event) if flat else to_record(event)
    except (ValueError, AttributeError, RecursionError) as error:
        raise InvalidEventError(f"cannot be written as JSON ({str(error)!a})") from None


def _with_values(value: bytes, changes: Mapping[Slot, Any]) -> bytes:
    """The JSON record with these values put in. Its other numbers keep every digit."""
    try:
        record = load(value)
    except ValueError as error:
        raise InvalidEventError(f"Invalid JSON: {error}") from None
    for slot, item in changes.items():
        slot.put(record, load(_serialize(item, flat=False)))
    return dump(record, exact=LONG_NUMBER.search(value) is not None)
