"""Reads CSV as programs and spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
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
    lines = chain.from_iterable(io.StringIO(block, newline="") for block in blocks(text))
    top = list(islice(lines, HEADER_WITHIN))
    if not "".join(top).strip():
        return
    headings = Headings(stream, options)
    line, separator, header = _find_header(top, headings)
    targets = headings.match(header, findings)
    if not targets:
        raise InorderError(f"no heading names a field; they are {columns.listed(header)}.")
    if "".join(top[: line - 1]).strip(SEPARATORS + " \r\n"):
        findings.notes.append(f"Skipped what stands above the headings on line {line}.")
    body = chain(top[line:], lines)
    for rows, places, problems in _rows(body, line, separator, header):
        fields = [
            (target, Cells(target, options, problems, commas=separator == ",").json(cells))
            for index, target in targets.items()
            for cells in [pl.Series(list(map(itemgetter(index), rows)), dtype=pl.String)]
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
