"""Reads cells of text as a field's values. What could mean two things is refused, not guessed."""

import json

import polars as pl
from psycopg import DataError, adapt, postgres, pq

from inorder.producers.files.columns import Target, as_json, quoted
from inorder.producers.files.dialects import EMPTY
from inorder.producers.files.numbers import NumberReader
from inorder.producers.files.reading import Findings, Options, refuse_cells, where
from inorder.producers.files.times import TimeReader
from inorder.schemas.columns import NUMBERS, Kind

_ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$"  # how a spreadsheet shows a long number
_WHOLE_FLOAT = r"^[0-9]+\.0$"  # how pandas writes an integer column that has blanks
_MANGLED = "looks like an identifier saved as a float; export it as text, or pass --verbatim"
_ARRAYS = adapt.Transformer().get_loader(postgres.types["text"].array_oid, pq.Format.TEXT)


class CellReader:
    """Reads one column, a batch at a time. `commas` says whether they separate the cells."""

    def __init__(self, target: Target, options: Options, findings: Findings, commas: bool) -> None:
        self.target = target
        self._options, self._used = options, findings.used
        self._numbers = NumberReader(target.column, options, findings, commas)
        self._times = TimeReader(target, options, findings)

    def preview(self, cells: pl.Series) -> None:
        """Call this on all of a batch's columns first, so that each can learn from the others."""
        if self.target.column.kind in NUMBERS:
            self._numbers.preview(cells)

    def empty_text(self, cells: pl.Series) -> pl.Series:
        """Which of the cells that `json` gives as blank hold empty text."""
        empty = (cells == EMPTY) & self.target.takes_empty
        if "" in self._options.nulls and empty.any():
            self._used.add("nulls")
            return empty & False
        return empty

    def json(self, cells: pl.Series, problems: dict[int, str]) -> pl.Series:
        """JSON texts, with null for a blank cell. `problems` gains each row's first, by index."""
        target, column = self.target, self.target.column
        if self._is_plain(cells):
            return quoted(cells)
        trimmed = cells.str.strip_chars()
        blank = (trimmed == "") | (trimmed == EMPTY)
        if self._options.nulls and (nulls := trimmed.is_in(self._options.nulls)).any():
            self._used.add("nulls")
            blank |= nulls
        if column.kind is not Kind.TEXT or target.identifies or column.choices:
            cells = trimmed
        if blank.any():
            cells = where(~blank, cells, None)
        if column.kind is Kind.INTEGER:
            rounded = cells.str.contains(_ROUNDED)
            refuse_cells(problems, column.name, cells, rounded, "was rounded by a spreadsheet")
        elif column.kind is Kind.TEXT and target.identifies:
            mangled = cells.str.contains(f"{_ROUNDED}|{_WHOLE_FLOAT}")
            if not self._options.verbatim:
                refuse_cells(problems, column.name, cells, mangled, _MANGLED)
            elif mangled.any():
                self._used.add("verbatim")
        if column.kind in NUMBERS:
            return self._numbers.json(cells, problems)
        if column.kind in (Kind.TIME, Kind.DATE):
            return self._times.json(cells, problems)
        if column.kind is Kind.BOOLEAN:
            lower = cells.str.to_lowercase()
            return where(lower.is_in(["true", "false"]), lower, as_json(cells))
        if target.is_list:
            cells = pl.Series(map(_from_array, cells), dtype=pl.String)
        return embedded(cells) if column.kind is Kind.JSON else as_json(cells)

    def _is_plain(self, cells: pl.Series) -> bool:
        """Whether all the cells are single words, which nothing in `json` would change."""
        wordlike = self.target.column.kind in (Kind.TEXT, Kind.UUID) and not self._options.nulls
        return wordlike and cells.str.contains(r"^[0-9A-Za-z_-]+$").all()


def embedded(cells: pl.Series) -> pl.Series:
    """The cells that are JSON as they stand, and the others as JSON strings."""
    return where(pl.Series(map(_is_json, cells), dtype=pl.Boolean), cells, as_json(cells))


def _is_json(text: str | None) -> bool:
    try:
        json.loads(text or "")
    except (ValueError, RecursionError):
        return False
    return True


def _from_array(text: str | None) -> str | None:
    """A PostgreSQL array, such as `{a,"b c"}`, as JSON. Other text stays as it is."""
    if text == "{}" or (text and text[0] + text[-1] == "{}" and not _is_json(text)):
        try:
            return json.dumps(_ARRAYS.load(text.encode()), ensure_ascii=False)
        except DataError:
            pass
    return text
