"""Rewrites the times and dates that people and spreadsheets write as ISO 8601."""

import re
from contextlib import suppress
from datetime import datetime

import polars as pl

from inorder.producers.files.columns import Target, as_json, quoted
from inorder.producers.files.reading import Findings, Options, refuse_cells
from inorder.schemas.columns import Kind
from inorder.schemas.times import SECONDS, as_number, from_epoch, read_time

_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt _]|$)"
_RFC_3339 = r"^[0-9-]{10}T[0-9:.]+(Z|[-+][0-9]{2}:[0-9]{2})$"
# As PostgreSQL, BigQuery and strftime write times. The pipeline reads the standard form fastest.
_NEARLY_RFC_3339 = {
    r"^([0-9-]{10}) ": "${1}T",
    r" ?UTC$": "Z",
    r"(:[0-9.]+) ?([-+][0-9]{2})$": "${1}${2}:00",
    r"(:[0-9.]+) ?([-+][0-9]{2}):?([0-9]{2})$": "${1}${2}:${3}",
}
_NUMBER = r"^[-+]?[0-9]+(\.[0-9]*)?$"
# Seconds to nanoseconds since 1973, but not 20240131, 202401311200 or a spreadsheet's 45322.5.
_EPOCH = r"^([1-9][0-9]{8,9}|[3-9][0-9]{11}|[1-9][0-9]{12}|1[0-9]{15}|1[0-9]{18})(\.[0-9]+)?$"
_UNKNOWN = (
    "is not a date or time that reads in one way only; "
    "give its spelling, such as --time-format '%d/%m/%Y %H:%M' (or epoch)"
)


class TimeReader:
    """Reads one column, a batch at a time. `problems` gains each row's first, by index."""

    def __init__(self, target: Target, options: Options, findings: Findings) -> None:
        self.target, self._column = target, target.column
        self._options, self._used = options, findings.used

    def json(self, cells: pl.Series, problems: dict[int, str]) -> pl.Series:
        """A table's cells as JSON texts. A number must look like an epoch time."""
        if not (self._options.time_formats or self._options.zone) and _is_standard(cells):
            return quoted(cells)
        cells = self.rewritten(cells, problems)
        if _is_standard(cells):
            return quoted(cells)
        unknown = ~cells.str.contains(f"{_ISO_DATE}|{_NUMBER if self.target.has_unit else _EPOCH}")
        if "epoch" in self._options.time_formats:
            self._used.add("time_formats")
        else:
            refuse_cells(problems, self._column.name, cells, unknown, _UNKNOWN)
        if self._column.kind is Kind.TIME:
            for spelling, standard in _NEARLY_RFC_3339.items():
                cells = cells.str.replace(spelling, standard)
        return as_json(cells)

    def rewritten(self, cells: pl.Series, problems: dict[int, str]) -> pl.Series:
        """In ISO 8601, with the options applied. What is not understood here stays as it is."""
        told = self._options.time_formats or self._options.zone
        open_cells = cells if told else cells.filter(~cells.str.contains(f"{_ISO_DATE}|{_NUMBER}"))
        converted = {}
        for text in open_cells.drop_nulls().unique():
            try:
                converted[text] = self._rewrite(text)
            except ValueError as error:
                refuse_cells(problems, self._column.name, cells, cells == text, str(error))
        return cells.replace(converted) if converted else cells

    def _rewrite(self, text: str) -> str:
        time = None
        for spelling in self._options.time_formats:
            with suppress(ValueError):
                time = time or datetime.strptime(text, spelling)
                self._used.add("time_formats")
        if "epoch" in self._options.time_formats and not self.target.has_unit:
            time = time or _small_epoch(text)
        if not (self._options.time_formats or text[4:5] == "-" or re.match(_NUMBER, text)):
            with suppress(ValueError):
                time = read_time(text, loose=True)
        if self._column.kind is Kind.DATE:
            return time.date().isoformat() if time else text
        if text[4:5] == "-":
            with suppress(ValueError):
                time = time or datetime.fromisoformat(text)
        if time and not time.tzinfo and (zone := self._options.zone):
            self._used.add("zone")
            time = time.replace(tzinfo=zone)
            if time.utcoffset() != time.replace(fold=1).utcoffset():
                raise ValueError(
                    f"is skipped or repeated by a clock change in {zone}; add an offset"
                )
        return time.isoformat() if time else text


def _small_epoch(text: str) -> datetime | None:
    """The pipeline refuses a number this small, since it could be anything."""
    number = as_number(text)
    small = number is not None and -SECONDS.start < number < SECONDS.start
    return from_epoch(number or 0, "s") if small else None


def _is_standard(cells: pl.Series) -> bool:
    return cells.str.contains(_RFC_3339).all()
