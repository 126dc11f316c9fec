"""A pipeline's tables in memory, decoded, folded and aggregated as in production."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pydantic import BaseModel
from pydantic_core import to_json

from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas import Stream
from inorder.schemas.frames import OFFSET, STAMPED
from inorder.schemas.order import in_event_order
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.rows import to_record
from inorder.sinks.engines import kind_of
from inorder.sinks.engines.memory import Rows, as_rows


def replay(
    pipeline: Pipeline, events: Mapping[str, Iterable[Any]], until: datetime | None = None
) -> dict[str, Rows]:
    """The histories, each table, `anomalies` and `dead_letters`, each sorted by its key."""
    found: dict[str, Rows] = {"anomalies": [], "dead_letters": []}
    frames = {}
    for name, stream in pipeline.items():
        frames[stream.history], dead = _admitted(stream, events[name])
        found[stream.history] = as_rows(frames[stream.history], stream.columns.values())
        found["dead_letters"] += dead
    for table in pipeline.in_order:
        replayed = kind_of(table).in_memory(table, frames, until or datetime.now(UTC))
        found[table.name], frames[table.name] = replayed.rows, replayed.frame
        found["anomalies"] += replayed.anomalies
    return found


def _admitted(stream: Stream[Any], events: Iterable[Any]) -> tuple[pl.DataFrame, Rows]:
    """The history in order, and the dead letters."""
    values = [_as_record(event) for event in events]
    count, now = len(values), time.time_ns() // 1_000_000
    records = Records.of(
        "replay", values, partitions=[0] * count, offsets=range(count), timestamps_ms=[now] * count
    )
    decoded = Decoder(stream).decode(records)
    compared = [c for c in stream.columns if c != "event_time" or not decoded.events[STAMPED].any()]
    distinct = decoded.events.unique(compared, keep="first", maintain_order=True)
    is_first = distinct["event_id"].is_first_distinct()
    dead = dict(decoded.rejects.select(OFFSET, "reason").iter_rows())
    dead |= dict.fromkeys(distinct.filter(~is_first)[OFFSET], "event_id: another event has this ID")
    letters = [{"payload": values[at], "reason": dead[at]} for at in sorted(dead)]
    return in_event_order(stream, distinct.filter(is_first)), letters


def _as_record(event: Any) -> bytes | None:
    if isinstance(event, BaseModel):
        return to_record(event)
    if isinstance(event, Mapping):
        return to_json(dict(event))
    return event.encode() if isinstance(event, str) else event
