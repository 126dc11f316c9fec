"""Reads JSON and JSON Lines. Each record keeps its own text, so that numbers stay exact."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import IO, Any

import polars as pl

from inorder.producers.files.reading import (
    BATCH_CHARS,
    BATCH_ROWS,
    MAX_ROW_CHARS,
    Chunk,
    Findings,
    Options,
    blocks,
)
from inorder.producers.files.times import TimeReader
from inorder.schemas.errors import InorderError
from inorder.schemas.nested import dump, load

_WRITTEN_DATE = rb'\s*:\s*"(?:[A-Z]|\d\d?[ -]|\d{4}[/.]\d\d?[/.])'
_SPACE = re.compile(r"[ \t\r\n]*")
# For where a value ends. Python refuses to convert very long integers.
decode_extent = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def fields_of(record: str | bytes) -> dict[str, Any]:
    """The members of a JSON object, with exact numbers. Anything else has none."""
    try:
        fields = load(record.encode() if isinstance(record, str) else record)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def without_tombstones(batch: Chunk, findings: Findings) -> Chunk:
    """`null` is how a dump of a topic shows a record that has no value."""
    if b"null" not in batch.records:
        return batch
    kept = [index for index, record in enumerate(batch.records) if record != b"null"]
    findings.tombstones += len(batch.records) - len(kept)
    return Chunk([batch.records[i] for i in kept], [batch.places[i] for i in kept])


def with_times(batch: Chunk, readers: Sequence[TimeReader], options: Options) -> Chunk:
    """Times are read as in a table. A record in which none changes keeps its own text."""
    if not (options.time_formats or options.zone or _has_written_date(batch.records, readers)):
        return batch
    parsed = list(map(fields_of, batch.records))
    for reader in readers:
        *parents, name = reader.target.path
        owners = [reduce(_member, parents, fields) for fields in parsed]
        values = (owner.get(name) for owner in owners)
        texts = pl.Series(
            [str(v) if type(v) in (str, int) else None for v in values], dtype=pl.String
        )
        rewritten = reader.rewritten(texts, batch.problems)
        changed = (texts != rewritten).fill_null(False)
        for index, time in zip(changed.arg_true(), rewritten.filter(changed), strict=True):
            owners[index][name] = time
            with suppress(ValueError):  # a number that is too long, and is refused later
                batch.records[index] = dump(parsed[index])
    return batch


def _has_written_date(records: list[bytes], readers: Sequence[TimeReader]) -> bool:
    """Whether a time in the first records starts with a word, a day or `2026/`."""
    text = b"".join(records[:1000])
    names = (re.escape(f'"{reader.target.path[-1]}"'.encode()) for reader in readers)
    return any(re.search(name + _WRITTEN_DATE, text) for name in names)


def _member(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return inner if isinstance(inner := fields.get(name), dict) else {}


def read_json_lines(text: IO[str]) -> Iterator[Chunk]:
    first = 1
    for block in blocks(text):
        lines = block.encode().splitlines()  # of bytes, which end only at CR and LF
        records = list(map(bytes.strip, lines))
        places = range(first, first + len(lines))
        first = places.stop
        if all(records):
            yield Chunk(records, places)
        elif any(records):
            kept = [place for place, record in zip(places, records, strict=True) if record]
            yield Chunk(list(filter(None, records)), kept)


def read_json(text: IO[str]) -> Iterator[Chunk]:
    """An array of events, or events one after another."""
    records: list[bytes] = []
    places: list[int] = []
    size = 0
    for line, value in _Scanner(text).values():
        records.append(value.encode())
        places.append(line)
        size += len(value)
        if len(records) == BATCH_ROWS or size > BATCH_CHARS:
            yield Chunk(records, places)
            records, places, size = [], [], 0
    if records:
        yield Chunk(records, places)


class _Scanner:
    """Walks JSON of any size through a window that always holds the next whole event."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._window = ""
        self._at = 0
        self._line = 1
        self._ended = False

    def values(self) -> Iterator[tuple[int, str]]:
        while mark := self._next_mark():
            if mark != "[":
                yield self._value()
                continue
            self._at += 1
            while self._next_mark() != "]":
                yield self._value()
                mark = self._next_mark()
                if mark not in (",", "]"):
                    raise self._broken("Expecting ',' or ']'" if mark else "it ends early", 0)
                self._at += mark == ","
            self._at += 1

    def _next_mark(self) -> str:
        """Skip white space, and return the next character without taking it."""
        while True:
            if not self._ended and len(self._window) - self._at < MAX_ROW_CHARS:
                more = self._text.read(BATCH_CHARS)
                self._window, self._at, self._ended = self._window[self._at :] + more, 0, not more
            elif (mark := self._window[self._at : self._at + 1]) and mark in " \t\r\n":
                self._advance(_SPACE.match(self._window, self._at).end())  # type: ignore[union-attr]
            else:
                return mark

    def _value(self) -> tuple[int, str]:
        line, start = self._line, self._at
        try:
            self._advance(decode_extent(self._window, start)[1])
        except json.JSONDecodeError as error:
            if not self._ended and error.pos - start > MAX_ROW_CHARS // 2:
                raise self._broken("this value is too large for an event", 0) from None
            raise self._broken(error.msg, self._window.count("\n", start, error.pos)) from None
        except RecursionError:
            raise self._broken("this value is nested too deeply", 0) from None
        return line, self._window[start : self._at]

    def _advance(self, end: int) -> None:
        self._line += self._window.count("\n", self._at, end)
        self._at = end

    def _broken(self, problem: str, lines_on: int) -> InorderError:
        return InorderError(
            f"line {self._line + lines_on}: {problem}; "
            "a JSON file holds an array of events, or one event after another."
        )
