"""Whole columns in PostgreSQL's binary format, which the server takes in without parsing."""

import binascii
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from psycopg import postgres

from inorder.schemas.columns import Kind
from inorder.schemas.frames import Numbers

COPY_START, COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_DAYS_TO_2000 = 10_957  # PostgreSQL's epoch
_FIXED = {  # the format, and what to subtract
    Kind.INTEGER: (">i8", 0),
    Kind.FLOAT: (">f8", 0),
    Kind.BOOLEAN: ("u1", 0),
    Kind.DATE: (">i4", _DAYS_TO_2000),
    Kind.TIME: (">i8", _DAYS_TO_2000 * 86_400_000_000),
}
_NEGATIVE = 0x4000
_PLACE_VALUES = np.array([1000, 100, 10, 1], np.int16)
_EVERY = slice(None)


class _Part(NamedTuple):
    """Some bytes for each row, one row's after another's."""

    data: bytes
    sizes: Numbers | int
    rows: Numbers | slice = _EVERY
    """Which rows have any."""


def copy_rows(columns: Sequence[tuple[pl.Series, Kind]]) -> bytes:
    """Rows for COPY, to go between `COPY_START` and `COPY_END`."""
    height = len(columns[0][0])
    width = _Part(struct.pack(">h", len(columns)) * height, 2)
    return _woven(height, [width, *(part for column in columns for part in _field(*column))])


def array(values: pl.Series, kind: Kind) -> bytes:
    """A whole column as one value: an array of `element_type`."""
    element = postgres.types[element_type(values, kind)].oid
    header = struct.pack(">iiIii", 1, values.has_nulls(), element, len(values), 1)
    return header + _woven(len(values), _field(values, kind))


def element_type(values: pl.Series, kind: Kind) -> str:
    return "bytea" if values.dtype == pl.Binary else kind


def _field(values: pl.Series, kind: Kind) -> list[_Part]:
    """Each value after its length, which for a null is -1."""
    lengths = np.full(len(values), -1, ">i4")
    rows: Numbers | slice = _EVERY
    if values.has_nulls():
        rows, values = values.is_not_null().to_numpy().nonzero()[0], values.drop_nulls()
    parts = _encoded(values, kind) if len(values) else []
    lengths[rows] = sum(part.sizes for part in parts)
    return [_Part(lengths.tobytes(), 4), *(_Part(part.data, part.sizes, rows) for part in parts)]


def _encoded(values: pl.Series, kind: Kind) -> list[_Part]:
    if kind in _FIXED:
        layout, epoch = _FIXED[kind]
        plain = values if kind is Kind.FLOAT else values.cast(pl.Int64)
        numbers = (plain.to_numpy() - epoch).astype(layout)
        return [_Part(numbers.tobytes(), numbers.itemsize)]
    data, sizes = _joined(values.cast(pl.String) if values.dtype.is_numeric() else values)
    if kind is Kind.UUID:
        return [_Part(binascii.unhexlify(data.translate(None, b"-")), 16)]
    if kind is Kind.DECIMAL:
        return _numeric(data, sizes)
    version = [_Part(b"\1" * len(sizes), 1)] if kind is Kind.JSON else []
    return [*version, _Part(data, sizes)]


def _joined(values: pl.Series) -> tuple[bytes, Numbers]:
    """The values' bytes, and the size of each. Polars is quicker for each, but slow to start."""
    if values.dtype == pl.String and len(values) > 2_000:
        return values.str.join().item().encode(), values.str.len_bytes().cast(pl.Int64).to_numpy()
    each = values.cast(pl.Binary).to_list()
    return b"".join(each), np.fromiter(map(len, each), np.int64, len(each))


def _numeric(text: bytes, sizes: Numbers) -> list[_Part]:
    """From decimals without an exponent: four numbers each, then the digits in base 10,000."""
    characters, ends = np.frombuffer(text, np.uint8), sizes.cumsum()
    negative = characters[ends - sizes] == ord("-")
    points = (characters == ord(".")).nonzero()[0]
    fractional, scale = ends.searchsorted(points, "right"), np.zeros_like(sizes)
    scale[fractional] = ends[fractional] - points - 1
    whole = sizes - negative - scale - (scale > 0)
    lead, trail = -whole % 4, -scale % 4
    digits = _Part(text.translate(None, b"-."), whole + scale)
    assert digits.data.isdigit(), "a decimal is not in its stored form"
    padded = _woven(
        len(sizes),
        [_Part(b"0" * int(lead.sum()), lead), digits, _Part(b"0" * int(trail.sum()), trail)],
    )
    groups = (np.frombuffer(padded, np.uint8).reshape(-1, 4) - ord("0")) @ _PLACE_VALUES
    before, after = (lead + whole) // 4, (scale + trail) // 4
    header = np.column_stack([before + after, before - 1, negative * _NEGATIVE, scale])
    return [
        _Part(header.astype(">i2").tobytes(), 8),
        _Part(groups.astype(">i2").tobytes(), 2 * (before + after)),
    ]


def _woven(height: int, parts: Iterable[_Part]) -> bytes:
    """The first row's parts, then the second row's, and so on."""
    parts = [part for part in parts if part.data]
    sizes = np.zeros(height, np.int64)
    for part in parts:
        sizes[part.rows] += part.sizes
    woven, at = np.empty(sizes.sum(), np.uint8), sizes.cumsum() - sizes
    for part in parts:
        _place(woven, at[part.rows], part)
        at[part.rows] += part.sizes
    return woven.tobytes()


def _place(woven: Numbers, starts: Numbers, part: _Part) -> None:
    """NumPy copies items of one width quickly, and two of 2**n bytes cover up to twice that."""
    if isinstance(part.sizes, int):
        _items(woven, part.sizes)[starts] = np.frombuffer(part.data, f"V{part.sizes}")
        return
    sizes = part.sizes
    sources, bits = sizes.cumsum() - sizes, np.frexp(sizes)[1]
    for bit in np.bincount(bits)[1:].nonzero()[0].tolist():
        rows, width = (bits == bit + 1).nonzero()[0], 1 << bit
        into, given = _items(woven, width), _items(part.data, width)
        for shift in (0, sizes[rows] - width):
            into[starts[rows] + shift] = given[sources[rows] + shift]


def _items(buffer: Any, width: int) -> Numbers:
    """A view with an item of this width at every byte."""
    return np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
