"""Cuts released events and rejects into pieces that each fit one Kafka message."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
import polars as pl

from inorder.processors.aggregate import TotalsTable, aggregate
from inorder.processors.batches import EVENTS, REJECTS, encode_frames
from inorder.schemas.frames import PARTITION, numbers, weight

MAX_BYTES = 960_000  # under the 1 MB that brokers accept by default, with room for the header
FIRST_TRY_BYTES = 2_400_000  # in memory
WORTH_AGGREGATING = 2_000
"""Events in a piece. Smaller pieces cost less when a sink aggregates all that it has together."""
PAYLOAD_BYTES = 400_000
PAYLOAD_AT = "_at"
"""In rejects: where in the record's value this part of its payload begins."""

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
    size, starts = weight(events), counts.cumsum() - counts
    for partition in counts.nonzero()[0].tolist():
        own = events.slice(starts[partition], counts[partition])
        pieces = ceil(size * own.height / events.height / max(budget, 1))
        for piece in own.iter_slices(ceil(own.height / pieces)):
            encoded = encode_frames({EVENTS: piece, **_partials(piece, tables)})
            if sum(map(len, encoded.values())) <= MAX_BYTES or piece.height == 1:
                yield partition, encoded
            else:
                yield from pack_events(piece, tables, weight(piece) // 3)


def _partials(events: pl.DataFrame, tables: Sequence[TotalsTable]) -> dict[str, pl.DataFrame]:
    if events.height < WORTH_AGGREGATING:
        return {}
    return {table.name: aggregate(table, events) for table in tables}


def pack_rejects(rejects: pl.DataFrame) -> Iterator[Piece]:
    """A payload of any size gets through whole: a long one travels in parts."""
    size = pl.col("payload").bin.size().fill_null(0).clip(lower_bound=1)
    starts = pl.int_ranges(0, size, PAYLOAD_BYTES).alias(PAYLOAD_AT)
    parts = rejects.with_columns(starts).explode(PAYLOAD_AT)
    parts = parts.with_columns(pl.col("payload").bin.slice(pl.col(PAYLOAD_AT), PAYLOAD_BYTES))
    size = pl.col("payload").bin.size().fill_null(0) + pl.col("reason").str.len_bytes() + 64
    parts = parts.with_columns(
        _piece=size.cast(pl.Int64).cum_sum().over(PARTITION) // PAYLOAD_BYTES
    )
    for piece in parts.partition_by(PARTITION, "_piece", maintain_order=True):
        yield piece[PARTITION][0], encode_frames({REJECTS: piece.drop("_piece")})
