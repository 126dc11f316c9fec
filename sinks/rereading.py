"""Reads again, from the source topic, batches that a processor made under another declaration.

Such a processor may have dropped a new field or refused a new value, so its word is not taken.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from inorder.broker.readers import read_ranges
from inorder.broker.topics import Topics, same_topic
from inorder.processors.batches import EVENTS, REJECTS, Batch
from inorder.processors.decode import Decoded
from inorder.processors.formats import decoder_for
from inorder.processors.packing import PAYLOAD_AT
from inorder.processors.records import Records
from inorder.schemas import Stream
from inorder.schemas.columns import Column
from inorder.schemas.frames import OFFSET, PARTITION, dtype, names, no_events
from inorder.schemas.instances import series


def reread(topics: Topics, stream: Stream[Any], batches: Sequence[Batch]) -> list[Batch]:
    """The same batches under `stream`. A record that Kafka has dropped stays as it was read."""
    settings = topics.cluster.settings
    source = topics.find(stream.source_topic(settings.namespace))
    firsts, decoder = topics.firsts(source), decoder_for(stream, settings)
    wanted: dict[int, set[int]] = {}
    for batch in batches:
        if same_topic(batch.header.topic_id, source.id):
            first = firsts[batch.header.partition]
            held = (offset for offset in _offsets(batch) if offset >= first)
            wanted.setdefault(batch.header.partition, set()).update(held)
    ranges = {p: range(min(offsets), max(offsets) + 1) for p, offsets in wanted.items() if offsets}
    group = stream.processor_group(settings.namespace)
    decoded = []
    for messages in read_ranges(topics.cluster, group, source.name, ranges):
        if ours := [m for m in messages if m.offset() in wanted[m.partition() or 0]]:
            decoded.append(decoder.decode(Records.from_messages(source.id, [ours])))
    return [
        _replaced(stream, b, decoded if same_topic(b.header.topic_id, source.id) else [])
        for b in batches
    ]


def _offsets(batch: Batch) -> list[int]:
    frames = (batch.frames[name] for name in batch.frames.keys() & {EVENTS, REJECTS})
    return [offset for frame in frames for offset in frame[OFFSET]]


def _replaced(stream: Stream[Any], batch: Batch, decoded: Sequence[Decoded]) -> Batch:
    ours = (pl.col(PARTITION) == batch.header.partition) & pl.col(OFFSET).is_in(_offsets(batch))
    events = [part.events.filter(ours) for part in decoded]
    rejects = [
        part.rejects.filter(ours).with_columns(pl.lit(0, pl.Int64).alias(PAYLOAD_AT))
        for part in decoded
    ]
    unread = ~pl.col(OFFSET).is_in([offset for part in events + rejects for offset in part[OFFSET]])
    layout = no_events(stream)
    if EVENTS in batch.frames:
        events.append(_conformed(stream, batch.frames[EVENTS].filter(unread)))
    if REJECTS in batch.frames:
        rejects.append(batch.frames[REJECTS].filter(unread))
    joined = pl.concat([layout, *events], how="diagonal").select(layout.columns)
    frames = {EVENTS: joined.sort(names(stream.order))} | (
        {REJECTS: pl.concat(rejects, how="diagonal")} if rejects else {}
    )
    return Batch(replace(batch.header, fingerprint=stream.fingerprint), frames)


def _conformed(stream: Stream[Any], events: pl.DataFrame) -> pl.DataFrame:
    """Events that were read under another declaration, as `migrate` would have left them."""

    def value(column: Column) -> pl.Expr:
        former = stream.reading["columns"][column.name].get("was")
        if found := next((name for name in (column.name, former) if name in events.columns), None):
            return pl.col(found).cast(dtype(column.kind)).alias(column.name)
        default = series(column.name, [stream.defaults.get(column.name)], column.kind)
        return pl.repeat(default.item(), pl.len(), dtype=default.dtype).alias(column.name)

    return events.with_columns(map(value, stream.columns.values()))
