"""The base of every event model."""

import os
import threading
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema
from uuid_utils.compat import uuid7


def text_or_digits(**options: Any) -> core_schema.UnionSchema:
    """Reads text, and takes an integer as its digits."""
    digits: list[Any] = [
        core_schema.int_schema(strict=True),
        core_schema.str_schema(coerce_numbers_to_str=True),
    ]
    choices: list[Any] = [core_schema.str_schema(), core_schema.chain_schema(digits)]
    return core_schema.union_schema(choices, mode="left_to_right", **options)


_TEXT_OR_DIGITS = text_or_digits(
    custom_error_type="identifier",
    custom_error_message="Input should be text or an integer",
    serialization=core_schema.simple_ser_schema("str"),
)

Identifier = Annotated[
    str,
    GetPydanticSchema(lambda _type, _handler: _TEXT_OR_DIGITS),
    WithJsonSchema({"type": ["string", "integer"]}),
]
"""Text, for which a JSON integer is taken as its digits."""


_TICK = timedelta(microseconds=1)


class _Clock:
    """The time of day, except that it always moves on, even when the system clock steps back."""

    def __init__(self) -> None:
        self._latest = datetime.min.replace(tzinfo=UTC)
        self._new_lock()
        if hasattr(os, "register_at_fork"):  # another thread may hold the lock as we fork
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def now(self) -> datetime:
        with self._lock:
            self._latest = max(self._latest + _TICK, datetime.now(UTC))
            return self._latest


class Event(BaseModel):
    """Something that happened. Subclass it and add your own fields.

    An event built in Python gets a UUIDv7 and the current time unless given others, so sending
    the same object twice counts once. A record read from Kafka must carry both.
    """

    model_config = ConfigDict(frozen=True)

    event_id: UUID = Field(default_factory=uuid7)
    event_time: datetime = Field(default_factory=_Clock().now)
