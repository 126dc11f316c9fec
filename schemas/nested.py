"""JSON that keeps every digit, and the one form of a nested value in a `jsonb` column."""

import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Mapping, Set
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

NO_NUL = "holds a NUL character, which PostgreSQL cannot store"
MAX_DIGITS = 1000

LONG_NUMBER = re.compile(rb"[:,\[]\s*-?(?:[\d.]{17}|[\d.]+[eE][-+]?\d{3})")
"""A JSON number with more digits, or a larger exponent, than a float is sure to keep."""

_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_quoted = json.encoder.encode_basestring


class LongNumber(Decimal):
    """A JSON number that a float would round. Unlike a `Decimal`, it is written as a number."""


def load(text: bytes, *, exact: bool = True) -> Any:
    """Raises `ValueError` for what is not JSON."""
    parsed = from_json(text, allow_inf_nan=False, cache_strings="keys")
    return (exact and LONG_NUMBER.search(text) and with_long_numbers(text)) or parsed


def with_long_numbers(text: bytes) -> Any:
    """The parsed JSON if it holds a `LongNumber`, else None."""
    numbers: list[float | Decimal] = []

    def number(spelling: str) -> float | Decimal:
        numbers.append(exact_number(spelling))
        return numbers[-1]

    try:
        from_json(text)  # stricter than the standard library
        parsed = json.loads(text, parse_float=number)
    except ValueError:
        return None
    return parsed if LongNumber in map(type, numbers) else None


def exact_number(text: str) -> float | Decimal:
    """A JSON number as a float, unless that would round it."""
    try:
        number = LongNumber(text)
    except ArithmeticError:
        raise ValueError("a number's exponent is too large") from None
    return float(text) if Decimal(repr(float(text))) == number else number


def dump(value: Any, *, exact: bool = True) -> bytes:
    """`exact` is several times slower, and only needed if there may be a `LongNumber`."""
    return _written(value).encode() if exact else to_json(value)


def as_jsonb(value: Any) -> str:
    """Raises `ValueError` for what PostgreSQL would refuse."""
    text = _written(value)
    if "\\" in text and _NUL.search(text):
        raise ValueError(NO_NUL)
    text.encode()  # refuses a lone surrogate
    return text


def from_jsonb(text: str) -> Any:
    """The same value, whether or not the text has been through PostgreSQL.

    That orders an object's keys by length and then by bytes, and writes 1e22 as an integer.
    """
    return _read_jsonb(text)


def spelled(value: Any) -> Any:
    """A URL, a duration or another single value as JSON has it."""
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return _adapter(value.__class__).dump_python(value, mode="json")


@cache
def stored_keys(model: Any) -> dict[str, str]:
    """The key under which each field of a nested model or pydantic dataclass is stored."""
    fields = model.__pydantic_fields__
    return {name: field.serialization_alias or name for name, field in fields.items()}


def _written(value: Any) -> str:
    match value:
        case Enum():
            return _written(value.value)
        case str():
            return _quoted(value)
        case float() if not math.isfinite(value):
            raise ValueError("holds a number that is not finite")
        case None | bool() | int() | float():
            return to_json(value).decode()
        case LongNumber():
            if max(abs(value.adjusted()), len(str(value))) > MAX_DIGITS:
                raise ValueError(f"holds a number of more than {MAX_DIGITS:,} digits")
            return str(value)
        case list() | tuple() | deque():
            return f"[{','.join(map(_written, value))}]"
        case Mapping():
            pairs = (f"{_key(key)}:{_written(item)}" for key, item in value.items())
            return f"{{{','.join(pairs)}}}"
        case Set():
            return f"[{','.join(sorted(map(_written, value)))}]"
        case BaseModel() if value.__pydantic_root_model__:
            return _written(value.__dict__["root"])
    if hasattr(value, "__pydantic_fields__"):
        keys = stored_keys(value.__class__)
        computed = getattr(type(value), "model_computed_fields", {})
        keys = keys | {name: field.alias or name for name, field in computed.items()}
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return _written({key: getattr(value, name) for name, key in keys.items()} | extra)
    if dataclasses.is_dataclass(value):
        return _written({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    return _written(spelled(value))


def _key(key: Any) -> str:
    return _quoted(key if type(key) is str else next(iter(to_jsonable_python({key: 0}))))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _jsonb_number(text: str) -> Any:
    number = exact_number(text)
    if "e" in text.lower() and "." not in (plain := f"{Decimal(text):f}"):
        return int(plain)
    return number or 0.0


def _jsonb_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(sorted(pairs, key=lambda pair: (len(key := pair[0].encode()), key)))


_read_jsonb = json.JSONDecoder(parse_float=_jsonb_number, object_pairs_hook=_jsonb_object).decode
