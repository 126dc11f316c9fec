"""What every reader of a file takes and gives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import IO

import polars as pl

from inorder.schemas.errors import InorderError

BATCH_ROWS = 20_000
BATCH_CHARS = 2 << 20  # more is slower, since a batch's rows then leave the CPU's cache
MAX_ROW_CHARS = 2 << 20  # past any event's limit, so that reading can stop here


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a file cannot say of itself. Each is a flag of `inorder publish`."""

    format: str | None = None
    encoding: str | None = None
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

    def flags(self, names: Iterable[str]) -> str:
        """Those of these options that are set, as on the command line."""
        given = (name.removesuffix("s").replace("_", "-") for name in names if getattr(self, name))
        return " and ".join(f"--{name}" for name in given)

    def refuse(self, kind: str, *names: str) -> None:
        """Raise if one of these options, which mean nothing for this kind of file, is set."""
        if flags := self.flags(names):
            raise InorderError(f"it is {kind}, where {flags} cannot apply; leave that out.")


@dataclass(frozen=True)
class Chunk:
    records: list[bytes]
    """One JSON text for each row."""
    places: Sequence[int]
    """The line on which each row starts, or for Parquet its number."""
    problems: dict[int, str] = field(default_factory=dict)
    """By index, the rows that could not be read."""
    identities: list[bytes] | None = None
    """What stands for the records in the file's digest, if not they themselves.

    Empty text and a blank cell are alike in it, so that quoting does not make another file.
    """


@dataclass
class Findings:
    """What reading has shown that the user should know."""

    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Columns that match no field."""
    timed: bool = False
    """A column holds the event time."""
    tombstones: int = 0
    decimal_marks: set[str] = field(default_factory=set)
    """Those of numbers that have separators of thousands too."""
    used: set[str] = field(default_factory=set)
    """The options that made a difference."""


def blocks(text: IO[str]) -> Iterator[str]:
    """The text in pieces of bounded size, each of whole lines."""
    while block := text.read(BATCH_CHARS):
        rest = text.readline(MAX_ROW_CHARS)
        if len(rest) == MAX_ROW_CHARS:
            raise InorderError(f"a line has more than {MAX_ROW_CHARS:,} characters.")
        yield block + rest


def refuse_cells(
    problems: dict[int, str], field: str, cells: pl.Series, wrong: pl.Series, problem: str
) -> None:
    """Note `problem` for the rows that are `wrong`, unless they have one already."""
    if wrong.any():
        for index, text in zip(wrong.arg_true(), cells.filter(wrong), strict=True):
            problems.setdefault(index, f"{field}: {text[:60]!r} {problem}")


def where(test: pl.Series, then: pl.Series, otherwise: pl.Series | None) -> pl.Series:
    return pl.select(pl.when(test).then(then).otherwise(otherwise)).to_series()
