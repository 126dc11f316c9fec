"""Tables without a database, for `replay`, from the same folding and aggregation as with one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from inorder.processors.aggregate import TOO_LONG, aggregate, merge, too_long
from inorder.schemas.columns import Column
from inorder.schemas.frames import TIME, names
from inorder.schemas.tables.keyed import KeyedTable
from inorder.schemas.tables.totals import SIZE, TotalsTable
from inorder.schemas.values import from_stored
from inorder.sinks.engines.folding import CLOCK, Folder
from inorder.sinks.engines.keys import key_texts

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
    if window and window.zone and table.time_source:  # Polars has a database of zones of its own
        wall = [time and window.wall(time) for time in source[table.time_source.name]]
        source = source.with_columns(pl.Series("_wall", wall, TIME))
    deltas = aggregate(table, source)
    deltas = window.grouped(deltas, table.key) if window else deltas
    values = [tally.column for tally in table.tallies]
    group = [column for column in table.delta_group if column not in values]
    tallies: defaultdict[tuple[Any, ...], Counter[Any]] = defaultdict(Counter)
    for row in as_rows(deltas, table.delta_columns.values()) if values else ():
        for name in (name for name in names(values) if row[name] is not None):
            tallies[name, *map(row.get, names(group))][row[name]] += row[SIZE]
    merged = merge(table, deltas.with_columns(pl.lit(None).alias(n) for n in names(values)))
    rows = as_rows(merged.sort(names(group) or SIZE), [*group, *(c.column for c in table.cells)])
    if not rows and not table.group:
        rows = [{cell.column.name: 0 if cell.merge == "sum" else None for cell in table.cells}]
    for row in rows:
        if window:
            bounds = window.bounds(row["_first_start"], row["_last_start"])
            row["window_start"], row["window_end"] = bounds
        for name, (measure, cells) in table.parts.items():
            if cells[0].merge != "tally":
                row[name] = measure.value(*(row[cell.column.name] for cell in cells))
            elif tally := tallies[cells[0].column.name, *map(row.get, names(group))]:
                row[name] = measure.tally_value(sorted(tally.items()))
            else:
                row[name] = measure.without_values
    shown = [{name: row[name] for name in table.shown} for row in rows]
    return Replayed(shown, merged, _left_out(table, source) if table.has_size_limit else [])


def _left_out(table: TotalsTable, source: pl.DataFrame) -> Rows:
    rows = too_long(table, source)
    keys = key_texts(rows.select(table.inputs[0].key if table.is_over else "event_id"))
    return rows.select(
        stream=pl.lit(table.streams[0]),
        table_name=pl.lit(table.name),
        key=keys.str.head(600),
        event_id=None if table.is_over else keys,
        event_time=None if table.is_over else "event_time",
        event=None,
        status=None,
        reason=pl.lit(TOO_LONG),
    ).to_dicts() * bool(rows.height)


def as_rows(frame: pl.DataFrame, columns: Iterable[Column]) -> Rows:
    values = {c.name: from_stored(c.kind, frame[c.name].to_list()) for c in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
