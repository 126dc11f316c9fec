"""Tells whether a record, however broken, is about one of the values that are to be forgotten."""

import re
from base64 import b64decode
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any
from uuid import UUID

from inorder.processors.opening import Headers, Unframer, is_framed
from inorder.schemas import InvalidEventError, Record, Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.formats import CloudEvents, Debezium, Envelope
from inorder.schemas.markers import Attribute, Header
from inorder.schemas.models import Path, record_paths
from inorder.schemas.nested import dump, load
from inorder.schemas.rows import joined, reader_for
from inorder.schemas.wrappings import unwrapped

_MEMBER = re.compile(rb"""["']([\w.-]{1,99})["']\s*:\s*("(?:[^"\\]|\\.)*"|'[^']*'|"?[^\s,}\]"]+)""")
_WORDS = (
    re.compile(r"[^,;|=\"'\x00-\x1f\ufffd]+"),
    re.compile(r"\w[\w.@+-]*\w"),
    re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE),
)
_UNREADABLE = ValueError, LookupError, TypeError, ArithmeticError, RecursionError, InvalidEventError


def spelling(column: Column, value: Any) -> str | None:
    """A value as PostgreSQL would spell it in this column. None if the column cannot hold it."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        return None
    with suppress(*_UNREADABLE):
        if column.kind is Kind.UUID:
            return str(UUID(str(value).strip()))
        if column.kind is not Kind.INTEGER:
            return None if b"\0" in str(value).encode() else str(value)
        if -(2**63) <= (number := Decimal(str(value))) < 2**63 and number == int(number):
            return str(int(number))
    return None


class Mentions:
    """Each record is read once and its candidates are looked up, however many values there are."""

    def __init__(
        self,
        stream: Stream[Any],
        column: Column,
        values: Collection[str],
        former_names: Mapping[str, str],
        unframer: Unframer | None,
    ) -> None:
        """`values` are as `spelling` gives them."""
        self._stream, self._column, self._unframer = stream, column, unframer
        self._values, self._former = set(values), former_names
        self._fields = stream.id_fields if column.name == "event_id" else (column.name,)
        self._paths = {field: self._paths_of(field) for field in self._fields}
        self._validated = None
        if column.name in stream.models[0].model_fields.keys() - stream.origins.keys():
            self._validated = reader_for(stream).partial([column.name])

    def in_event(self, columns: bytes) -> bool:
        """For a valid event's columns, as JSON."""
        event, names = self._parsed(columns, {}, "value"), self._names(self._column.name)
        return isinstance(event, dict) and any(self._is_one(event.get(name)) for name in names)

    def in_record(self, value: bytes | None, key: bytes | None, headers: Headers) -> bool:
        """The record's own field decides. Only where it has none is anything else looked at."""
        document = self._parsed(value, headers, "value")
        objects = list(self._objects(document, value))
        if isinstance(self._stream.format, Debezium):
            objects += self._objects(self._parsed(key, headers, "key"), None)
        found = [each for o in objects or [{}] for each in self._candidates(o, key, headers)]
        if found:
            return any(map(self._is_one, found))
        text = self._key(key, headers)
        is_ours = not self._stream.topic or not str(text).isdigit()  # a number could be anything's
        if self._stream.key_fields == self._fields and is_ours and self._is_one(text):
            return True
        if objects or not value:
            return False
        words = (word.strip() for p in _WORDS for word in p.findall(value.decode(errors="replace")))
        return any(self._is_one(word) for word in words if not word.isdigit())

    def _is_one(self, value: Any) -> bool:
        return spelling(self._column, value) in self._values

    def _parsed(self, data: bytes | None, headers: Headers, part: str) -> Any:
        if data and self._unframer:
            with suppress(InvalidEventError):
                read = self._unframer.read(data, headers, part)[0]
                if not isinstance(read, bytes):
                    return read
                data = read
        with suppress(*_UNREADABLE):
            return load(unwrapped(data or b""))
        return None

    def _objects(self, document: Any, text: bytes | None) -> Iterator[Mapping[str, Any]]:
        """Those that may hold the fields. Of broken JSON, each member that can be made out."""
        if isinstance(document, list):
            yield from (each for item in document for each in self._objects(item, None))
        elif not isinstance(document, dict):
            for name, spelled in _MEMBER.findall(text or b""):
                try:
                    yield {name.decode(): load(spelled)}
                except ValueError:
                    yield {name.decode(): spelled.decode(errors="replace").strip("\"'")}
        else:
            yield document
            if isinstance(self._stream.format, Envelope):
                inner = [document.get(name) for name in ("data", "before", "after")]
                with suppress(*_UNREADABLE):
                    inner.append(load(b64decode(document["data_base64"])))
                yield from (each for each in inner if isinstance(each, dict))

    def _candidates(
        self, found: Mapping[str, Any], key: bytes | None, headers: Headers
    ) -> list[Any]:
        parts = [self._field(field, found, key, headers) for field in self._fields]
        if not parts and isinstance(self._stream.format, CloudEvents):
            parts = [_attribute(name, found, headers) for name in ("source", "id")]
        if len(parts) != 1:
            return [joined(part[0] for part in parts)] if parts and all(parts) else []
        if parts[0] and self._validated:  # a validator may have given the stored spelling
            with suppress(*_UNREADABLE):
                parts[0].append(self._validated(dump(found))[self._column.name])
        return parts[0]

    def _field(
        self, field: str, found: Mapping[str, Any], key: bytes | None, headers: Headers
    ) -> list[Any]:
        origin, values = self._stream.origins.get(field), list[Any]()
        if isinstance(origin, Header):
            values.append(_text(headers.get(origin.name)))
        elif isinstance(origin, Attribute):
            values += _attribute(origin.name, found, headers)
        elif origin is Record.KEY:
            values.append(self._key(key, headers))
        if any(values):
            return values
        paths = self._paths[field]
        for path in paths:
            with suppress(LookupError, TypeError):
                values.append(reduce(getitem, path, found))  # type: ignore[arg-type]
        if not any(values):  # a record is often refused for writing userId where user_id is meant
            names = {_loosely(path[0]) for path in paths if not path[1:]}
            values += (value for name, value in found.items() if _loosely(name) in names)
        return [value for value in values if value is not None]

    def _key(self, key: bytes | None, headers: Headers) -> Any:
        if key and is_framed(key, headers):
            return self._parsed(key, headers, "key")
        return _text(key)

    def _names(self, field: str) -> list[str]:
        return [field, *(former for former, name in self._former.items() if name == field)]

    def _paths_of(self, field: str) -> list[Path]:
        first = field.partition(".")[0]
        found: list[Path] = [[name] for name in self._names(field) if first == field]
        for model in (model for model in self._stream.models if first in model.model_fields):
            paths: list[Path] = [[]]
            for name in field.split("."):
                paths = [[*path, *step] for path in paths for step in record_paths(model, name)]
                model = model.model_fields[name].annotation
            found += paths
        return found


def _attribute(name: str, event: Mapping[str, Any], headers: Headers) -> list[Any]:
    value = _text(headers.get(f"ce_{name}")) or event.get(name)
    return [] if value is None else [value]


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


def _loosely(name: object) -> str:
    return str(name).lower().replace("_", "").replace("-", "")
