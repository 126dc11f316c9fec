"""Event-time windows. They align to the epoch, include their start and exclude their end."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from inorder.schemas.errors import DeclarationError

DAY = timedelta(days=1)
MAX_SIZE = timedelta(days=3660)
MAX_OVERLAP = 10_080  # a week hopping by the minute


def micros(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DeclarationError(
            f"{name!r} is not a time zone; use an IANA name such as 'Europe/Paris'."
        ) from None


@dataclass(frozen=True)
class Hopping:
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
class Tumbling:
    """Windows of `size` laid end to end. `offset` and `zone` are as for `Hopping`."""

    size: timedelta
    _: KW_ONLY
    offset: timedelta = timedelta(0)
    zone: str | None = None

    def __post_init__(self) -> None:
        _check(self)

    @property
    def hop(self) -> timedelta:
        return self.size


Window = Tumbling | Hopping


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
