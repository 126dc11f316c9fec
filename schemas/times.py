"""Reads the spellings of a time that can mean only one thing."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaValidator, core_schema

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNITS = {"d": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
"""In nanoseconds."""

# The sizes at which a bare number's unit can be told.
SECONDS = range(10**8, 5 * 10**9)  # 1973 to 2128
MILLISECONDS = range(10**11, 253_402_300_800_000)  # 1973 to 9999
_TOLD = [
    (SECONDS, "s"),
    (MILLISECONDS, "ms"),
    (range(-(10**13), -(10**11)), "ms"),  # 1653 to 1966
    (range(10**15, 5 * 10**15), "us"),  # 2001 to 2128
    (range(10**18, 5 * 10**18), "ns"),
]
NO_UNIT = (
    "is a number whose unit cannot be told; declare it, "
    'as in Annotated[datetime, Epoch("ms")] or Annotated[date, Epoch("d")]'
)
_CURE = "write it as 2026-03-14T10:15:00Z, or convert it in a BeforeValidator"

_rfc_3339 = SchemaValidator(core_schema.datetime_schema()).validate_python
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?\s*")
_ZONED = re.compile(r"(\d{4}-\d\d-\d\d[T ][\d:.,]+) ?(Z|UTC|GMT|[-+][\d:]+)(?:\[[^]]+\])*")
_DOTNET = re.compile(r"/Date\((-?\d+)(?:[-+]\d{4})?\)/")
_YEAR_FIRST = r"\d{4}[/.]\d\d?[/.]\d\d?(?!\d)"
_MONTH_NAMED = r"(?:[a-z]+,? )?(?:\d\d?[ -][a-z]{3,9}\.?[ -]|[a-z]{3,9}\.? \d\d?,? )\d{4}"
_CLOCK = r"(?:,?[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+][\d:]+))?)?"
_UNAMBIGUOUS = re.compile(f"(?:{_YEAR_FIRST}|{_MONTH_NAMED}){_CLOCK}", re.IGNORECASE)


def read_time(value: Any, *, loose: bool = False) -> datetime:
    """The time, which is naive if `value` has no zone. A `ValueError` names the cure.

    `loose` adds what people and spreadsheets write: `2026/03/14 10:15`, `14 Mar 2026`.
    """
    if type(value) is str and value[4:5] == "-":
        try:
            time: datetime = _rfc_3339(value)
        except ValueError as error:
            return _respelled(value, error)
        return time
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if (number := as_number(value)) is not None:
        for sizes, unit in _TOLD:
            if sizes.start <= number < sizes.stop:
                return from_epoch(number, unit)
        raise ValueError(NO_UNIT)
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(value, list) and 5 <= len(value) <= 7:  # Jackson's LocalDateTime
            return datetime(*value[:6], *(nanos // 1000 for nanos in value[6:]))
        if dotnet := _DOTNET.fullmatch(value):
            return from_epoch(int(dotnet[1]), "ms")
        if loose and _UNAMBIGUOUS.fullmatch(value):
            from dateutil.parser import parse

            time = parse(value, yearfirst=True)
            if value[:4].isdigit() and time.month != int(re.split("[/.]", value)[1]):
                raise ValueError  # dateutil would take a 13th month for the day
            offset = time.utcoffset()
            return time if offset is None else time.replace(tzinfo=timezone(offset))
    raise ValueError(f"is not a time in a known spelling; {_CURE}")


def as_number(value: Any) -> int | Decimal | None:
    """A finite number, or one written as text, with every digit."""
    if type(value) is int:
        return value
    if isinstance(value, float | Decimal | str) and _NUMBER.fullmatch(text := str(value)):
        return Decimal(text)
    return None


def from_epoch(number: int | Decimal, unit: str) -> datetime:
    """Digits beyond the microsecond are dropped, so a time never moves into the next window."""
    try:
        return EPOCH + timedelta(0, 0, int(number * UNITS[unit]) // 1000)
    except OverflowError:
        raise ValueError(f"lies outside the years 1 to 9999 if its unit is {unit!r}") from None


def _respelled(text: str, refusal: Any) -> datetime:
    if parts := _ZONED.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(parts[1] + ("Z" if parts[2].isalpha() else parts[2]))
    raise ValueError(f"is not a time ({refusal.errors()[0]['ctx']['error']}); {_CURE}")
