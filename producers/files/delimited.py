"""Reads CSV and its dialects, as programs and spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO

import polars as pl

from inorder.producers.files import columns
from inorder.producers.files.cells import CellReader
from inorder.producers.files.columns import Headings
from inorder.producers.files.dialects import DIALECTS, EMPTY, Csv, dialect_of
from inorder.producers.files.reading import MAX_ROW_CHARS, Batch, Findings, Options, blocks
from inorder.schemas.errors import InorderError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


@dataclass
class _Rows:
    cells: list[str] = field(default_factory=list)
    """Row after row, each as wide as the header."""
    lines: list[int] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)


def read_delimited(
    text: IO[str], headings: Headings, options: Options, findings: Findings
) -> Iterator[Batch]:
    csv.field_size_limit(MAX_ROW_CHARS)
    top = list(islice(iter(lambda: text.readline(MAX_ROW_CHARS), ""), HEADER_WITHIN))
    if not "".join(top).strip():
        return
    line, separator, header = _find_header(top, headings)
    targets = headings.match(header, findings)
    if not targets:
        raise InorderError(f"no heading names a field; they are {columns.listed(header)}.")
    if "".join(top[: line - 1]).strip(SEPARATORS + " \r\n"):
        findings.notes.append(f"Skipped what stands above the headings on line {line}.")

    def body() -> Iterator[str]:
        text.seek(0)
        text.read(sum(map(len, top[:line])))
        return blocks(text)

    def is_csv() -> bool:
        try:
            return all(_rows(body(), line, Csv(separator), header))
        except InorderError:
            return False

    name = options.format or dialect_of(body(), separator, is_csv)
    if not options.format and name != "csv":
        findings.notes.append(f"Read it as --format {name}, because of its backslashes.")
    dialect = DIALECTS[name](separator)
    readers = {
        index: CellReader(target, options, findings, commas=separator == ",")
        for index, target in targets.items()
    }
    for rows in _rows(body(), line, dialect, header):
        table = {
            reader: dialect.after(pl.Series(rows.cells[index :: len(header)], dtype=pl.String))
            for index, reader in readers.items()
        }
        yield _batch(table, rows)


def _batch(table: dict[CellReader, pl.Series], rows: _Rows) -> Batch:
    for reader, cells in table.items():
        reader.preview(cells)
    fields = {reader.target: reader.json(cells, rows.problems) for reader, cells in table.items()}
    with_empty_text = {
        reader.target: fields[reader.target].set(empty, '""')
        for reader, cells in table.items()
        if (empty := reader.empty_text(cells)).any()
    }
    identities = columns.records(fields) if with_empty_text else None
    return Batch(columns.records(fields | with_empty_text), rows.lines, rows.problems, identities)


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


def _rows(texts: Iterable[str], above: int, dialect: Csv, header: list[str]) -> Iterator[_Rows]:
    """About a block's rows at a time, without blank rows and repeats of the header."""
    blocks_begun = 0

    def lines_of(text: str) -> Iterable[str]:
        nonlocal blocks_begun
        blocks_begun += 1
        # Bytes, because lines of `str` also end at form feeds and the like.
        return map(bytes.decode, dialect.before(text).encode().splitlines(keepends=True))

    reader = csv.reader(
        chain.from_iterable(map(lines_of, texts)),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.quoted,
        strict=True,
    )
    width, named = len(header), max(index for index, heading in enumerate(header, 1) if heading)
    doubtful = {"", EMPTY, header[0]}  # how a blank row or a header starts
    rows, done, block = _Rows(), 0, 1
    first = above + 1
    try:
        for row in reader:
            if len(row) != width or row[0].strip() in doubtful or width > named:
                values = ["" if cell == EMPTY else cell for cell in row]
                if not "".join(values).strip() or values == header:
                    done = reader.line_num
                    continue
                if len(row) < named or "".join(values[named:]).strip():
                    rows.problems[len(rows.lines)] = (
                        f"has {len(row)} cells under {named} headings; "
                        f"a value that holds {dialect.separator!r} needs quotes"
                    )
                row = [*row, *[""] * width][:width]
            rows.cells += row
            rows.lines.append(first + done)
            done = reader.line_num
            if blocks_begun > block:
                yield rows
                rows, block = _Rows(), blocks_begun
    except csv.Error as error:
        raise InorderError(
            f'line {first + done}: {error}; close every quote, and write one inside a value as "".'
        ) from None
    if rows.lines:
        yield rows
