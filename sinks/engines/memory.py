"""Tables without a database, for `replay`, from the same folding and aggregation as with one."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from inorder.processors.aggregate import aggregate, merge
from inorder.schemas.columns import Column
from inorder.schemas.frames import TIME, names
from inorder.schemas.tables.keyed import KeyedTable
from inorder.schemas.tables.totals import SIZE, TotalsTable
from inorder.schemas.values import from_stored
from inorder.schemas.windows import find_zone, micros
from inorder.sinks.engines.folding import CLOCK, Folder

Rows = list[dict[str, Any]]
Frames = Mapping[str, pl.DataFrame]


class Replayed(NamedTuple):
    rows: Rows
    """Sorted by key."""
    frame: pl.DataFrame
    """The same for the tables that are kept from this one."""
    anomalies: Rows = []  # noqa: RUF012


def fold_in_memory(table: KeyedTable, inputs: Frames, until: datetime) -> Replayed:
    folder = Folder(table)
    parts = [folder.fold(folder.no_states, folder.timeline.of_events(inputs))]
    if table.has_timeouts and parts[0].states.height:
        clock = pl.lit(until.astimezone(UTC) - timedelta(microseconds=1), TIME).alias(CLOCK.name)
        parts.append(folder.time_out(parts[0].states.with_columns(clock)))
    frame = folder.rows(parts[-1].states)
    anomalies = [row for p in parts if p.anomalies is not None for row in p.anomalies.to_dicts()]
    return Replayed(as_rows(frame, table.columns.values()), frame, anomalies)


def merge_in_memory(table: TotalsTable, inputs: Frames, until: datetime) -> Replayed:
    """Does for deltas what the view does: spreads them over their windows and merges them."""
    source, window = inputs[table.inputs[0].name], table.window
    if window and window.zone:  # Polars has a database of zones of its own
        zone, times = find_zone(window.zone), source["event_time"]
        local = [time.astimezone(zone).replace(tzinfo=UTC) for time in times]
        source = source.with_columns(pl.Series(times.name, local, TIME))
    deltas = aggregate(table, source)
    if window:
        first, last = (pl.col(name).to_physical() for name in ("_first_start", "_last_start"))
        starts = pl.int_ranges(first, last + 1, micros(window.hop)).alias("_first_start")
        deltas = deltas.with_columns(starts).explode("_first_start")
        start = pl.col("_first_start").cast(TIME)
        deltas = merge(table, deltas.with_columns(start, _last_start=start))
    rows = as_rows(deltas.sort(names(table.delta_group) or SIZE), table.delta_columns.values())
    if not rows and not table.group:
        rows = [{cell.column.name: 0 if cell.merge == "sum" else None for cell in table.cells}]
    for row in rows:
        if window:
            row["window_start"], row["window_end"] = window.bounds(row["_first_start"])
        for name, (measure, cells) in table.parts.items():
            row[name] = measure.value(*(row[cell.column.name] for cell in cells))
    return Replayed([{name: row[name] for name in table.columns} for row in rows], deltas)


def as_rows(frame: pl.DataFrame, columns: Iterable[Column]) -> Rows:
    values = {c.name: from_stored(c.kind, frame[c.name].to_list()) for c in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
