"""Reads numbers that have a decimal point or comma, and perhaps separators of thousands."""

import polars as pl

from inorder.producers.files.columns import as_json
from inorder.producers.files.reading import Findings, Options, refuse_cells, where
from inorder.schemas.columns import Column, Kind
from inorder.schemas.errors import InorderError

_JSON_INTEGER = r"^-?(0|[1-9][0-9]*)$"
_JSON_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_SEPARATORS = {".": r"[,'\s]", ",": r"[.'\s]"}
"""For each decimal mark, what may stand between thousands."""


def _number(mark: str) -> str:
    between = _SEPARATORS[mark]
    grouped = rf"[1-9][0-9]{{0,2}}({between}[0-9]{{2,3}})*{between}[0-9]{{3}}"
    return rf"^[-+]?({grouped}|[0-9]*)([{mark}][0-9]*)?([eE][-+]?[0-9]+)?$"


class NumberReader:
    """Reads one column. Its decimal mark is the one named, or else the one that the cells show.

    `1,219.90` and `0,5` show theirs. `1,234` and `1.234` do not.
    """

    def __init__(self, column: Column, options: Options, findings: Findings, commas: bool) -> None:
        self._column, self._used = column, findings.used
        self._file_marks = findings.decimal_marks
        self._named = self._mark = options.decimal
        # Programs write `1.234` with commas between the cells, and never for a whole number.
        self._point_is_decimal = commas and column.kind is not Kind.INTEGER

    def preview(self, cells: pl.Series) -> None:
        """A number with both marks shows the whole file's convention."""
        if not self._named and cells.str.contains(",", literal=True).any():
            both = cells.filter(cells.str.contains(r",.*\.|\..*,"))
            self._file_marks |= {mark for mark in ".," if both.str.contains(_number(mark)).any()}

    def json(self, cells: pl.Series, problems: dict[int, str]) -> pl.Series:
        kind, name = self._column.kind, self._column.name
        if cells.str.contains(r"[.,'\s]").any():
            if self._named:
                self._used.add("decimal")
            else:
                self._learn_mark(cells)
            if not self._mark:
                unclear = cells.str.contains(r"^[-+0-9]+[.,][0-9]+$")
                cure = "needs its decimal mark named; pass --decimal . or ,"
                refuse_cells(problems, name, cells, unclear, cure)
            mark = self._mark or "."
            between = _SEPARATORS[mark]
            if (separated := cells.str.contains(between)).any():
                fits = cells.str.contains(_number(mark))
                odd = f"does not fit --decimal {mark}" if self._named else "is not a number"
                refuse_cells(problems, name, cells, separated & ~fits, odd)
                cells = cells.str.replace_all(between, "")
            if mark == ",":
                cells = cells.str.replace(",", ".", literal=True)
        if kind is Kind.DECIMAL:
            return as_json(cells)  # as text, which keeps every digit
        bare = cells.str.contains(_JSON_NUMBER if kind is Kind.FLOAT else _JSON_INTEGER)
        return cells if bare.all() else where(bare, cells, as_json(cells))

    def _learn_mark(self, cells: pl.Series) -> None:
        point, comma = (cells.str.contains(_number(mark)) for mark in ".,")
        proofs = {".": point & ~comma, ",": comma & ~point}
        for mark in (mark for mark, proof in proofs.items() if proof.any()):
            if self._mark not in (None, mark):
                raise InorderError(
                    f"{self._column.name} has both decimal points and decimal commas, as in "
                    f"{cells.filter(proofs[mark])[0][:60]!r}; correct it, or pass --decimal . or ,"
                )
            self._mark = mark
        if not self._mark and len(self._file_marks) == 1:
            (self._mark,) = self._file_marks
        if not self._mark and self._point_is_decimal and cells.str.contains(r"\.[0-9]").any():
            self._mark = "."
