"""The one definition of a valid event: what the model accepts and PostgreSQL can store.

Producers use it to refuse an event, and processors to make a dead letter of it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import Any, Generic

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, core_schema, to_json

from inorder.schemas.columns import Column, Kind, nested_column
from inorder.schemas.errors import InvalidEventError
from inorder.schemas.models import Path, is_default, record_paths
from inorder.schemas.nested import LONG_NUMBER, with_long_numbers
from inorder.schemas.quick import quick_validator
from inorder.schemas.source import E
from inorder.schemas.storable import members_of, types_in
from inorder.schemas.stream import Stream
from inorder.schemas.times import read_time
from inorder.schemas.validators import runs_code, schema_of, some_fields, validator
from inorder.schemas.values import to_stored
from inorder.schemas.wrappings import CONNECT_WRAPPER, diagnosis, unwrapped

MAX_KEY_BYTES = 2_000  # a B-tree entry holds 2,704
MAX_EVENT_BYTES = 900_000  # one event must fit a broker's default message of 1 MB
MAX_AHEAD = timedelta(hours=1)
MAX_REASON = 500
STAMPED_HEADER = "inorder-stamped"
"""Marks a record whose time a server supplied: a retry with another time is still a repeat."""

_LONG_EPOCH = re.compile(rb"\.(?<=\d{9}\.)\d{7}")  # as a float, it could round up to the next µs
_CONNECT_DECIMAL = (
    " (if Kafka Connect wrote it, set decimal.handling.mode=string or "
    "value.converter.schemas.enable=true there)"
)

Row = dict[str, Any]
"""Stored values by field, and by dotted path for an ID or a time inside a nested model."""


class SkippedError(InvalidEventError):
    """A record that the stream means to leave out. A processor counts it; a producer refuses it."""


class RowReader(Generic[E]):
    """Turns a stream's JSON records into rows. Raises only `InvalidEventError`."""

    def __init__(self, stream: Stream[E]) -> None:
        self.stream, self._essential = stream, (*stream.id_fields, *stream.time_fields)
        schemas = {model: schema_of(model) for model in stream.models}
        self.validators = {model: validator(schema) for model, schema in schemas.items()}
        self._tag = stream.tag and _tag_reader(stream.models[0], stream.tag)
        self.quick = quick_validator(stream)
        self.runs_code = runs_code(list(schemas.values()))
        kinds = {kind for f in _all_fields(stream) for kind in types_in(f.annotation)}
        self.exact = not kinds.isdisjoint({Decimal, Any, object})
        """Whether some field keeps more digits of a number than a float would."""
        suspect = [LONG_NUMBER.pattern] if self.exact else []
        suspect += [b"NaN|Infinity"] if kinds & {Any, object} else []
        self._takes_anything = not any(field.is_required() for field in _all_fields(stream))
        self._takes_anything &= not self._essential and "payload" not in stream.fields
        suspect += [b'"payload"'] if self._takes_anything else []
        self.suspect = re.compile(b"|".join(suspect)) if suspect else None
        """Finds what `quick` could misread, besides a NUL."""
        self._long = LONG_NUMBER if self.exact else _LONG_EPOCH

        self.columns = {name: stream.columns[name] for name in stream.fields} | {
            path: Column(path, nested_column(stream.models[0], path, "id").kind)
            for path in self._essential
        }
        """What a row holds."""
        self.blank: Row = dict.fromkeys(self.columns)
        self._stores = {
            model: [
                (path, attrgetter(path), to_stored(column, stream.tzinfo))
                for path, column in self.columns.items()
                if path.partition(".")[0] in model.model_fields
            ]
            for model in stream.models
        }
        self._text_keys = [
            [c.name for c in index if c.kind is Kind.TEXT] for index in stream.indexed
        ]
        keyed = {name for key in self._text_keys for name in key} | set(stream.id_fields)
        textual = [p for p, c in self.columns.items() if c.kind in (Kind.TEXT, Kind.JSON)]
        self._in_keys = [path for path in textual if path in keyed]
        self._not_in_keys = [path for path in textual if path not in keyed]
        self.short = -1 if self.runs_code else MAX_KEY_BYTES // (2 if stream.id_fields[1:] else 1)
        """A record of at most so many bytes cannot give a value that is too long."""

    def read(self, record: bytes | None) -> Row:
        """The row for a record's value, which must carry its own ID and time."""
        return self.vouch(record) or self.judge(record)

    def vouch(self, record: bytes | None) -> Row | None:
        """The row of a record in its usual spelling. None leaves the decision to `judge`."""
        if self.quick is None or record is None:
            return None
        if (self.suspect or record.find(b"\\") >= 0) and self.is_unusual(record):
            return None
        try:
            row: Row = self.quick.validate_json(record)
        except Exception:
            return None
        return row if len(record) <= self.short or self.fits(row) else None

    def fits(self, row: Row) -> bool:
        try:
            self.check_size(row)
        except InvalidEventError:
            return False
        return True

    def is_unusual(self, text: bytes) -> bool:
        return has_nul(text) or bool(self.suspect and self.suspect.search(text))

    def judge(self, record: bytes | None) -> Row:
        """As `read`, by way of an instance of the model."""
        event = self.parse(record)
        if not event.__pydantic_fields_set__.issuperset(self._essential):
            for path in (path for path in self._essential if is_default(event, path)):
                raise InvalidEventError("Field required", path)
        return self.row(event)

    def parse(self, record: bytes | None) -> E:
        """The event for JSON. The model's defaults fill in what is absent."""
        if record is None:
            raise InvalidEventError("the record has no value (a tombstone)")
        if self._takes_anything and CONNECT_WRAPPER.match(record):
            record = unwrapped(record)
        try:
            event: E = self._validate(self._validator_for(record), record)
        except SkippedError:
            raise
        except InvalidEventError:
            if (inner := unwrapped(record)) != record:
                return self.parse(inner)
            if cause := diagnosis(record):
                raise InvalidEventError(cause) from None
            raise
        if not isinstance(event, self.stream.models):
            raise InvalidEventError(f"a validator returned {type(event).__name__}, not the model")
        return event

    def row(self, event: E) -> Row:
        stores = self._stores.get(type(event)) or next(
            stores for model, stores in self._stores.items() if isinstance(event, model)
        )
        row = self.blank.copy()
        for path, get, store in stores:
            try:
                row[path] = store(get(event))
            except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
                raise InvalidEventError(printable(str(error)), path) from None
        for path in self.stream.time_fields:
            check_year(row[path], path)
        self.check_size(row)
        return row

    def partial(self, names: Sequence[str]) -> Callable[[bytes], Row]:
        """Reads only these fields, and leaves the others null."""
        check, zone = some_fields(self.stream.models[0], names), self.stream.tzinfo
        stores = {name: to_stored(self.columns[name], zone) for name in names}

        def read(record: bytes) -> Row:
            fields = self._validate(check, record)
            try:
                row = self.blank | {name: store(fields[name]) for name, store in stores.items()}
            except ValueError as error:
                raise InvalidEventError(printable(str(error)), " and ".join(names)) from None
            self.check_size(row)
            return row

        return read

    def id_of(self, row: Row) -> Any:
        """The stored ID. None where the record's position or envelope supplies it."""
        paths = self.stream.id_fields
        return (
            joined(row[path] for path in paths) if paths[1:] else row[paths[0]] if paths else None
        )

    def time_of(self, row: Row) -> datetime | None:
        return read_time(row[paths[0]]) if (paths := self.stream.time_fields) else None

    def check_size(self, row: Row) -> None:
        in_keys = others = 0
        for path in self._in_keys:
            in_keys += len(row[path] or "")
        for path in self._not_in_keys:
            others += len(row[path] or "")
        if in_keys <= MAX_KEY_BYTES // 5 and others <= MAX_EVENT_BYTES // 5:
            return  # no character has more than four bytes
        total = sum(len(value.encode()) for value in row.values() if type(value) is str)
        if total > MAX_EVENT_BYTES:
            raise InvalidEventError(
                f"the event has {total:,} bytes; {MAX_EVENT_BYTES:,} is the limit"
            )
        row = row | {"event_id": self.id_of(row)}
        for key in self._text_keys:
            check_key("".join(row.get(name) or "" for name in key), " and ".join(key))

    def other_type(self, name: Any) -> InvalidEventError:
        """What to raise for a record whose type the stream does not declare."""
        stream = self.stream
        problem = printable(f"{name!r:.100} is none of this stream's types")
        if stream.others == "skip":
            return SkippedError(problem, stream.tag)
        return InvalidEventError(f'{problem}; add a model for it, or others="skip"', stream.tag)

    def _validator_for(self, record: bytes) -> SchemaValidator:
        if not self._tag:
            return self.validators[self.stream.models[0]]
        (tag,) = self._validate(self._tag, record, exact=False).values()
        if not isinstance(tag, str | int):
            raise InvalidEventError("must name the event's type", self.stream.tag)
        if tag not in self.stream.tagged:
            raise self.other_type(tag)
        return self.validators[self.stream.tagged[tag]]

    def _validate(self, check: SchemaValidator, record: bytes, *, exact: bool = True) -> Any:
        try:
            # pydantic reads a JSON number as a float, even for a Decimal field.
            if exact and self._long.search(record) and (parsed := with_long_numbers(record)):
                return check.validate_python(parsed, strict=False)
            return check.validate_json(record)
        except ValidationError as error:
            raise _explain(error) from None
        except Exception as error:  # a validator's bug must not stall the partition
            raise InvalidEventError(printable(f"a validator raised {error!r}")) from None


@cache
def reader_for(stream: Stream[E]) -> RowReader[E]:
    return RowReader(stream)


def has_nul(text: bytes) -> bool:
    """Whether JSON may hold a NUL. One byte is far quicker to look for, so that comes first."""
    return text.find(b"\\") >= 0 and b"\\u0000" in text


def joined(parts: Iterable[Any]) -> str:
    """Several values as one text, which no other values give."""
    return "|".join([str(part).replace("\\", "\\\\").replace("|", "\\|") for part in parts])


def check_key(text: str, field: str) -> None:
    if (size := len(text.encode())) > MAX_KEY_BYTES:
        raise InvalidEventError(
            f"{size:,} bytes are too long for a key; {MAX_KEY_BYTES:,} is the limit", field
        )


def check_year(stored_time: str, field: str) -> None:
    if not "1000" <= stored_time < "9000":
        raise InvalidEventError("lies outside the years 1000 to 8999", field)


def record_path(model: Any, field: str) -> Path:
    """Where in a record a model, or the first of a union that has `field`, first looks for it."""
    return record_paths(next(m for m in members_of(model) if field in m.model_fields), field)[0]


def to_record(event: Any) -> bytes:
    """JSON that the event's model reads back as the same event, whatever its aliases."""
    return to_json(_spelled_for_reading(event))


def _spelled_for_reading(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return [_spelled_for_reading(item) for item in value]
    if isinstance(value, dict):
        return {key: _spelled_for_reading(item) for key, item in value.items()}
    if not isinstance(value, BaseModel) or value.__pydantic_root_model__:
        return value
    record: dict[Any, Any] = dict(value.__pydantic_extra__ or {})
    for field in type(value).model_fields:
        *parents, last = record_paths(type(value), field)[0]
        owner = record
        for parent in parents:
            owner = owner.setdefault(parent, {})
        owner[last] = _spelled_for_reading(getattr(value, field))
    return record


def _all_fields(stream: Stream[Any]) -> list[Any]:
    return [field for model in stream.models for field in model.model_fields.values()]


def _tag_reader(model: type[BaseModel], name: str) -> SchemaValidator:
    paths = record_paths(model, name)
    field = core_schema.typed_dict_field(core_schema.any_schema(), validation_alias=paths)
    return SchemaValidator(core_schema.typed_dict_schema({name: field}))


def _explain(error: ValidationError) -> InvalidEventError:
    first, *others = error.errors(include_url=False, include_context=False)[:5]
    problems = [_problem(first), *(f"{_location(other)}: {_problem(other)}" for other in others)]
    return InvalidEventError(printable("; ".join(problems)), _location(first))


def _location(error: ErrorDetails) -> str:
    return printable(".".join(map(str, error["loc"])))


def _problem(error: ErrorDetails) -> str:
    given = error["input"]
    base64 = isinstance(given, str) and given.endswith("=")
    encoded = base64 or (isinstance(given, dict) and "scale" in given)
    return error["msg"] + (_CONNECT_DECIMAL if encoded and "decimal" in error["type"] else "")


def printable(reason: str) -> str:
    """Messages may quote the input, and a reason must itself be storable."""
    cut = reason[:MAX_REASON]
    return cut if cut.isprintable() else ascii(cut)[1:-1]
