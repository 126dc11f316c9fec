"""Rewrites the times and dates that people and spreadsheets write as ISO 8601."""

from contextlib import suppress
from datetime import datetime

import polars as pl

from inorder.producers.files.columns import Target, as_json
from inorder.producers.files.reading import Findings, Options, refuse_cells
from inorder.schemas.columns import Kind

WRITTEN_DATE = (
    r"[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}"
    r"|[0-9]{1,2}[ -][A-Za-z]{3,9}[ -][0-9]{4}"
    r"|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4}"
)
"""Dates that nobody reads in two ways: the year comes first, or the month has a name."""

_WRITTEN = (
    rf"^(?:[A-Z][a-z]+,? )??(?<date>{WRITTEN_DATE})"
    r"(?:,?[ T](?<clock>[0-9]{1,2}:[0-9:.]+(?: ?[AaPp][Mm])?)(?<zone>.*))?$"
)
_DATES = ("%Y %m %d", "%d %B %Y", "%B %d %Y")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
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
            return as_json(cells)
        cells = self.rewritten(cells, problems)
        if _is_standard(cells):
            return as_json(cells)
        unknown = ~(cells.str.contains(_ISO_DATE) | cells.str.contains(_EPOCH))
        if "epoch" in self._options.time_formats:
            self._used.add("time_formats")
        else:
            refuse_cells(problems, self._column.name, cells, unknown, _UNKNOWN)
        if self._column.kind is Kind.TIME:
            for spelling, standard in _NEARLY_RFC_3339.items():
                cells = cells.str.replace(spelling, standard)
        return as_json(cells)

    def rewritten(self, cells: pl.Series, problems: dict[int, str]) -> pl.Series:
        """With the options applied. What is not understood here stays as it is."""
        if not self._options.time_formats:
            cells = _written_dates_in_iso(cells)
            if not self._options.zone:
                return cells
        converted = {}
        for text in cells.drop_nulls().unique():
            try:
                converted[text] = self._by_options(text)
            except ValueError as error:
                refuse_cells(problems, self._column.name, cells, cells == text, str(error))
        return cells.replace(converted) if converted else cells

    def _by_options(self, text: str) -> str:
        time = None
        for spelling in self._options.time_formats:
            with suppress(ValueError):
                time = time or datetime.strptime(text, spelling)
                self._used.add("time_formats")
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


def _is_standard(cells: pl.Series) -> bool:
    return cells.str.contains(_RFC_3339).all()


def _written_dates_in_iso(cells: pl.Series) -> pl.Series:
    if not cells.str.contains(_WRITTEN).any():
        return cells
    date = pl.col("date").str.replace_all(r"[-/., ]+", " ")
    day = pl.coalesce(date.str.to_date(form, strict=False) for form in _DATES).dt.to_string("%F")
    clock = pl.col("clock").str.replace(" ", "")
    time = pl.coalesce(clock.str.to_time(form, strict=False) for form in _CLOCKS)
    timed = day + time.dt.to_string("T%T%.f") + pl.col("zone").str.replace("^ ?GMT$", "Z")
    iso = pl.when(clock.is_null()).then(day).otherwise(timed)
    parts = cells.str.extract_groups(_WRITTEN).struct.unnest()
    return parts.select(iso).to_series().fill_null(cells)
