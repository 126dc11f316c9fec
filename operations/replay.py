"""A stream's tables in memory, from the same decoding, folding and aggregation as in production."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from typing import Any

import polars as pl
from pydantic import BaseModel
from pydantic_core import to_json

from inorder.processors.aggregate import EXACT, aggregate, merge
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas import Mean, Stream
from inorder.schemas.columns import Column
from inorder.schemas.frames import OFFSET, STAMPED, names, schema
from inorder.schemas.rows import to_record
from inorder.schemas.totals import SIZE, TotalsTable, mean_cells
from inorder.schemas.values import from_stored
from inorder.schemas.windows import find_zone, micros
from inorder.sinks.fold import anomaly_rows, fold, relevant, timeline

Rows = list[dict[str, Any]]


def replay(stream: Stream[Any], events: Iterable[Any]) -> dict[str, Rows]:
    """The history, each table, `anomalies` and `dead_letters`, each sorted by its key."""
    values = [_as_record(event) for event in events]
    count, now = len(values), time.time_ns() // 1_000_000
    records = Records.of(
        "replay", values, partitions=[0] * count, offsets=range(count), timestamps_ms=[now] * count
    )
    decoded = Decoder(stream).decode(records)
    compared = [c for c in stream.columns if c != "event_time" or not decoded.events[STAMPED].any()]
    distinct = decoded.events.unique(compared, keep="first", maintain_order=True)
    is_first = distinct["event_id"].is_first_distinct()
    history = distinct.filter(is_first).sort(names(stream.order))
    dead = dict(decoded.rejects.select(OFFSET, "reason").iter_rows())
    dead |= dict.fromkeys(distinct.filter(~is_first)[OFFSET], "event_id: another event has this ID")

    tables = {stream.history: _rows(history, stream.columns.values()), "anomalies": []}
    states = {}
    for name, keyed in stream.keyed.items():
        empty = pl.DataFrame(schema=schema(keyed.columns.values()))
        folded = fold(keyed, stream.columns, timeline(keyed, empty, relevant(keyed, history)))
        states[name] = folded.rows.drop_nulls("event_id")
        tables[name] = _rows(states[name], keyed.columns.values())
        tables["anomalies"] += anomaly_rows(stream.name, folded).to_dicts()
    for name, totals in stream.totals.items():
        tables[name] = _totals(totals, states[totals.over.name] if totals.over else history)
    tables["dead_letters"] = [{"payload": values[at], "reason": dead[at]} for at in sorted(dead)]
    return tables


def _as_record(event: Any) -> bytes | None:
    if isinstance(event, BaseModel):
        return to_record(event)
    if isinstance(event, Mapping):
        return to_json(dict(event))
    return event.encode() if isinstance(event, str) else event


def _totals(table: TotalsTable, source: pl.DataFrame) -> Rows:
    """Does for deltas what the view does: spreads them over their windows and merges them."""
    deltas, window = aggregate(table, source), table.window
    if window:
        first, last = (pl.col(name).to_physical() for name in ("_first_start", "_last_start"))
        starts = pl.int_ranges(first, last + 1, micros(window.hop)).alias("_first_start")
        deltas = deltas.with_columns(starts).explode("_first_start")
        start = pl.col("_first_start").cast(deltas.schema["_last_start"])
        deltas = merge(table, deltas.with_columns(start, _last_start=start))
    rows = _rows(deltas.sort(names(table.delta_group) or SIZE), table.delta_columns.values())
    if not rows and not table.group:
        rows = [{cell.column.name: 0 if cell.merge == "sum" else None for cell in table.cells}]
    for row in rows:
        if window:
            start_time = row["_first_start"]
            row["window_start"] = _instant(start_time, window.zone)
            row["window_end"] = _instant(start_time + window.size, window.zone)
        for name in (name for name, m in table.measures.items() if isinstance(m, Mean)):
            total, count = (row[cell] for cell in mean_cells(name))
            with localcontext(EXACT, prec=34):
                row[name] = Decimal(total) / count if count else None
    return [{name: row[name] for name in table.columns} for row in rows]


def _instant(wall_clock: datetime, zone: str | None) -> datetime:
    """Of the two readings of a time that a change of clocks skips or repeats, the later."""
    tzinfo = find_zone(zone) if zone else UTC
    return max(wall_clock.replace(tzinfo=tzinfo, fold=fold).astimezone(UTC) for fold in (0, 1))


def _rows(frame: pl.DataFrame, columns: Iterable[Column]) -> Rows:
    values = {c.name: from_stored(c.kind, frame[c.name].to_list()) for c in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
