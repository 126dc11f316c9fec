"""What every reader of a file takes and gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import IO

from inorder.schemas.errors import InorderError

BATCH_ROWS = 20_000
BATCH_CHARS = 4 << 20
MAX_ROW_CHARS = 2 << 20  # past any event's limit, so that reading can stop here


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a file cannot say of itself. Each is a flag of `inorder publish`."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a field, the heading of its column."""
    decimal: str | None = None
    time_formats: Sequence[str] = ()
    zone: tzinfo | None = None
    nulls: Sequence[str] = ()
    verbatim: bool = False
    """Take identifiers such as 1001.0 as they stand."""
    stamp: bool = False
    """Give rows that have no time the time of publishing."""


@dataclass(frozen=True)
class Batch:
    records: list[bytes]
    """One JSON text for each row."""
    places: Sequence[int]
    """The line on which each row starts, or for Parquet its number."""
    problems: dict[int, str] = field(default_factory=dict)
    """By index, the rows that could not be read."""


@dataclass
class Findings:
    """What reading has shown that the user should know."""

    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Columns that match no field."""
    timed: bool = False
    """A column holds the event time."""


def blocks(text: IO[str]) -> Iterator[str]:
    """The text in pieces of bounded size, each of whole lines."""
    while block := text.read(BATCH_CHARS):
        rest = text.readline(MAX_ROW_CHARS)
        if len(rest) == MAX_ROW_CHARS:
            raise InorderError(f"a line has more than {MAX_ROW_CHARS:,} characters.")
        yield block + rest
