"""How the programs that write delimited text spell quotes, line breaks and nulls."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from inorder.schemas.errors import InorderError

EMPTY = '\ufdd0""'
"""A cell of empty text, as opposed to a blank one. Unicode sets this character aside for marks."""

_COPY_ESCAPES = {r"\\": "\\"} | {
    f"\\{letter}": character for letter, character in zip("bfnrtv", "\b\f\n\r\t\v", strict=True)
}


class Csv:
    """RFC 4180: a quote inside quotes is doubled."""

    quoted = True

    def __init__(self, separator: str) -> None:
        self.separator = separator
        around = rf"[^{re.escape(separator)}\r\n]"
        self._empty = re.compile(rf'""(?<!{around}"")(?!{around})')
        self._marked = False

    def before(self, text: str) -> str:
        """Whole lines for Python's parser, which reads `""` as it reads nothing."""
        if '"' in text:
            text, count = self._empty.subn(EMPTY, text)
            self._marked |= count > 0
        return text

    def after(self, cells: pl.Series) -> pl.Series:
        """A column's values. A mark that fell inside a quoted value is taken out again."""
        if not self._marked:
            return cells
        return cells.zip_with(cells == EMPTY, cells.str.replace_all('\ufdd0"', '"', literal=True))


class SparkCsv(Csv):
    """Inside quotes, a backslash comes before each quote and backslash."""

    def before(self, text: str) -> str:
        return super().before(re.sub(r'(\\\\)|\\"', lambda found: found[1] or '""', text))

    def after(self, cells: pl.Series) -> pl.Series:
        cells = super().after(cells)
        was_quoted = cells.str.contains_any([self.separator, '"', "\n", "\r"])
        return cells.str.replace_all(r"\\", "\\", literal=True).zip_with(was_quoted, cells)


class CopyText(Csv):
    """The text format of PostgreSQL's COPY: backslash escapes, `\\N` for null, and no quotes."""

    quoted = False

    def before(self, text: str) -> str:
        return text

    def after(self, cells: pl.Series) -> pl.Series:
        escapes = {**_COPY_ESCAPES, f"\\{self.separator}": self.separator}
        return cells.replace({"": EMPTY, r"\N": ""}).str.replace_many(escapes)


DIALECTS = {"csv": Csv, "spark-csv": SparkCsv, "copy-text": CopyText}


def dialect_of(blocks: Iterable[str], separator: str, is_csv: Callable[[], bool]) -> str:
    """What a file's backslashes show. Raises where they could be escapes or plain text."""
    null = escapes = plain = escaped_quotes = False
    for block in (block for block in blocks if "\\" in block):
        escaped_quotes |= '\\"' in block
        if separator == "\t":
            null |= re.search(r"(?<![^\t\r\n])\\N(?![^\t\r\n])", block) is not None
            found = set(re.findall(r"\\.?", block)) - {r"\N"}
            escapes, plain = escapes or bool(found), plain or not found <= _COPY_ESCAPES.keys()
    if null and not plain:
        return "copy-text"
    if null or (escapes and not plain):
        raise InorderError(
            r"its backslashes may be escapes, as in \n and \N; pass --format copy-text if "
            "PostgreSQL's COPY wrote it, or --format csv to keep them as they are."
        )
    return "spark-csv" if escaped_quotes and not is_csv() else "csv"
