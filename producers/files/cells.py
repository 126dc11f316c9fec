"""Reads cells of text as a field's values. What could mean two things is refused, not guessed."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import polars as pl

from inorder.producers.files.columns import Target, as_json
from inorder.producers.files.reading import Options
from inorder.schemas.columns import NUMBERS, Kind

_JSON_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$"  # how a spreadsheet shows a long number
_WHOLE_FLOAT = r"^[0-9]+\.0$"  # how pandas writes an integer column that has blanks
_MANGLED = "looks like an identifier saved as a float; export it as text, or pass --verbatim"
_THREE_DECIMALS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt _]|$)"
_RFC_3339 = r"^[0-9-]{10}T[0-9:.]+(Z|[-+][0-9]{2}:[0-9]{2})$"
# As PostgreSQL, BigQuery and strftime write times. The pipeline reads the standard form fastest.
_NEARLY_RFC_3339 = {
    r"^([0-9-]{10}) ": "${1}T",
    r" ?UTC$": "Z",
    r"(:[0-9.]+) ?([-+][0-9]{2})$": "${1}${2}:00",
    r"(:[0-9.]+) ?([-+][0-9]{2}):?([0-9]{2})$": "${1}${2}:${3}",
}
# Seconds or milliseconds since 1973, but not 20240131, 202401311200 or a spreadsheet's 45322.5.
_EPOCH = r"^([1-9][0-9]{8,9}|[3-9][0-9]{11}|[1-9][0-9]{12})(\.[0-9]+)?$"


class Cells:
    """Reads one column. `problems` gains the first problem of each row, by its index."""

    def __init__(
        self, target: Target, options: Options, problems: dict[int, str], *, commas: bool = True
    ) -> None:
        self._target = target
        self._options = options
        self._problems = problems
        self._commas = commas  # a file separated by commas is unlikely to have decimal commas

    def json(self, cells: pl.Series) -> pl.Series:
        """JSON texts, with null for a blank cell."""
        column = self._target.column
        trimmed = cells.str.strip_chars()
        free_text = column.kind is Kind.TEXT and not (self._target.identifies or column.choices)
        blank = trimmed.is_in(["", *self._options.nulls]).fill_null(True)
        cells = cells if free_text else trimmed
        if blank.any():
            cells = _where(~blank, cells, None)
        if column.kind is Kind.INTEGER:
            self._refuse(cells, cells.str.contains(_ROUNDED), "was rounded by a spreadsheet")
        elif column.kind is Kind.TEXT and self._target.identifies and not self._options.verbatim:
            self._refuse(cells, cells.str.contains(f"{_ROUNDED}|{_WHOLE_FLOAT}"), _MANGLED)
        if column.kind in NUMBERS:
            return self._numbers(cells)
        if column.kind in (Kind.TIME, Kind.DATE):
            return as_json(self.times(cells))
        if column.kind is Kind.BOOLEAN:
            lower = cells.str.to_lowercase()
            return _where(lower.is_in(["true", "false"]), lower, as_json(cells))
        return embedded(cells) if column.kind is Kind.JSON else as_json(cells)

    def times(self, cells: pl.Series) -> pl.Series:
        """Times and dates as the model reads them."""
        formats = self._options.time_formats
        if formats or self._options.zone:
            cells = self._each(cells, self._time)
        if cells.str.contains(_RFC_3339).all():
            return cells
        if "epoch" not in formats:
            unknown = ~(cells.str.contains(_ISO_DATE) | cells.str.contains(_EPOCH))
            cure = "give its spelling, such as --time-format '%d/%m/%Y %H:%M' (or epoch)"
            self._refuse(cells, unknown, f"is not an ISO 8601 date or time; {cure}")
        if self._target.column.kind is Kind.TIME:
            for spelling, standard in _NEARLY_RFC_3339.items():
                cells = cells.str.replace(spelling, standard)
        return cells

    def _time(self, text: str) -> str:
        time = None
        for spelling in self._options.time_formats:
            with suppress(ValueError):
                time = time or datetime.strptime(text, spelling)
        if self._target.column.kind is Kind.DATE:
            return time.date().isoformat() if time else text
        if text[4:5] == "-":
            with suppress(ValueError):
                time = time or datetime.fromisoformat(text)
        if time and not time.tzinfo and (zone := self._options.zone):
            time = time.replace(tzinfo=zone)
            if time.utcoffset() != time.replace(fold=1).utcoffset():
                raise ValueError(
                    f"is skipped or repeated by a clock change in {zone}; add an offset"
                )
        return time.isoformat() if time else text

    def _numbers(self, cells: pl.Series) -> pl.Series:
        kind, decimal = self._target.column.kind, self._options.decimal
        if decimal:
            grouping = rf"[{'.' if decimal == ',' else ','}'\s]"
            groups = rf"({grouping}[0-9]{{2,3}})*{grouping}[0-9]{{3}}"
            grouped = rf"^[-+]?[1-9][0-9]{{0,2}}{groups}([{decimal}][0-9]*)?$"
            cells = _where(cells.str.contains(grouped), cells.str.replace_all(grouping, ""), cells)
            self._refuse(cells, cells.str.contains(grouping), f"does not fit --decimal {decimal}")
            cells = cells.str.replace(decimal, ".", literal=True)
        else:
            unclear = cells.str.contains(r"[0-9][,'\s][0-9]")
            if kind is Kind.INTEGER or not self._commas:
                unclear |= cells.str.contains(_THREE_DECIMALS)
            self._refuse(cells, unclear, "needs its decimal mark named; pass --decimal . or ,")
        if kind is Kind.DECIMAL:
            return as_json(cells)  # as text, which keeps every digit
        bare = _JSON_NUMBER if kind is Kind.FLOAT else r"^-?(0|[1-9][0-9]*)$"
        return _where(cells.str.contains(bare), cells, as_json(cells))

    def _each(self, cells: pl.Series, convert: Callable[[str], str]) -> pl.Series:
        converted = {}
        for text in cells.drop_nulls().unique():
            try:
                converted[text] = convert(text)
            except ValueError as error:
                self._refuse(cells, cells == text, str(error))
        return cells.replace(converted) if converted else cells

    def _refuse(self, cells: pl.Series, wrong: pl.Series, problem: str) -> None:
        for index, text in zip(wrong.arg_true(), cells.filter(wrong), strict=True):
            self._problems.setdefault(index, f"{self._target.column.name}: {text[:60]!r} {problem}")


def embedded(cells: pl.Series) -> pl.Series:
    """The cells that are JSON as they stand, and the others as JSON strings."""
    return _where(pl.Series(map(_is_json, cells), dtype=pl.Boolean), cells, as_json(cells))


def _is_json(text: str | None) -> bool:
    try:
        json.loads(text or "")
    except (ValueError, RecursionError):
        return False
    return True


def _where(test: pl.Series, then: pl.Series, otherwise: pl.Series | None) -> pl.Series:
    return pl.select(pl.when(test).then(then).otherwise(otherwise)).to_series()
