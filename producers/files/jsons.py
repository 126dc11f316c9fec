"""Reads JSON and JSON Lines. Each record keeps its own text, so that numbers stay exact."""

import json
import re
from collections.abc import Iterator
from typing import IO

from inorder.producers.files.reading import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, Batch, blocks
from inorder.schemas.errors import InorderError

_SPACE = re.compile(r"[ \t\r\n]*")


def read_json_lines(text: IO[str]) -> Iterator[Batch]:
    first = 1
    for block in blocks(text):
        lines = block.encode().splitlines()  # of bytes, which end only at CR and LF
        records = list(map(bytes.strip, lines))
        places = range(first, first + len(lines))
        first = places.stop
        if all(records):
            yield Batch(records, places)
        elif any(records):
            kept = [place for place, record in zip(places, records, strict=True) if record]
            yield Batch(list(filter(None, records)), kept)


def read_json(text: IO[str]) -> Iterator[Batch]:
    """An array of events, or events one after another."""
    records: list[bytes] = []
    places: list[int] = []
    size = 0
    for line, value in _Scanner(text).values():
        records.append(value.encode())
        places.append(line)
        size += len(value)
        if len(records) == BATCH_ROWS or size > BATCH_CHARS:
            yield Batch(records, places)
            records, places, size = [], [], 0
    if records:
        yield Batch(records, places)


class _Scanner:
    """Walks JSON of any size through a window that always holds the next whole event."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._window = ""
        self._at = 0
        self._line = 1
        self._ended = False
        # Only the extent of a value is wanted, and Python refuses to convert very long integers.
        self._decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode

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
            self._advance(self._decode(self._window, start)[1])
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
