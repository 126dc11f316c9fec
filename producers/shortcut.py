"""Encodes the usual event of a plain model several times faster than `Encoder` does."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from pydantic_core import to_json

from inorder.producers.records import Outgoing, is_flat, key_of
from inorder.schemas.quick import quick_validator
from inorder.schemas.rows import MAX_KEY_BYTES
from inorder.schemas.stream import Stream

Shortcut = Callable[[Any, datetime, datetime], tuple[Any, Outgoing] | None]
"""Takes an event, a time that a default one must pass, and the latest time allowed.

Gives the event and its record, or None for whatever it cannot vouch for.
"""

_new = tuple.__new__  # quicker than `Outgoing(...)`


@cache
def shortcut_for(stream: Stream[Any]) -> Shortcut:
    model, quick = stream.models[0], quick_validator(stream)
    id_field, time_field = stream.id, stream.time
    if (
        quick is None
        or stream.format
        or not model.model_fields.keys() >= set(stream.key_fields)
        or not isinstance(time_field, str)
        or not is_flat(stream)
    ):
        return lambda *_: None
    build, read, key_fields = model.model_validate, quick.validate_json, stream.key_fields
    width = len(model.model_fields)

    def encode(given: Any, floor: datetime, horizon: datetime) -> tuple[Any, Outgoing] | None:
        try:
            event = build(given) if type(given) is dict else given
            if type(event) is not model or len(fields := event.__dict__) != width:
                # A subclass, or an instance that holds a cached property.
                return None
            value = to_json(fields)
            row, time = read(value), fields[time_field]
            if len(value) > MAX_KEY_BYTES or time > horizon or value.find(b"\\u0000") >= 0:
                return None
            untimed = time_field not in (given_fields := event.__pydantic_fields_set__)
            if untimed and time <= floor:
                return None
        except Exception:
            return None
        stamped = untimed and id_field in given_fields
        return event, _new(Outgoing, (value, key_of(key_fields, row), stamped, 0))

    return encode
