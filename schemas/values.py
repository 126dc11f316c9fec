"""Python values in the form in which they travel to PostgreSQL, and back.

Numbers and booleans stay as they are; all else is text in one spelling. `to_stored` refuses what
PostgreSQL would refuse, because there one bad value fails its whole batch.
"""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any
from uuid import UUID

from inorder.schemas.columns import Column, Kind
from inorder.schemas.nested import NO_NUL, as_jsonb, from_jsonb, spelled

MAX_INTEGER = 2**63 - 1
MAX_DECIMAL_DIGITS = 1000

Convert = Callable[[Any], Any]


def to_stored(column: Column, zone: tzinfo | None = None) -> Convert:
    """A function that gives a value's stored form, or raises `ValueError`."""
    convert = _CONVERTERS.get(column.kind) or partial(_time, zone=zone)
    is_text = column.kind is Kind.TEXT

    def store(value: Any) -> Any:
        if value is None:
            if column.optional:
                return None
            raise ValueError("cannot be null")
        if type(value) is str and is_text and value.isascii() and "\0" not in value:
            return value
        return convert(value.value if isinstance(value, Enum) else value)

    return store


def from_stored(kind: Kind, values: list[Any]) -> list[Any]:
    """A frame's column as Python values. Frames already hold dates and times as such."""
    parsers: dict[Kind, Convert] = {Kind.DECIMAL: Decimal, Kind.UUID: UUID, Kind.JSON: from_jsonb}
    parse = parsers.get(kind)
    return [None if value is None else parse(value) for value in values] if parse else values


def _text(value: Any) -> str:
    text = value if type(value) is str else str(spelled(value))
    if "\0" in text:
        raise ValueError(NO_NUL)
    text.encode()  # refuses a lone surrogate
    return text


def _integer(value: Any) -> int:
    if not -MAX_INTEGER - 1 <= value <= MAX_INTEGER:
        raise ValueError("does not fit a 64-bit integer; declare it as Decimal or text")
    if (whole := int(value)) != value:
        raise ValueError("is not a whole number")
    return whole


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("is neither true nor false")
    return bool(value)


def _float(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("is not a finite number")
    if type(value) is int and float(value) != value:
        raise ValueError("would be rounded as a float; declare it as Decimal")
    return float(value)


def _decimal(value: Any) -> str:
    number = Decimal(repr(value) if type(value) is float else value)
    if not number.is_finite():
        raise ValueError("is not a finite number")
    if (
        abs(number.adjusted()) > MAX_DECIMAL_DIGITS
        or len(text := f"{number:f}") > MAX_DECIMAL_DIGITS
    ):
        raise ValueError(f"has more than {MAX_DECIMAL_DIGITS:,} digits")
    return text


def _time(value: datetime, zone: tzinfo | None) -> str:
    if value.tzinfo is None:
        if zone is None:
            raise ValueError("has no time zone; add an offset such as Z, or declare zone=")
        value = value.replace(tzinfo=zone)
    try:
        return value.astimezone(UTC).isoformat()
    except OverflowError:
        raise ValueError("lies outside the years 1 to 9999") from None


_CONVERTERS: dict[Kind, Convert] = {
    Kind.TEXT: _text,
    Kind.INTEGER: _integer,
    Kind.FLOAT: _float,
    Kind.DECIMAL: _decimal,
    Kind.BOOLEAN: _boolean,
    Kind.UUID: lambda value: str(value if isinstance(value, UUID) else UUID(value)),
    Kind.DATE: date.isoformat,
    Kind.JSON: as_jsonb,
}
