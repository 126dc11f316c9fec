"""Reads CSV as programs and spreadsheets save it."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any

import polars as pl

from inorder.producers.files import columns
from inorder.producers.files.cells import Cells
from inorder.producers.files.columns import Headings
from inorder.producers.files.reading import (
    BATCH_CHARS,
    BATCH_ROWS,
    MAX_ROW_CHARS,
    Batch,
    Findings,
    Options,
    blocks,
)
from inorder.schemas.errors import InorderError
from inorder.schemas.stream import Stream

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


def read_delimited(
    text: IO[str], stream: Stream[Any], options: Options, findings: Findings
) -> Iterator[Batch]:
    csv.field_size_limit(MAX_ROW_CHARS)
    rest = blocks(text)
    first = next(rest, "")
    top = list(islice(_lines([first]), HEADER_WITHIN))
    if not "".join(top).strip():
        return
    headings = Headings(stream, options)
    line, separator, header = _find_header(top, headings)
    targets = headings.match(header, findings)
    if not targets:
        raise InorderError(f"no heading names a field; they are {columns.listed(header)}.")
    if "".join(top[: line - 1]).strip(SEPARATORS + " \r\n"):
        findings.notes.append(f"Skipped what stands above the headings on line {line}.")
    body = chain([first[sum(map(len, top[:line])) :]], rest)
    for cells, places, problems in _batches(body, line, separator, header):
        fields = [
            (target, Cells(target, options, problems, commas=separator == ",").json(cells(index)))
            for index, target in targets.items()
        ]
        yield Batch(columns.records(fields), places, problems)


def _find_header(top: list[str], headings: Headings) -> tuple[int, str, list[str]]:
    """The first line, and the separator, that give the most field names."""
    candidates = [
        (line, separator, [cell.strip() for cell in cells])
        for line, text in enumerate(top, 1)
        for separator in SEPARATORS
        for cells in csv.reader([text], delimiter=separator, skipinitialspace=True)
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        line, _, cells = candidate
        return len({headings.find(cell) for cell in cells} - {None}), -line, len(cells)

    return max(candidates, key=fit)


def _lines(texts: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(text, newline="") for text in texts)


def _batches(
    texts: Iterator[str], above: int, separator: str, header: list[str]
) -> Iterator[tuple[Callable[[int], pl.Series], Sequence[int], dict[int, str]]]:
    """For each batch: its cells by column number, its rows' lines, and their problems.

    Text is only split for as long as it has nothing that calls for a CSV parser.
    """
    for text in filter(None, texts):
        if (split := _split(text, separator, header)) is None:
            lines = _lines(chain([text], texts))
            for rows, places, problems in _rows(lines, above, separator, header):
                yield partial(_column, rows), places, problems
            return
        yield split.list.get, range(above + 1, above + 1 + len(split)), {}
        above += len(split)


def _split(text: str, separator: str, header: list[str]) -> pl.Series | None:
    text = (text.replace("\r\n", "\n") if "\r" in text else text).removesuffix("\n")
    if '"' in text or "\r" in text:
        return None
    lines, mark = pl.Series(text.split("\n")), pl.escape_regex(separator)
    padded_or_blank = lines.str.contains(rf"(^|{mark}) |^[\s\x1c-\x1f{mark}]*$")
    if (padded_or_blank | (lines == separator.join(header))).any():
        return None
    rows = lines.str.split(separator)
    return rows if (rows.list.len() == len(header)).all() else None


def _column(rows: list[list[str]], index: int) -> pl.Series:
    return pl.Series(list(map(itemgetter(index), rows)), dtype=pl.String)


def _rows(
    lines: Iterator[str], above: int, separator: str, header: list[str]
) -> Iterator[tuple[list[list[str]], list[int], dict[int, str]]]:
    """Batches of rows as wide as the header, without blank rows and repeats of the header."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    named = max(index for index, heading in enumerate(header, 1) if heading)
    rows: list[list[str]] = []
    places: list[int] = []
    problems: dict[int, str] = {}
    line, size = above + 1, 0
    try:
        for row in reader:
            content = "".join(row)
            if content.strip() and row != header:
                if len(row) < named or (len(row) > named and "".join(row[named:]).strip()):
                    problems[len(rows)] = (
                        f"has {len(row)} cells under {named} headings; "
                        f"a value that holds {separator!r} needs quotes"
                    )
                    row = [*row, *[""] * named]
                rows.append(row)
                places.append(line)
                size += len(content)
                if len(rows) == BATCH_ROWS or size > BATCH_CHARS:
                    yield rows, places, problems
                    rows, places, problems, size = [], [], {}, 0
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InorderError(
            f'line {line}: {error}; close every quote, and write one inside a value as "".'
        ) from None
    if rows:
        yield rows, places, problems
