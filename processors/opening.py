"""Gathers a record's value, key and headers into the one JSON object that its model reads."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from pydantic_core import to_json

from inorder.processors.records import UNREADABLE
from inorder.schemas import InvalidEventError, Record
from inorder.schemas.columns import Column, Kind
from inorder.schemas.markers import Attribute, Header
from inorder.schemas.models import record_paths
from inorder.schemas.nested import LONG_NUMBER, dump, load
from inorder.schemas.rows import Row, RowReader, printable
from inorder.schemas.wrappings import diagnosis, unwrapped

Headers = Mapping[str, bytes | None]
Opened = tuple[bytes | Row, tuple[Any, ...]]
"""JSON for the model or a finished row, and the stored values of `Opener.supplies`."""


class OtherMessageError(InvalidEventError):
    """A Protobuf message for which the stream has no class. Its argument is the type's name."""


class Unframer(Protocol):
    """Reads a Schema Registry format."""

    def read(self, data: bytes, headers: Headers, part: str = "value") -> tuple[Any, str | None]:
        """JSON text or plain values, and their type's name. Raises `InvalidEventError`."""

    def finish_batch(self) -> None: ...


class Opener:
    """For records without an envelope. A subclass opens one."""

    supplies: tuple[Column, ...] = ()
    """The columns that come from the envelope."""

    def __init__(self, reader: RowReader[Any], unframer: Unframer | None) -> None:
        self._reader, self._unframer, self._stream = reader, unframer, reader.stream
        stream = reader.stream
        self._spellings = {
            name: [
                str(path[0])
                for model in stream.models
                if name in model.model_fields
                for path in record_paths(model, name)
                if not path[1:]
            ]
            for name in stream.origins
        }

    def open(self, value: bytes | None, key: bytes | None, headers: Headers | None) -> Opened:
        """Raises `InvalidEventError`. With None for `headers`, the value holds all the fields."""
        if value is None:
            raise InvalidEventError("the record has no value (a tombstone)")
        data, name = self._unframed(value, headers) if self._unframer else (value, None)
        return self._with_fields(data, self._fields(key, headers, name)), ()

    def _unframed(self, value: bytes, headers: Headers | None) -> tuple[Any, str | None]:
        assert self._unframer
        try:
            return self._unframer.read(value, headers or {})
        except OtherMessageError as other:
            raise self._reader.other_type(str(other)) from None

    def _fields(
        self,
        key: bytes | None,
        headers: Headers | None,
        kind: str | None,
        attributes: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The fields from outside the value. None stands for one that the record lacks."""
        stream, fields = self._stream, {}
        for name, origin in stream.origins.items():
            value: Any
            if isinstance(origin, Attribute):
                value = (attributes or {}).get(origin.name)
            elif origin is Record.TYPE and (kind or headers is not None):
                choices = stream.columns[name].choices or ()
                value = kind if not kind or attributes or kind in choices else kind.split(".")[-1]
            elif headers is None:
                continue
            elif isinstance(origin, Header):
                if UNREADABLE in headers:
                    raise InvalidEventError("no header can be read: one's name is not UTF-8", name)
                value = self._text(headers.get(origin.name), name)
            else:
                value = self._key(key, headers, name)
            fields[name] = value
        if (tag := fields.get(stream.tag or "")) and str(tag) not in stream.tagged:
            raise self._reader.other_type(tag)
        return fields

    def _key(self, key: bytes | None, headers: Headers, name: str) -> Any:
        if key and self._unframer and is_framed(key, headers):
            data = self._unframer.read(key, headers, "key")[0]
            return loaded(data) if isinstance(data, bytes) else data
        return self._text(key, name)

    def _text(self, raw: bytes | None, name: str) -> Any:
        if raw and self._stream.columns[name].kind is Kind.JSON:
            with suppress(ValueError):
                return load(raw, exact=False)
        try:
            return raw if raw is None else raw.decode()
        except UnicodeDecodeError:
            raise InvalidEventError(
                "is not UTF-8; the sender must write it as text", name
            ) from None

    def _with_fields(self, data: Any, fields: dict[str, Any], exact: bool = False) -> bytes:
        """What the value itself holds under a field's name never stands in for that field."""
        if isinstance(data, bytes):
            if not fields:
                return data
            usual = data[-1:] == b"}" and data[-2:-1] not in b"{ \t\r\n"
            if usual and None not in fields.values() and data.find(b'"payload"') < 0:
                spelled = {self._spellings[name][0]: value for name, value in fields.items()}
                return b"%b,%b" % (data[:-1], to_json(spelled)[1:])  # of two keys, the last counts
            data, exact = loaded(unwrapped(data)), LONG_NUMBER.search(data) is not None
        if fields and not isinstance(data, dict):
            raise InvalidEventError("Input should be an object")
        for name, value in fields.items():
            for spelling in self._spellings[name]:
                data.pop(spelling, None)
            if value is not None:
                data[self._spellings[name][0]] = value
        try:
            return dump(data, exact=exact)
        except ValueError as error:
            raise InvalidEventError(printable(str(error))) from None


def is_framed(key: bytes, headers: Headers) -> bool:
    """Whether a record's key has a schema ID, in front of it or in a header."""
    return key[0] == 0 or "__key_schema_id" in headers


def loaded(text: bytes, *, exact: bool = True) -> Any:
    try:
        return load(text, exact=exact)
    except ValueError as error:
        raise InvalidEventError(diagnosis(text) or printable(f"Invalid JSON: {error}")) from None
