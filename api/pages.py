"""Reads a page of a listing, bounded in rows, bytes and time. PostgreSQL writes its JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from psycopg import errors

from inorder.api.listings import Listing
from inorder.postgres.database import Database
from inorder.postgres.statements import Parameters, listed, quote, statement
from inorder.schemas import InorderError
from inorder.schemas.columns import Column, Columns, Kind
from inorder.sinks.registry import OutdatedError

READ_TIMEOUT_S = 10
MAX_PAGE_BYTES = 4 << 20
"""Of values. The row that passes it is the page's last."""
_ANY_SIZE = Kind.TEXT, Kind.JSON, Kind.DECIMAL

Position = Sequence[str | None]
"""A row's values in the listing's order, as text."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Values are in their stored form."""

    limit: int
    equal: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For each column, the values of which it must have one."""
    is_zipped: bool = False
    """Whether a row must have the values at one and the same index."""
    since: str | None = None
    until: str | None = None
    after: Position | None = None
    skip: int = 0
    """If not 0, only this many of the rows at `after` have been read."""
    descending: bool = False


class Page(NamedTuple):
    rows: list[str]
    next: str | None
    """`after` and `skip` for the page that follows, as a JSON array."""

    @property
    def json(self) -> str:
        return f"[{','.join(self.rows)}]"


@contextmanager
def reading(db: Database, name: str) -> Iterator[None]:
    """Limits the time of each further statement of the open transaction."""
    db.run("read_timeout", ms=f"{READ_TIMEOUT_S * 1000:.0f}")
    try:
        yield
    except errors.QueryCanceled:
        raise InorderError(
            f"Reading {name} took over {READ_TIMEOUT_S} s; filter it by its key."
        ) from None
    except errors.UndefinedColumn:
        raise OutdatedError(
            f"The database has another declaration of {name}; run `inorder migrate`, "
            "or start again with the current INORDER_STREAMS."
        ) from None


def read_page(db: Database, listing: Listing, selection: Selection) -> Page:
    """PostgreSQL adds up a whole view before it sorts it. So where there is a summary, that says
    how far a page should reach, and the view is asked for no more. If that was too little, as
    under a filter on a measure, the reach grows."""
    reach = selection.limit + 1
    while True:
        end = _Query(listing, selection).end(db, reach) if listing.summary else None
        found = _Query(listing, selection).rows(db, end)
        if end is None or len(found) > selection.limit:
            return _page(found, selection, listing.has_ties)
        reach *= 16


def _page(found: list[tuple[Any, ...]], selection: Selection, has_ties: bool) -> Page:
    rows = [row for row, _ in found[: selection.limit] if row is not None]
    if len(rows) == len(found):
        return Page(rows, None)
    positions = [position for _, position in found]
    count, skip = len(rows), 0
    if has_ties and positions[count] == positions[count - 1]:
        # Rows that tie are found again by counting, so a page ends before them if it can.
        count = positions.index(positions[count]) or count
        if positions[count] == positions[0]:
            is_resumed = selection.skip and json.loads(positions[0]) == list(selection.after or ())
            skip = count + (selection.skip if is_resumed else 0)
    return Page(rows[:count], f"[{positions[count - 1]},{skip}]")


class _Query:
    """One statement."""

    def __init__(self, listing: Listing, selection: Selection) -> None:
        self._listing, self._selection, self._parameters = listing, selection, Parameters()
        fixed = {name for name, values in selection.equal.items() if len(values) == 1}
        self._varying = [column for column in listing.order if column.name not in fixed]

    def rows(self, db: Database, end: Position | None) -> list[tuple[Any, ...]]:
        """Up to one more than the limit: each row's JSON, and its position."""
        listing, selection = self._listing, self._selection
        tests = self._tests(listing.columns)
        if end is not None:
            bound = self._bound(end)
            first = [*_beyond(bound[:1], not selection.descending), _same(bound[:1])]
            before = _beyond(bound, not selection.descending) or ["false"]
            # Some views can only be narrowed by their first column.
            tests += [f"({' OR '.join(ranges)})" for ranges in (first, before)]
        sizes = (c for c in listing.columns.values() if c.kind in _ANY_SIZE)
        query = statement(
            "page",
            rows=self._sorted(listing.source, tests, listing.full_order, selection.limit + 1),
            size=" + ".join(f"coalesce(octet_length({quote(c.name)}::text), 0)" for c in sizes)
            or "0",
            most_bytes=str(MAX_PAGE_BYTES),
            json=listing.row_json,
            position=_texts(listing.order),
        )
        return db.execute(query, *self._parameters).fetchall()

    def end(self, db: Database, reach: int) -> Position | None:
        """The position that follows the next `reach` rows of the summary, if it has so many."""
        listing = self._listing
        if not self._varying:
            return None
        tests = self._tests({column.name: column for column in listing.order})
        rows = self._sorted(quote(listing.summary or ""), tests, listing.order, reach + 1)
        query = f"SELECT {_texts(listing.order)} FROM ({rows}) AS _rows OFFSET {reach}"
        return db.execute(query, *self._parameters).fetchone()

    def _sorted(self, source: str, tests: list[str], order: Sequence[Column], limit: int) -> str:
        """A part for each range of the index that follows the cursor, nearest first."""
        selection = self._selection
        ranges = [("true", 0)]
        if selection.after is not None:
            after = self._bound(selection.after)
            ranges = [(_same(after), selection.skip)] if selection.skip else []
            ranges += [(test, 0) for test in _beyond(after, selection.descending)]
        sorting = ", ".join(quote(c.name) + " DESC" * selection.descending for c in order)
        parts = (
            statement(
                "sorted_rows",
                source=source,
                tests=" AND ".join([*tests, test]),
                order=sorting and f"ORDER BY {sorting}",
                limit=str(limit),
                skip=str(skip),
            )
            for test, skip in ranges or [("false", 0)]
        )
        return f"SELECT * FROM ({' UNION ALL '.join(parts)}) AS _parts LIMIT {limit}"

    def _tests(self, columns: Columns) -> list[str]:
        """The selection's conditions, as far as they are on these columns."""
        selection, bind, tests = self._selection, self._parameters.bind, []
        arrays = {}
        for name, values in selection.equal.items():
            if name in columns and len(values) == 1:  # a plain `=` lets an index give the order too
                tests.append(f"{quote(name)} = {bind(values[0], columns[name].kind)}")
            elif name in columns:
                arrays[quote(name)] = bind(values, f"{columns[name].kind}[]")
        tests += [f"{name} = ANY({array})" for name, array in arrays.items()]
        if selection.is_zipped and len(arrays) > 1:
            tuples = f"SELECT * FROM unnest({', '.join(arrays.values())})"
            tests.append(f"({', '.join(arrays)}) IN ({tuples})")
        if (time := self._listing.time) and time in columns:
            bounds = ((">=", selection.since), ("<", selection.until))
            tests += [f"{quote(time)} {sign} {bind(at, Kind.TIME)}" for sign, at in bounds if at]
        return tests

    def _bound(self, position: Position) -> list[tuple[Column, str | None]]:
        return [
            (column, None if value is None else self._parameters.bind(value, column.kind))
            for column, value in zip(self._listing.order, position, strict=True)
            if column in self._varying
        ]


def _texts(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quote(column.name)}::text" for column in columns)


def _same(position: Sequence[tuple[Column, str | None]]) -> str:
    tests = (f"{quote(c.name)} {f'= {value}' if value else 'IS NULL'}" for c, value in position)
    return " AND ".join(tests) or "true"


def _beyond(position: Sequence[tuple[Column, str | None]], descending: bool) -> list[str]:
    """The ranges that sort after `position`, nearest first. Null is greatest, as in ORDER BY."""
    sign = "<" if descending else ">"
    if position and all(value and not column.optional for column, value in position):
        columns, values = zip(*position, strict=True)
        first = f"{listed(columns[:1])} {sign}= {values[0]}"
        return [f"{first} AND ({listed(columns)}) {sign} ({', '.join(values)})"]
    ranges = []
    for place, (column, value) in reversed(list(enumerate(position))):
        if value:
            tests = [f"{sign} {value}", *["IS NULL"] * (column.optional and not descending)]
        else:
            tests = ["IS NOT NULL"] * descending
        ranges += [f"{_same(position[:place])} AND {quote(column.name)} {test}" for test in tests]
    return ranges
