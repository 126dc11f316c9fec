"""The one definition of a valid event: what the model accepts and PostgreSQL can store.

Producers use it to refuse an event, and processors to make a dead letter of it.
"""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any, Generic

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_json

from inorder.schemas.columns import Kind
from inorder.schemas.errors import InvalidEventError
from inorder.schemas.source import E
from inorder.schemas.stream import Stream
from inorder.schemas.values import to_stored
from inorder.schemas.windows import find_zone

MAX_KEY_BYTES = 2_000  # a B-tree entry holds 2,704
MAX_EVENT_BYTES = 900_000  # one event must fit a broker's default message of 1 MB
MAX_AHEAD = timedelta(hours=1)
MAX_REASON = 500
STAMPED_HEADER = "inorder-stamped"
"""Marks a record whose time a server supplied: a retry with another time is still a repeat."""

# A JSON number with more digits, or a larger exponent, than a float is sure to keep.
LONG_NUMBER = re.compile(rb"[:,\[]\s*-?(?:[\d.]{17}|[\d.]+[eE][-+]?\d{3})")

Row = dict[str, Any]


class RowReader(Generic[E]):
    """Turns a stream's events into rows of stored values. Raises only `InvalidEventError`."""

    def __init__(self, stream: Stream[E]) -> None:
        self._model = stream.models[0]
        self.has_decimals = "'type': 'decimal'" in str(stream.models[0].__pydantic_core_schema__)
        zone = find_zone(stream.zone) if stream.zone else None
        paths = {name: name for name in stream.columns}
        essentials = {"event_id": stream.id, "event_time": stream.time}
        self._fields = [
            (name, path, attrgetter(path), to_stored(stream.columns[name], zone))
            for name, path in (paths | essentials).items()
            if isinstance(path, str)
        ]
        self._essential_paths = [p.split(".") for p in essentials.values() if isinstance(p, str)]
        self._text_keys = [
            [c.name for c in index if c.kind is Kind.TEXT] for index in stream.indexed
        ]

    def read(self, record: bytes | None) -> Row:
        """The row for a record's value, which must carry its own ID and time."""
        event = self.parse(record)
        for path in self._essential_paths:
            owner = attrgetter(".".join(path[:-1]))(event) if path[1:] else event
            if path[-1] not in owner.model_fields_set:
                raise InvalidEventError("Field required", ".".join(path))
        return self.row(event)

    def parse(self, record: bytes | Mapping[str, Any] | None) -> E:
        """The event for JSON or a mapping. The model's defaults fill in what is absent."""
        if record is None:
            raise InvalidEventError("the record has no value (a tombstone)")
        try:
            if not isinstance(record, bytes):
                return self._model.model_validate(record)
            event = self._model.model_validate_json(record)
            if self.has_decimals and LONG_NUMBER.search(record):
                # pydantic reads a JSON number as a float, even for a Decimal field.
                exact = json.loads(record, parse_float=exact_number)
                return self._model.model_validate(exact, strict=False)
            return event
        except ValidationError as error:
            raise _explain(error) from None
        except Exception as error:  # a validator's bug must not stall the partition
            raise InvalidEventError(printable(f"a validator raised {error!r}")) from None

    def row(self, event: E) -> Row:
        row = {}
        for name, path, get, store in self._fields:
            try:
                row[name] = store(get(event))
            except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
                raise InvalidEventError(printable(str(error)), path) from None
        if not "1000" <= row.get("event_time", "1970") < "9000":
            raise InvalidEventError("lies outside the years 1000 to 8999", "event_time")
        self.check_size(row)
        return row

    def check_size(self, row: Row) -> None:
        sizes = {name: len(value.encode()) for name, value in row.items() if type(value) is str}
        total = sum(sizes.values())
        if total > MAX_EVENT_BYTES:
            raise InvalidEventError(
                f"the event has {total:,} bytes; {MAX_EVENT_BYTES:,} is the limit"
            )
        for key in self._text_keys if total > MAX_KEY_BYTES else ():
            if (size := sum(sizes.get(name, 0) for name in key)) > MAX_KEY_BYTES:
                raise InvalidEventError(
                    f"{size:,} bytes are too long for a key; {MAX_KEY_BYTES:,} is the limit",
                    " and ".join(key),
                )


def record_path(model: type[BaseModel], field: str) -> list[str | int]:
    """Where in a record the model looks for `field`."""
    alias = model.model_fields[field].validation_alias or field
    if isinstance(alias, AliasChoices):
        alias = alias.choices[0]
    return alias.path if isinstance(alias, AliasPath) else [alias]


def to_record(event: BaseModel) -> bytes:
    """JSON that the event's model reads back as the same event, whatever its aliases."""
    return to_json(_spelled_for_reading(event))


def _spelled_for_reading(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_spelled_for_reading(item) for item in value]
    if isinstance(value, dict):
        return {key: _spelled_for_reading(item) for key, item in value.items()}
    if not isinstance(value, BaseModel) or value.__pydantic_root_model__:
        return value
    record: dict[Any, Any] = {}
    for field in type(value).model_fields:
        *parents, last = record_path(type(value), field)
        owner = record
        for parent in parents:
            owner = owner.setdefault(parent, {})
        owner[last] = _spelled_for_reading(getattr(value, field))
    return record


def exact_number(text: str) -> float | Decimal:
    """A JSON number as a float, unless that would round it."""
    number = Decimal(text)
    return float(text) if Decimal(repr(float(text))) == number else number


def _explain(error: ValidationError) -> InvalidEventError:
    first, *others = error.errors(include_url=False, include_context=False)[:5]
    problems = [_problem(first), *(f"{_location(other)}: {_problem(other)}" for other in others)]
    return InvalidEventError(printable("; ".join(problems)), _location(first))


def _location(error: ErrorDetails) -> str:
    return printable(".".join(map(str, error["loc"])))


def _problem(error: ErrorDetails) -> str:
    if error["type"].startswith("datetime") and isinstance(error["input"], int | float):
        return f"{error['msg']} (a number is read as epoch seconds or milliseconds)"
    return error["msg"]


def printable(reason: str) -> str:
    """Messages may quote the input, and a reason must itself be storable."""
    cut = reason[:MAX_REASON]
    return cut if cut.isprintable() else ascii(cut)[1:-1]
