"""Reads CSV and its dialects, as programs and spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from inorder.producers.files import columns
from inorder.producers.files.cells import CellReader
from inorder.producers.files.columns import Headings
from inorder.producers.files.dialects import DIALECTS, EMPTY, Csv, dialect_of
from inorder.producers.files.reading import MAX_ROW_CHARS, Chunk, Findings, Options, blocks
from inorder.schemas.errors import InorderError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
_NOT_LINE_ENDS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # except to `str.splitlines`


class _Rows(NamedTuple):
    cells: list[str]
    """Row after row, each as wide as the header."""
    lines: list[int]
    problems: dict[int, str]


def read_delimited(
    text: io.TextIOWrapper, headings: Headings, options: Options, findings: Findings
) -> Iterator[Chunk]:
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

    name = options.format or "csv"
    if not options.format and _has_backslash(text):
        name = dialect_of(body(), separator, is_csv)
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


def _batch(table: dict[CellReader, pl.Series], rows: _Rows) -> Chunk:
    for reader, cells in table.items():
        reader.preview(cells)
    fields = {reader.target: reader.json(cells, rows.problems) for reader, cells in table.items()}
    with_empty_text = {
        reader.target: fields[reader.target].set(empty, '""')
        for reader, cells in table.items()
        if (empty := reader.empty_text(cells)).any()
    }
    identities = columns.records(fields) if with_empty_text else None
    return Chunk(columns.records(fields | with_empty_text), rows.lines, rows.problems, identities)


def _has_backslash(text: io.TextIOWrapper) -> bool:
    text.seek(0)
    while raw := text.buffer.read(1 << 16):
        if b"\\" in bytes(raw):
            return True
    return False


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
        text = dialect.before(text)
        if any(mark in text for mark in _NOT_LINE_ENDS):
            return io.StringIO(text, newline="")
        return text.splitlines(keepends=True)  # several times as fast

    reader = csv.reader(
        chain.from_iterable(map(lines_of, texts)),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.quoted,
        strict=True,
    )
    width, named = len(header), max(index for index, heading in enumerate(header, 1) if heading)
    doubtful = "", EMPTY, header[0]  # how a blank row or a header starts
    cells: list[str] = []
    lines: list[int] = []
    problems: dict[int, str] = {}
    first, done, block = above + 1, 0, 1
    try:
        for row in reader:
            if len(row) != width or row[0].strip() in doubtful or width > named:
                values = ["" if cell == EMPTY else cell for cell in row]
                if not "".join(values).strip() or values == header:
                    done = reader.line_num
                    continue
                if len(row) < named or "".join(values[named:]).strip():
                    problems[len(lines)] = (
                        f"has {len(row)} cells under {named} headings; "
                        f"a value that holds {dialect.separator!r} needs quotes"
                    )
                row = [*row, *[""] * width][:width]
            cells += row
            lines.append(first + done)
            done = reader.line_num
            if blocks_begun > block:
                yield _Rows(cells, lines, problems)
                cells, lines, problems, block = [], [], {}, blocks_begun
    except csv.Error as error:
        raise InorderError(
            f'line {first + done}: {error}; close every quote, and write one inside a value as "".'
        ) from None
    if lines:
        yield _Rows(cells, lines, problems)
