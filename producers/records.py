"""From an event to the Kafka record that the pipeline reads back as that event."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any, Generic, NamedTuple
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from inorder.schemas.columns import Kind
from inorder.schemas.errors import InorderError, InvalidEventError
from inorder.schemas.rows import (
    MAX_AHEAD,
    MAX_EVENT_BYTES,
    Row,
    RowReader,
    exact_number,
    record_path,
    to_record,
)
from inorder.schemas.source import E
from inorder.schemas.stream import Stream

Path = list[str | int]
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
        self._stream = stream
        self._reader = RowReader(stream)
        self._flat = is_flat(stream)
        self._id = stream.id.split(".") if isinstance(stream.id, str) else []
        self._time = stream.time.split(".") if isinstance(stream.time, str) else []
        fields = stream.models[0].model_fields
        made = [[name] for name, field in fields.items() if field.default_factory]
        self._made = [*made, *(path for path in (self._id, self._time) if path not in made)]

    def encode(self, given: E | Mapping[str, Any], now: datetime) -> Encoded[E]:
        """A mapping goes out as it was given, so the model's validators act on it only once."""
        if isinstance(given, self._stream.models[0]):
            fields = {
                name: getattr(given, name, None) for name in self._stream.models[0].model_fields
            }
            first, value = given, _serialize(fields if self._flat else given, self._flat)
            event = self._reader.parse(value)
            if event.__dict__ != given.__dict__:
                self._check_read_back(given, event)
        elif isinstance(given, Mapping):
            value = _serialize(dict(given), self._flat)
            first = event = self._reader.parse(value)
            if defaults := list(self._defaults(first)):
                value = with_values(value, defaults)
                event = self._reader.parse(value)
        else:
            model = self._stream.models[0].__name__
            raise InvalidEventError(f"send a {model} or a mapping, not a {type(given).__name__}")
        untimed = is_default(first, self._time)
        stamped = untimed and not is_default(first, self._id)
        return self._finish(event, value, now, stamped, untimed)

    def retime(self, encoded: Encoded[E], time: datetime, now: datetime) -> Encoded[E]:
        """The same event at a time of the sender's choosing."""
        value = with_values(
            encoded.record.value, [(path_of(self._stream.models[0], self._time), time)]
        )
        moved = self._finish(self._reader.parse(value), value, now, True, encoded.timed_by_default)
        if moved.time is None or moved.time < time:
            raise InvalidEventError("a validator undoes the time that after= needs", self._time[-1])
        return moved

    def time_of(self, event: BaseModel | datetime) -> datetime:
        """The time of an earlier event, for `after=`."""
        if not self._time:
            raise InorderError(
                f"after= needs a time in the event, and {self._stream.name!r} takes its times "
                "from Kafka; give the model a time field."
            )
        if isinstance(event, self._stream.models[0]):
            return datetime.fromisoformat(self._reader.row(event)["event_time"])
        time = getattr(event, "event_time", event)
        if not isinstance(time, datetime) or time.tzinfo is None:
            raise InorderError("after= takes an event that was sent, or a datetime with a zone.")
        return time

    def _finish(
        self, event: E, value: bytes, now: datetime, stamped: bool, untimed: bool
    ) -> Encoded[E]:
        row = self._reader.row(event)
        check_record_size(value)
        time = datetime.fromisoformat(row["event_time"]) if self._time else None
        if time and time - now > MAX_AHEAD:
            raise InvalidEventError(AHEAD, ".".join(self._time))
        key = key_of(self._stream.key_fields, row)
        return Encoded(event, Outgoing(value, key, stamped), time, untimed)

    def _defaults(self, event: E) -> Iterator[tuple[Path, Any]]:
        """What the model made up for `event`, which a processor would make up differently."""
        for path in self._made:
            owner: Any = event
            for depth, name in enumerate(path, 1):
                if name not in owner.model_fields_set:
                    yield path_of(self._stream.models[0], path[:depth]), getattr(owner, name)
                    break
                owner = getattr(owner, name)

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
        any(field.validation_alias for field in stream.models[0].model_fields.values())
        or any(column.kind is Kind.JSON for column in stream.columns.values())
    )


def check_writable(stream: Stream[Any]) -> None:
    if stream.format is not None:
        raise InorderError(
            f"The stream {stream.name!r} is in a Schema Registry format, which inorder only "
            "reads; publish to it with that format's serializer."
        )


def check_record_size(value: bytes) -> None:
    if len(value) > MAX_EVENT_BYTES:
        raise InvalidEventError(
            f"the record has {len(value):,} bytes; {MAX_EVENT_BYTES:,} is the limit"
        )


def key_of(key_fields: tuple[str, ...], row: Row) -> bytes | None:
    """The first key field that is not null, as Java's `StringSerializer` would write it."""
    for name in key_fields:
        if (key := row.get(name)) is not None:
            return str(key).encode()
    return None


def path_of(model: Any, fields: list[str]) -> Path:
    """Where in a record the model looks for a field of nested models."""
    path: Path = []
    for name in fields:
        path += record_path(model, name)
        model = model.model_fields[name].annotation
    return path


def is_default(event: Any, path: list[str]) -> bool:
    """Whether the model supplied the field at `path`."""
    for name in path:
        if name not in event.__pydantic_fields_set__:
            return True
        event = getattr(event, name)
    return False


def _serialize(event: Any, flat: bool) -> bytes:
    try:
        return to_json(event) if flat else to_record(event)
    except (PydanticSerializationError, AttributeError, RecursionError) as error:
        raise InvalidEventError(f"cannot be written as JSON ({str(error)!a})") from None


def with_values(value: bytes, changes: list[tuple[Path, Any]]) -> bytes:
    """The JSON record with these values put in. Its other numbers keep every digit."""
    record = json.loads(value, parse_float=exact_number)
    for (*parents, last), item in changes:
        owner = record
        for parent in parents:
            owner = owner[parent] if isinstance(parent, int) else owner.setdefault(parent, {})
        owner[last] = item
    return _serialize(record, flat=all(type(item) in (UUID, datetime) for _, item in changes))
