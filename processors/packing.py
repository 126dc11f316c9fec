"""Cuts released events and rejects into pieces that each fit one Kafka message."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil

import numpy as np
import polars as pl

from inorder.processors.aggregate import TotalsTable, aggregate
from inorder.processors.batches import EVENTS, REJECTS, encode_frames
from inorder.schemas.frames import PARTITION, numbers, weight

MAX_BYTES = 960_000  # under the 1 MB that brokers accept by default, with room for the header
FIRST_TRY_BYTES = 2_400_000  # in memory
PAYLOAD_BYTES = 400_000
PAYLOAD_AT = "_at"
"""In rejects: where in the record's value this part of its payload begins."""

_PIECE = "_piece"

Piece = tuple[int, dict[str, bytes]]
"""A source partition and encoded frames."""


def pack_events(
    events: pl.DataFrame, tables: Sequence[TotalsTable], budget: int = FIRST_TRY_BYTES
) -> Iterator[Piece]:
    """Pieces of events with their partial aggregates, each partition's in the events' order."""
    (partitions,) = numbers(events, PARTITION)
    counts = np.bincount(partitions)
    if np.count_nonzero(counts) > 1:
        events = events[partitions.argsort(kind="stable")]
    most = max(1, budget * events.height // weight(events))
    sizes = [len(n) for count in counts if count for n in _evenly(range(count), most)]
    partials = {table.name: _partials(table, events, sizes) for table in tables}
    for number, piece in enumerate(_cut(events, sizes)):
        frames = {EVENTS: piece} | {name: parts[number] for name, parts in partials.items()}
        encoded = encode_frames(frames)
        if sum(map(len, encoded.values())) <= MAX_BYTES or piece.height == 1:
            yield piece[PARTITION][0], encoded
        else:
            yield from pack_events(piece, tables, weight(piece) // 3)


def _evenly(rows: range, most: int) -> list[range]:
    step = ceil(len(rows) / ceil(len(rows) / most))
    return [rows[at : at + step] for at in range(0, len(rows), step)]


def _partials(table: TotalsTable, events: pl.DataFrame, sizes: Sequence[int]) -> list[pl.DataFrame]:
    """The aggregates of each piece, from one pass over all of them."""
    numbered = events.hstack([pl.Series(_PIECE, np.repeat(np.arange(len(sizes)), sizes))])
    deltas = aggregate(table, numbered, _PIECE)
    pieces = deltas.drop_in_place(_PIECE).to_numpy()
    counts = np.bincount(pieces, minlength=len(sizes))
    return _cut(deltas[pieces.argsort(kind="stable")], counts.tolist())


def _cut(frame: pl.DataFrame, sizes: Sequence[int]) -> list[pl.DataFrame]:
    return [frame.slice(end - n, n) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def pack_rejects(rejects: pl.DataFrame) -> Iterator[Piece]:
    """A payload of any size gets through whole: a long one travels in parts."""
    size = pl.col("payload").bin.size().fill_null(0).clip(lower_bound=1)
    starts = pl.int_ranges(0, size, PAYLOAD_BYTES).alias(PAYLOAD_AT)
    parts = rejects.with_columns(starts).explode(PAYLOAD_AT)
    parts = parts.with_columns(pl.col("payload").bin.slice(pl.col(PAYLOAD_AT), PAYLOAD_BYTES))
    size = pl.col("payload").bin.size().fill_null(0) + pl.col("reason").str.len_bytes() + 64
    for name in ("key", "headers"):
        size += pl.col(name).cast(pl.Binary).bin.size().fill_null(0)
    parts = parts.with_columns(
        _piece=size.cast(pl.Int64).cum_sum().over(PARTITION) // PAYLOAD_BYTES
    )
    for piece in parts.partition_by(PARTITION, _PIECE, maintain_order=True):
        yield piece[PARTITION][0], encode_frames({REJECTS: piece.drop(_PIECE)})
