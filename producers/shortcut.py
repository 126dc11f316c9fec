"""Encodes the usual event of a plain model several times faster than `Encoder` does."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from pydantic_core import to_json

from inorder.producers.records import Outgoing, is_flat, key_maker, why_unwritable
from inorder.schemas.rows import MAX_EVENT_BYTES, reader_for
from inorder.schemas.stream import Stream

Shortcut = Callable[[Any, datetime, datetime], tuple[Any, Outgoing] | None]
"""Takes an event, a time that a default one must pass, and the latest time allowed.

Gives the event and its record, or None for whatever it cannot vouch for.
"""

_new = tuple.__new__  # quicker than `Outgoing(...)`


@cache
def shortcut_for(stream: Stream[Any]) -> Shortcut:
    reader = reader_for(stream)
    if reader.runs_code or why_unwritable(stream) or not (stream.time_fields and is_flat(stream)):
        return lambda *_: None
    vouch, key_of, (time_field,) = reader.vouch, key_maker(stream), stream.time_fields
    widths = {model: len(model.model_fields) for model in stream.models}
    build = reader.validators[stream.models[0]].validate_python if len(widths) == 1 else dict
    id_fields = set(stream.id_fields)

    def encode(given: Any, floor: datetime, horizon: datetime) -> tuple[Any, Outgoing] | None:
        try:
            event: Any = build(given) if type(given) is dict else given
            if len(fields := event.__dict__) != widths[type(event)]:
                return None  # it holds a cached property
            value, time = to_json(fields), fields[time_field]
            if (row := vouch(value)) is None or time > horizon or len(value) > MAX_EVENT_BYTES:
                return None
            untimed = time_field not in (given_fields := event.__pydantic_fields_set__)
            if untimed and time <= floor:
                return None
        except Exception:
            return None
        stamped = untimed and id_fields <= given_fields
        return event, _new(Outgoing, (value, key_of(row), stamped, 0))

    return encode
