"""Debezium's change events, with or without their schema."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from pydantic import BeforeValidator, PlainValidator, WrapValidator
from pydantic_core import SchemaValidator, core_schema, to_json

from inorder.processors.opening import Headers, Opened, Opener, Unframer, loaded
from inorder.schemas import InvalidEventError, connect, formats
from inorder.schemas.markers import Epoch, annotations
from inorder.schemas.models import record_paths, reshapes
from inorder.schemas.nested import LONG_NUMBER, dump
from inorder.schemas.rows import (
    MAX_KEY_BYTES,
    RowReader,
    SkippedError,
    check_key,
    joined,
    printable,
)
from inorder.schemas.storable import members_of
from inorder.schemas.times import MILLISECONDS
from inorder.schemas.values import Convert
from inorder.schemas.wrappings import unwrapped

_POSITION = (
    *("file", "pos", "row"),  # MySQL and MariaDB
    "lsn",  # PostgreSQL
    *("commit_lsn", "change_lsn", "event_serial_no"),  # SQL Server
    *("commit_scn", "scn", "rs_id", "ssn"),  # Oracle
)

_PLACEHOLDERS = (
    b"__debezium_unavailable_value",
    b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ",  # in a bytea
    b"[95,95,100,101,98,101,122,105,117,109,95,117",  # in an array of numbers
)
_PLACEHOLDER = re.compile(b"|".join(map(re.escape, _PLACEHOLDERS)))
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")
_SCHEMAS_ON = "set value.converter.schemas.enable=true on the connector"
_TOAST = (
    "PostgreSQL left out this unchanged, TOASTed value; run ALTER TABLE ... REPLICA IDENTITY FULL "
    "on the source table, or leave the field out of the model"
)
_TRUNCATE = (
    "op: the table was truncated, which names no rows; empty it with DELETE instead, "
    "and remove the rows that are gone with `inorder forget`"
)
_NOT_ONE = (
    "the record is not a Debezium change event with op, source and ts_ms; if a transform "
    "flattens them, remove that transform or format=Debezium()"
)
_OWN_READING = Epoch, BeforeValidator, PlainValidator, WrapValidator
_MAX_SCHEMAS = 64


class DebeziumOpener(Opener):
    """The ID is the log position, the operation and the key: a snapshot's rows share a position."""

    def __init__(self, reader: RowReader[Any], unframer: Unframer | None) -> None:
        super().__init__(reader, unframer)
        stream, (model,) = reader.stream, reader.stream.models
        own = formats.OPERATION, formats.LOG_POSITION, formats.DELETED
        self.supplies = (stream.columns["event_id"], stream.columns["event_time"], *own)
        columns = {name: [str(p[0]) for p in record_paths(model, name)] for name in stream.fields}
        self._read = None if reshapes(model) else {c for each in columns.values() for c in each}
        self._keys = [columns[name] for name in stream.key_fields]
        self._read_key = reader.partial(stream.key_fields)
        self._untyped = {
            column: convert
            for name, spellings in columns.items()
            for column in spellings
            if (convert := _without_schema(model, name))
        }
        self._typed = lru_cache(_MAX_SCHEMAS)(self._converters)

    def open(self, value: bytes | None, key: bytes | None, headers: Headers | None) -> Opened:
        change, converters, exact = self._envelope(value, headers) if value else (None, {}, False)
        if change is None:
            raise SkippedError("a tombstone")
        try:
            op, source, at = change["op"], change["source"], change["ts_ms"]
            position = [_sortable(source[n]) for n in _POSITION if source.get(n) is not None]
        except (LookupError, TypeError, AttributeError):
            raise InvalidEventError(_NOT_ONE) from None
        if op not in ("c", "u", "r", "d"):
            raise InvalidEventError(
                _TRUNCATE if op == "t" else printable(f"op: {op!r} is no change")
            )
        if type(at) is not int or not MILLISECONDS.start <= at < 10**13:
            raise InvalidEventError("is not a time in epoch milliseconds", "ts_ms")
        if not position and op != "r":  # a row of an incremental snapshot has only its time
            raise InvalidEventError("has no position in the database's log", "source")
        row = self._row(change, op, converters)
        keys = [self._key_part(spellings, row, change, key, headers) for spellings in self._keys]
        fields = self._fields(key, headers, None) if self._spellings else {}
        body = self._with_fields(row, fields, exact)
        if op != "d" and _PLACEHOLDER.search(body):
            names = (n for n, item in row.items() if _PLACEHOLDER.search(to_json(item)))
            raise InvalidEventError(_TOAST, printable(next(names, "")))
        place = ":".join(position) or _sortable(source.get("ts_ms", at))
        event_id = f"{place}|{op}|{joined(keys)}"
        if len(event_id) > MAX_KEY_BYTES // 4:
            check_key(event_id, "key")
        if "\0" in event_id:
            raise InvalidEventError("holds a NUL character", "source or key")
        return self._read_key(body) if op == "d" else body, (
            event_id,
            str(at),
            op,
            place,
            op == "d",
        )

    def _envelope(
        self, value: bytes, headers: Headers | None
    ) -> tuple[Any, Mapping[str, Convert], bool]:
        """The change, what converts its rows' columns, and whether it has long numbers."""
        converters: Mapping[str, Convert] = self._untyped
        if self._unframer:
            value = self._unframed(value, headers)[0]
            if not isinstance(value, bytes):
                return value, {}, False
        # The schema is most of a record and always the same, so it is parsed only once.
        if value.startswith(b'{"schema":') and (at := value.find(b'"payload":')) > 0:
            typed = self._typed(value[:at])
            if typed is not None and value.endswith(b"}"):
                value, converters = value[at + len(b'"payload":') : -1], typed
        with suppress(ValueError):
            change = _read_envelope(value)
            if not (self._reader.exact and _may_be_rounded(change.get("after"), value)):
                return change, converters, False
        whole = loaded(value.removeprefix(BOM_UTF8))
        if isinstance(whole, dict) and whole.keys() == {"schema", "payload"}:
            typed = self._typed(dump({"schema": whole["schema"]})[:-1] + b",")
            return whole["payload"], converters if typed is None else typed, True
        return whole, converters, True

    def _converters(self, start: bytes) -> dict[str, Convert] | None:
        """For the text of a record up to its payload. None if that is no schema of a change."""
        try:
            parts = loaded(start + b'"payload":null}')["schema"]["fields"]
            (row,) = (part for part in parts if part["field"] == "after")
            found = {column["field"]: connect.converter(column) for column in row["fields"]}
        except (ValueError, TypeError, LookupError, AttributeError):
            return None
        return {name: convert for name, convert in found.items() if convert}

    def _row(self, change: Any, op: str, converters: Mapping[str, Convert]) -> dict[str, Any]:
        row = (change.get("before") or {}) if op == "d" else change.get("after")
        if not isinstance(row, dict):
            raise InvalidEventError("must be the row, as an object", "after")
        if wanted := [c for each in self._keys for c in each] if op == "d" else self._read:
            row = {name: row[name] for name in wanted if name in row}
        try:
            return connect.converted(converters, row)
        except ValueError as error:
            raise InvalidEventError(printable(str(error))) from None

    def _key_part(
        self,
        spellings: list[str],
        row: dict[str, Any],
        change: Any,
        key: bytes | None,
        headers: Headers | None,
    ) -> Any:
        """One of the key's columns, which is put into the row if that lacks it."""
        for name in spellings:
            if (value := row.get(name)) is not None:
                return value
        others: list[Any] = [change.get("before"), key and self._kafka_key(key, headers or {})]
        for other in others:
            for name in spellings if isinstance(other, dict) else ():
                if other.get(name) is not None:
                    row[name] = other[name]
                    return other[name]
        raise InvalidEventError(
            "is neither in the row nor in the record's key; key= must name the primary key",
            spellings[0],
        )

    def _kafka_key(self, key: bytes, headers: Headers) -> Any:
        try:
            data = self._unframer.read(key, headers, "key")[0] if self._unframer else key
            return loaded(unwrapped(data)) if isinstance(data, bytes) else data
        except InvalidEventError:
            return None


def _picking(**fields: Any) -> Any:
    return core_schema.typed_dict_schema(
        {n: core_schema.typed_dict_field(s, required=n == "op") for n, s in fields.items()}
    )


_ANY = core_schema.any_schema()
_SOURCE = _picking(**dict.fromkeys((*_POSITION, "ts_ms"), _ANY))
_read_envelope = SchemaValidator(
    _picking(op=_ANY, ts_ms=_ANY, before=_ANY, after=_ANY, source=_SOURCE)
).validate_json


def _may_be_rounded(row: Any, text: bytes) -> bool:
    """An envelope's nanoseconds look like a long number too, so the row is looked at first."""
    has_floats = isinstance(row, dict) and not {float, dict, list}.isdisjoint(
        map(type, row.values())
    )
    return has_floats and any(not n[-17:].isdigit() for n in LONG_NUMBER.findall(text))


def _sortable(part: Any) -> str:
    text = str(part)
    return text.zfill(20) if text.isdigit() else text


def _without_schema(model: Any, name: str) -> Convert | None:
    """Where a record has no schema, the model says what its integers and its Base64 stand for."""
    field, validators = model.model_fields[name], model.__pydantic_decorators__.field_validators
    notes = annotations(field)
    if any(isinstance(note, _OWN_READING) for note in notes) or any(
        each.info.mode != "after" and {name, "*"} & set(each.info.fields)
        for each in validators.values()
    ):
        return None
    notes += [inner for note in notes for inner in getattr(note, "metadata", ())]
    places = (getattr(note, "decimal_places", None) for note in notes)
    scale = next((each for each in places if each is not None), None)
    by_type: dict[Any, Convert] = {
        date: lambda value: connect.day(value) if type(value) is int else value,
        datetime: _recent_time,
        time: _no_number,
        timedelta: _no_number,
        Decimal: partial(_decimal, scale=scale),
    }
    return next((by_type[m] for m in members_of(field.annotation) if m in list(by_type)), None)


def _recent_time(value: Any) -> Any:
    """Debezium's unit follows the column's precision, and shows only from 2001 to 2128."""
    if type(value) is int and not any(10**n <= value < 5 * 10**n for n in (12, 15, 18)):
        raise ValueError(
            f'has no unit; declare it with Epoch("ms") or Epoch("us"), or {_SCHEMAS_ON}'
        )
    return value


def _no_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"has no unit; {_SCHEMAS_ON}")
    return value


def _decimal(value: Any, scale: int | None) -> Any:
    if isinstance(value, dict):
        return connect.variable_decimal(value)
    if not (isinstance(value, str) and _BASE64.fullmatch(value)):
        return value
    if scale is None and not value.isdigit():
        raise ValueError(f"has no scale; declare it with Field(decimal_places=), or {_SCHEMAS_ON}")
    return value if scale is None else connect.decimal(value, scale)
