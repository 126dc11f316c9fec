"""Event-time windows. They align to the epoch, include their start and exclude their end."""

from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import interval, literal

DAY = timedelta(days=1)
MAX_SIZE = timedelta(days=3660)
MAX_OVERLAP = 10_080  # a week hopping by the minute
_CITIES = {
    "CET": "Europe/Brussels",
    "MET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "WET": "Europe/Lisbon",
}


def micros(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DeclarationError(
            f"{name!r} is not a time zone; use an IANA name such as 'Europe/Paris'."
        ) from None


def zone_sql(name: str) -> str:
    """PostgreSQL takes a few zones' names for abbreviations, which know no summer time."""
    return literal(_CITIES.get(name.upper(), name))


class Window:
    """Gives each time the windows that hold it, in SQL and in numbers.

    That takes two steps. A delta has the `starts` of the first and the last window of its events,
    on the zone's wall clock but written as UTC. Readers get its `bounds`, a row for each window.
    """

    size: timedelta
    hop: timedelta
    offset: timedelta
    zone: str | None

    @property
    def overlap(self) -> int:
        """The most windows that hold one time."""
        return -(-self.size // self.hop)

    def describe(self) -> list[Any]:
        return [*map(micros, (self.size, self.hop, self.offset)), self.zone]

    def starts(self, time: Any) -> tuple[Any, Any]:
        """For microseconds on the wall clock: a number, or an expression of a frame."""
        size, hop, offset = map(micros, (self.size, self.hop, self.offset))
        since = time - offset
        return ((since - size) // hop + 1) * hop + offset, since // hop * hop + offset

    def starts_sql(self, time: str) -> tuple[str, str]:
        if self.zone:
            time = f"({time} AT TIME ZONE {zone_sql(self.zone)} AT TIME ZONE 'UTC')"
        origin = f"timestamptz 'epoch' + {interval(self.offset % self.hop)}"
        first, last = (
            f"date_bin({interval(self.hop)}, {time} - {interval(earlier)}, {origin})"
            for earlier in (self.size - self.hop, timedelta(0))
        )
        return first, last

    def bounds(self, start: datetime) -> tuple[datetime, datetime]:
        """Of the two readings of a time that a change of clocks skips or repeats, the later."""
        zone = find_zone(self.zone) if self.zone else UTC
        begins, ends = (
            max(time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
            for time in (start, start + self.size)
        )
        return begins, ends

    def bounds_sql(self) -> tuple[str, str, str]:
        """The start, the end, and what follows a FROM item of deltas to give a row for each."""
        start, hops = "_last_start", ""
        if self.overlap > 1:  # a series of known length lets the planner count the rows
            start = f"(_last_start - _hop * {interval(self.hop)})"
            hops = f", generate_series(0, {self.overlap - 1}) AS _hop WHERE {start} >= _first_start"
        local = f" AT TIME ZONE 'UTC' AT TIME ZONE {zone_sql(self.zone)}" if self.zone else ""
        return start + local, f"({start} + {interval(self.size)}){local}", hops


@dataclass(frozen=True)
class Hopping(Window):
    """Windows of `size` that start every `hop`, moved by `offset`.

    With a `zone` they follow its wall clock, so a day can have 23 or 25 hours.
    """

    size: timedelta
    hop: timedelta
    _: KW_ONLY
    offset: timedelta = timedelta(0)
    zone: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class Tumbling(Window):
    """Windows of `size` laid end to end. `offset` and `zone` are as for `Hopping`."""

    size: timedelta
    _: KW_ONLY
    offset: timedelta = timedelta(0)
    zone: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hop", self.size)
        _check(self)


def check_reorder(window: Window, grace: timedelta) -> None:
    if not timedelta(milliseconds=100) <= window.size <= DAY or window.zone:
        raise DeclarationError("A reorder window lasts from 100 ms to a day, and has no zone.")
    if not isinstance(grace, timedelta) or not timedelta(0) <= grace <= DAY:
        raise DeclarationError("The grace is a timedelta from zero to a day.")


def _check(window: Window) -> None:
    size, hop, offset = window.size, window.hop, window.offset
    if not all(isinstance(duration, timedelta) for duration in (size, hop, offset)):
        raise DeclarationError("A window takes timedeltas, as in Tumbling(timedelta(minutes=1)).")
    if not timedelta(0) < size <= MAX_SIZE or abs(offset) > MAX_SIZE:
        raise DeclarationError("A window lasts more than zero and at most ten years.")
    if not timedelta(0) < hop <= size:
        raise DeclarationError(
            f"A hop of {hop} does not suit a window of {size}; "
            "use one above zero and no longer than the window."
        )
    if size / hop > MAX_OVERLAP:
        raise DeclarationError(
            f"Each event would be in {size // hop:,} windows and the limit is {MAX_OVERLAP:,}; "
            "use a longer hop."
        )
    if window.zone is not None:
        find_zone(window.zone)
        if size % DAY or hop % DAY:
            raise DeclarationError(
                "A window with a zone lasts and hops whole days; shift a shorter one with offset=."
            )
