"""Judges one parsed event as a processor will, and encodes it."""

from datetime import datetime
from operator import attrgetter
from typing import Any

from pydantic_core import SchemaValidator, core_schema, to_json

from inorder.producers.records import encoder_for, key_of
from inorder.schemas import Stream
from inorder.schemas.columns import Kind
from inorder.schemas.quick import quick_validator
from inorder.schemas.rows import MAX_AHEAD, MAX_KEY_BYTES
from inorder.schemas.values import to_stored

Checked = tuple[bytes, bytes | None, Any]
"""A record's value and key, and the event's ID if it carries one."""

_read_time = SchemaValidator(core_schema.datetime_schema()).validate_python


class Checker:
    """Builds no model instance for an event in its usual spelling, which halves the cost."""

    def __init__(self, stream: Stream[Any]) -> None:
        self._encoder, self._key_fields = encoder_for(stream), stream.key_fields
        self._id = stream.id if isinstance(stream.id, str) else ""
        self._stored_id = to_stored(stream.columns["event_id"])
        fields = stream.models[0].model_fields
        self._quick = quick_validator(stream) if fields.keys() >= set(self._key_fields) else None
        self._times = [name for name in fields if stream.columns[name].kind is Kind.TIME]
        self._time = stream.time

    def check(self, event: dict[str, Any], now: datetime) -> Checked:
        """Raises `InvalidEventError` for what would be a dead letter."""
        if checked := self._vouch(event, now):
            return checked
        model, record, *_ = self._encoder.encode(event, now)
        return record.value, record.key, self._id and self._stored_id(attrgetter(self._id)(model))

    def _vouch(self, event: dict[str, Any], now: datetime) -> Checked | None:
        if self._quick is None:
            return None
        try:
            row = self._quick.validate_json(value := to_json(event))
            for name in self._times:  # it has checked only their shape, which 30 February has
                time = row[name] and _read_time(row[name])
                if name == self._time and time - now > MAX_AHEAD:
                    return None
        except Exception:
            return None
        if len(value) > MAX_KEY_BYTES or value.find(b"\\u0000") >= 0:
            return None
        return value, key_of(self._key_fields, row), row.get(self._id)
