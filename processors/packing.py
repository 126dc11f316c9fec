"""Cuts released events and rejects into pieces that each fit one Kafka message."""

from collections.abc import Iterator, Sequence

import polars as pl

from inorder.processors.aggregate import aggregate
from inorder.processors.batches import EVENTS, REJECTS, encode_frames
from inorder.processors.frames import OFFSET, PARTITION
from inorder.schemas.totals import TotalsTable

MAX_BYTES = 960_000  # under the 1 MB that brokers accept by default, with room for the header
FIRST_TRY_BYTES = 2_500_000  # before compression
PAYLOAD_BYTES = 400_000
PAYLOAD_AT = "_at"
"""In rejects: where in the record's value this part of its payload begins."""

Piece = tuple[int, dict[str, bytes]]
"""A source partition and encoded frames."""

_PIECE = "_piece"


def pack_events(
    events: pl.DataFrame, tables: Sequence[TotalsTable], budget: int = FIRST_TRY_BYTES
) -> Iterator[Piece]:
    """Pieces of events with their partial aggregates, each partition's in the events' order."""
    events = _numbered(events, budget)
    apart = [PARTITION, _PIECE]
    partials = {
        table.name: aggregate(table, events, apart).partition_by(
            apart, as_dict=True, include_key=False
        )
        for table in tables
    }
    for key, numbered in events.partition_by(apart, as_dict=True, maintain_order=True).items():
        piece = numbered.drop(_PIECE)
        totals = {name: found[key] for name, found in partials.items() if key in found}
        encoded = encode_frames({EVENTS: piece, **totals})
        if sum(map(len, encoded.values())) <= MAX_BYTES:
            yield key[0], encoded
        elif piece.height > 1:
            yield from pack_events(piece, tables, budget // 3)
        else:  # the sink aggregates for itself what comes without partials
            yield key[0], {EVENTS: encoded[EVENTS]}


def pack_rejects(rejects: pl.DataFrame) -> Iterator[Piece]:
    """A payload of any size gets through whole: a long one travels in parts."""
    size = pl.col("payload").bin.size().fill_null(0).clip(lower_bound=1)
    starts = pl.int_ranges(0, size, PAYLOAD_BYTES).alias(PAYLOAD_AT)
    parts = rejects.with_columns(starts).explode(PAYLOAD_AT)
    parts = parts.with_columns(pl.col("payload").bin.slice(pl.col(PAYLOAD_AT), PAYLOAD_BYTES))
    pieces = _numbered(parts, PAYLOAD_BYTES).partition_by(PARTITION, _PIECE, maintain_order=True)
    for piece in pieces:
        yield piece[PARTITION][0], encode_frames({REJECTS: piece.drop(_PIECE)})


def _numbered(rows: pl.DataFrame, budget: int) -> pl.DataFrame:
    """Numbers runs of about `budget` bytes within each partition."""
    size = pl.sum_horizontal(
        pl.col(pl.String).str.len_bytes().cast(pl.Int64),
        pl.col(pl.Binary).bin.size().cast(pl.Int64),
        pl.col(OFFSET) * 0 + 8 * rows.width,
    )
    return rows.with_columns((size.cum_sum().over(PARTITION) // max(budget, 1)).alias(_PIECE))
