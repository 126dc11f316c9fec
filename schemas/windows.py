"""Event-time windows. They include their start and exclude their end."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from inorder.schemas.columns import suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import interval, literal

DAY = timedelta(days=1)
MAX_SIZE = timedelta(days=3660)
MAX_OVERLAP = 10_080  # a week hopping by the minute
_UNITS = {  # the months and the days in each
    "day": (0, 1),
    "week": (0, 7),
    "month": (1, 0),
    "quarter": (3, 0),
    "year": (12, 0),
}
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
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        raise DeclarationError(
            f"{name!r} is not a time zone; use an IANA name such as 'Europe/Paris'."
        ) from None


def zone_sql(name: str) -> str:
    """PostgreSQL takes a few zones' names for abbreviations, which know no summer time."""
    return literal(_CITIES.get(name.upper(), name))


class Window:
    """Gives each time the windows that hold it, in SQL, for frames and in Python.

    That takes two steps. A delta has the `starts` of the first and the last window of its events,
    on the zone's wall clock but written as UTC. Readers get its `bounds`, a row for each window.
    Unless a subclass says otherwise, windows have one size and align to the epoch.
    """

    size: timedelta
    hop: timedelta
    offset: timedelta = timedelta(0)
    zone: str | None = None

    is_fixed: ClassVar[bool] = True
    """Whether an event's windows follow from its own time, whatever other events there are."""

    @property
    def overlap(self) -> int:
        """The most windows that hold one time."""
        return -(-self.size // self.hop)

    def describe(self) -> list[Any]:
        return [*map(micros, (self.size, self.hop, self.offset)), self.zone]

    def starts(self, time: Any) -> tuple[Any, Any]:
        """From a frame's expression for times on the wall clock, two that can be cast to such."""
        size, hop, offset = map(micros, (self.size, self.hop, self.offset))
        since = time.to_physical() - offset
        return ((since - size) // hop + 1) * hop + offset, since // hop * hop + offset

    def starts_sql(self, time: str) -> tuple[str, str, str]:
        """The two starts, and what to group rows by to make deltas of them."""
        time, origin = self._wall_sql(time), _origin(self.offset % self.hop)
        first, last = (
            f"date_bin({interval(self.hop)}, {time} - {interval(earlier)}, {origin})"
            for earlier in (self.size - self.hop, timedelta(0))
        )
        return first, last, f"{first}, {last}"

    def bounds(self, first: datetime, last: datetime) -> tuple[datetime, datetime]:
        """Of a delta that serves one window."""
        return self._instant(first), self._instant(last + self.size)

    def bounds_sql(self) -> tuple[str, str, str]:
        """The start, the end, and what follows a FROM item of deltas to give a row for each."""
        start, hops = "_last_start", ""
        if self.overlap > 1:  # a series of known length lets the planner count the rows
            start = f"(_last_start - _hop * {interval(self.hop)})"
            hops = f", generate_series(0, {self.overlap - 1}) AS _hop WHERE {start} >= _first_start"
        return (
            self._instant_sql(start),
            self._instant_sql(f"({start} + {interval(self.size)})"),
            hops,
        )

    def merging(self, first: Any, last: Any) -> tuple[list[Any], list[Any]]:
        """From a frame's expressions for the starts, what to group deltas by and to aggregate."""
        return [first, last], []

    def grouped(self, deltas: Any, by: Sequence[str]) -> Any:
        """A frame with a delta for each window, in which those of one window have equal starts."""
        if self.overlap == 1:
            return deltas
        import polars as pl  # applications that only publish do without it

        first, last = (pl.col(name).to_physical() for name in ("_first_start", "_last_start"))
        starts = pl.int_ranges(first, last + 1, micros(self.hop)).alias("_first_start")
        start = pl.col("_first_start").cast(deltas.schema["_first_start"])
        spread = deltas.with_columns(starts).explode("_first_start")
        return spread.with_columns(start, _last_start=start)

    def grouped_sql(self, rows: str, by: Sequence[str]) -> tuple[str, str, str]:
        """To merge the query `rows`: the query to read, its bounds, and what to group it by."""
        return rows, "window_start, window_end", "window_start, window_end"

    def wall(self, time: datetime) -> datetime:
        """What the zone's clock shows, or a time that is in the same windows."""
        shown = time.astimezone(find_zone(self.zone or "UTC")).replace(tzinfo=UTC)
        if not self.offset % DAY:
            return shown
        day = (shown - self.offset).replace(hour=0, minute=0, second=0, microsecond=0) + self.offset
        return day + DAY * ((time >= self._instant(day + DAY)) - (time < self._instant(day)))

    def _wall_sql(self, time: str) -> str:
        if not self.zone:
            return time
        shown = f"({time} AT TIME ZONE {zone_sql(self.zone)} AT TIME ZONE 'UTC')"
        if not self.offset % DAY:
            return shown
        # Days may begin inside the hour that is skipped or repeated, so their bounds decide.
        day = f"date_bin({interval(DAY)}, {shown}, {_origin(self.offset % DAY)})"
        begins, ends = self._instant_sql(day), self._instant_sql(f"({day} + {interval(DAY)})")
        return f"({day} + {interval(DAY)} * (({time} >= {ends})::int - ({time} < {begins})::int))"

    def _instant(self, wall: datetime) -> datetime:
        """A time that the clock shows twice, or skips, is read by the offset before the change."""
        return wall.replace(tzinfo=find_zone(self.zone or "UTC")).astimezone(UTC)

    def _instant_sql(self, wall: str) -> str:
        if not self.zone:
            return wall
        zone, shown = f"AT TIME ZONE {zone_sql(self.zone)}", f"({wall} AT TIME ZONE 'UTC')"
        # Of a time that is shown twice, PostgreSQL takes the second.
        first = f"(({shown} - {interval(DAY)}) {zone} + {interval(DAY)})"
        return f"CASE WHEN {first} {zone} = {shown} THEN {first} ELSE {shown} {zone} END"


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


@dataclass(frozen=True)
class Calendar(Window):
    """Days, ISO weeks, months, quarters or years, in UTC or on the wall clock of `zone`."""

    unit: Literal["day", "week", "month", "quarter", "year"]
    _: KW_ONLY
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.unit not in list(_UNITS):
            raise DeclarationError(
                f"Calendar has no unit {self.unit!r}{suggest(self.unit, _UNITS)}"
            )
        months, days = _UNITS[self.unit]
        for name in ("size", "hop"):  # at most
            object.__setattr__(self, name, DAY * (31 * months + days))
        _check(self)

    def describe(self) -> list[Any]:
        return ["calendar", self.unit, self.zone]

    def starts(self, time: Any) -> tuple[Any, Any]:
        months, _ = _UNITS[self.unit]
        start = time.dt.truncate(f"{months}mo" if months else f"1{self.unit[0]}")
        return start, start

    def starts_sql(self, time: str) -> tuple[str, str, str]:
        shown = f"{self._wall_sql(time)} AT TIME ZONE 'UTC'"
        start = f"(date_trunc({literal(self.unit)}, {shown}) AT TIME ZONE 'UTC')"
        return start, start, start

    def bounds(self, first: datetime, last: datetime) -> tuple[datetime, datetime]:
        months, _ = _UNITS[self.unit]
        end = last + self.size
        return self._instant(first), self._instant(end.replace(day=1) if months else end)

    def bounds_sql(self) -> tuple[str, str, str]:
        length = "interval '{} months {} days'".format(*_UNITS[self.unit])
        end = f"((_last_start AT TIME ZONE 'UTC' + {length}) AT TIME ZONE 'UTC')"
        return self._instant_sql("_last_start"), self._instant_sql(end), ""


@dataclass(frozen=True)
class Sessions(Window):
    """A window for each run of a group's events that are less than `gap` apart.

    It ends `gap` after its last event. A delta is part of a session, and its starts are the times
    of its first and its last event.
    """

    gap: timedelta

    is_fixed = False

    def __post_init__(self) -> None:
        for name in ("size", "hop"):  # at least
            object.__setattr__(self, name, self.gap)
        _check(self)

    def describe(self) -> list[Any]:
        return ["sessions", micros(self.gap)]

    def starts(self, time: Any) -> tuple[Any, Any]:
        return time, time

    def starts_sql(self, time: str) -> tuple[str, str, str]:
        stretch = f"date_bin({interval(self.gap)}, {time}, timestamptz 'epoch')"
        return f"min({time})", f"max({time})", stretch

    def bounds_sql(self) -> tuple[str, str, str]:
        return "_first_start", f"_last_start + {interval(self.gap)}", ""

    def merging(self, first: Any, last: Any) -> tuple[list[Any], list[Any]]:
        """Events in one stretch as long as the gap share a session, which takes no sorting."""
        stretch = first.to_physical() // micros(self.gap)
        return [stretch.alias("_stretch")], [first.min(), last.max()]

    def grouped(self, deltas: Any, by: Sequence[str]) -> Any:
        import polars as pl

        first, last = pl.col("_first_start"), pl.col("_last_start")
        reach = last.cum_max().over(by) if by else last.cum_max()
        is_new = [pl.col(name).ne_missing(pl.col(name).shift()) for name in by]
        opens = pl.any_horizontal(*is_new, (first >= last.shift() + self.gap).fill_null(True))
        return (
            deltas.sort(*by, first)
            .with_columns(reach)
            .with_columns(
                pl.when(opens).then(first).forward_fill(),
                pl.when(opens.shift(-1, fill_value=True)).then(last).backward_fill(),
            )
        )

    def grouped_sql(self, rows: str, by: Sequence[str]) -> tuple[str, str, str]:
        """A session opens where no earlier part reaches. Parts that only touch stay apart."""
        order = f"{'PARTITION BY ' * bool(by)}{', '.join(by)} ORDER BY window_start"
        reach = f"max(window_end) OVER ({order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        marked = f"SELECT *, (window_start < {reach}) IS NOT TRUE AS _opens FROM ({rows}) AS parts"
        return (
            f"SELECT *, count(*) FILTER (WHERE _opens) OVER ({order}) AS _session "
            f"FROM ({marked}) AS marked",
            "min(window_start) AS window_start, max(window_end) AS window_end",
            "_session",
        )


def check_reorder(window: Window, grace: timedelta) -> None:
    if not isinstance(window, Tumbling | Hopping):
        raise DeclarationError("A reorder window is Tumbling(size) or Hopping(size, hop).")
    if not timedelta(milliseconds=100) <= window.size <= DAY or window.zone:
        raise DeclarationError("A reorder window lasts from 100 ms to a day, and has no zone.")
    if not isinstance(grace, timedelta) or not timedelta(0) <= grace <= DAY:
        raise DeclarationError("The grace is a timedelta from zero to a day.")


def _origin(offset: timedelta) -> str:
    return f"timestamptz 'epoch' + {interval(offset)}"


def _check(window: Window) -> None:
    size, hop, offset = window.size, window.hop, window.offset
    if not all(isinstance(duration, timedelta) for duration in (size, hop, offset)):
        raise DeclarationError(
            "A window takes timedeltas, as in Tumbling(timedelta(minutes=1)); "
            'for months, use Calendar("month").'
        )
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
