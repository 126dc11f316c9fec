"""Runs keys' events and timeouts, in order, through a keyed table's steps. It needs no database.

A *state* is all that a key's past has left: its row, the place of its last event in the order,
and when the row times out. Times are epoch microseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import dtype, names, schema
from inorder.schemas.rows import printable
from inorder.schemas.tables.keyed import KeyedTable, Refuse, Row, plain_rows
from inorder.sinks.engines.keys import having, key_texts
from inorder.sinks.engines.timeline import INPUT, TIME, Timeline

CHECKPOINT_EVERY = 1_000
"""Events of one key. It bounds how much more than the late event's own tail a repair reads."""
MOST_TIMEOUTS = 10_000
"""Of one key, with no event between them."""

ABSENT = Column("_absent", Kind.BOOLEAN)
"""True for a key without a row."""
COUNT = Column("_count", Kind.INTEGER)
"""The events since the key's last checkpoint."""
DUE, STREAK = Column("_due", Kind.TIME), Column("_streak", Kind.INTEGER)
CLOCK = Column("_clock", Kind.TIME)
"""The key's timeouts up to this time have happened, whether or not an event came after them."""
THROUGH = Column("_through", Kind.TIME)
"""Of a checkpoint: it is the result of every event and timeout up to this time."""

ANOMALY = (
    *(Column(name, Kind.TEXT) for name in ("stream", "table_name", "key", "event_id")),
    Column("event_time", Kind.TIME),
    *(Column(name, Kind.TEXT) for name in ("event", "status", "reason")),
)


class Moment(NamedTuple):
    """An event or a timeout that was refused, or that changed a row."""

    key: int
    """The key's place among the states."""
    line: int | None
    """The event or, for a timeout, the last event before it. None if that was folded earlier."""
    time: int
    old: Row | None
    new: Row | None
    reason: str | None = None
    is_timeout: bool = False


@dataclass
class Folded:
    """Frames without rows are None."""

    states: pl.DataFrame
    checkpoints: pl.DataFrame | None = None
    anomalies: pl.DataFrame | None = None
    steps: pl.DataFrame | None = None
    """For a table with a feed, as `Folder.steps` gives them."""


@dataclass
class _Run:
    """What a fold notes on its way."""

    table: KeyedTable
    traces: bool
    refused: list[Moment] = field(default_factory=list)
    changed: list[Moment] = field(default_factory=list)

    def expire(
        self,
        key: int,
        line: int | None,
        row: Row | None,
        due: int | None,
        streak: int,
        through: int,
    ) -> tuple[Row | None, int | None, int]:
        while row is not None and due is not None and due <= through:
            time, due, streak = due, None, streak + 1
            try:
                if streak > MOST_TIMEOUTS:
                    raise Refuse(f"more than {MOST_TIMEOUTS:,} timeouts in a row")
                new = self.table.time_out(row, time)
                due = self.table.next_due(row, new, time, None)
            except Refuse as refusal:
                self.refused.append(Moment(key, line, time, row, row, str(refusal), True))
            else:
                if self.traces:
                    self.changed.append(Moment(key, line, time, row, new, None, True))
                row = new
        return row, due, streak


class Folder:
    def __init__(self, table: KeyedTable) -> None:
        self.table, self.timeline = table, Timeline(table)
        timed = (DUE, STREAK) if table.has_timeouts else ()
        self.carried = (*table.row, ABSENT, *timed)
        """What a step leaves for the next."""
        self.columns = (*table.key_columns, *self.carried, *self.timeline.order)
        """Of a state, with the last event's place in the order."""
        self.no_states = pl.DataFrame(schema=schema((*self.columns, COUNT)))

    def fold(self, states: pl.DataFrame, lines: pl.DataFrame, *, traces: bool = False) -> Folded:
        """The states of the keys that have `lines`. With `traces`, also each change of a row."""
        table, key = self.table, list(self.table.key)
        differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in key)
        ends = lines.select(differs).to_series().arg_true()
        last = lines.select(*key, *names(self.timeline.order))[ends]
        starts = last[key].join(states, on=key, how="left", maintain_order="left")
        run, is_timed = _Run(table, traces), table.has_timeouts
        step = table.stepper(self.timeline.events(lines), self.timeline.inputs(lines))
        times = lines[TIME.name].to_physical().to_list()
        rows, dues, streaks = self._unpacked(starts)
        counts = starts[COUNT.name].fill_null(0).to_list()
        lasts = starts[TIME.name].to_physical().to_list()
        checkpoints: list[tuple[int, int, Row | None, int | None, int]] = []
        begin = 0
        for at, end in enumerate(ends.to_list()):
            row, due, streak, count = rows[at], dues[at], streaks[at], counts[at]
            for line in range(begin, end + 1):
                time = times[line]
                if due is not None and due < time:
                    before = line - 1 if line > begin else None
                    row, due, streak = run.expire(at, before, row, due, streak, time - 1)
                if count >= CHECKPOINT_EVERY and time > (
                    times[line - 1] if line > begin else lasts[at]
                ):
                    checkpoints.append((at, time - 1, row, due, streak))
                    count = 0
                count, streak = count + 1, 0
                try:
                    new = step(row, line)
                    if is_timed:
                        due = table.next_due(row, new, time, due)
                except Refuse as refusal:
                    run.refused.append(Moment(at, line, time, row, row, str(refusal)))
                    continue
                if traces:
                    run.changed.append(Moment(at, line, time, row, new))
                row = new
            rows[at], dues[at], streaks[at], counts[at], begin = row, due, streak, count, end + 1
        after = self._packed(last, rows, dues, streaks).with_columns(
            pl.Series(COUNT.name, counts, pl.Int64)
        )
        folded = self._noted(after[self.no_states.columns], run, starts, lines)
        if checkpoints:
            places, throughs, *carried = zip(*checkpoints, strict=True)
            kept = self._packed(last[key][list(places)], *carried)
            folded.checkpoints = kept.with_columns(_column(THROUGH, throughs))
        return folded

    def time_out(self, states: pl.DataFrame, *, traces: bool = False) -> Folded:
        """The states, which must have a `_clock`, after the timeouts up to that."""
        run = _Run(self.table, traces)
        clocks = states[CLOCK.name].to_physical().to_list()
        pending = enumerate(zip(*self._unpacked(states), clocks, strict=True))
        done = [run.expire(at, None, *state) for at, state in pending]
        after = self._packed(states.drop(names(self.carried)), *zip(*done, strict=True))
        return self._noted(after[states.columns], run, states, None)

    def with_all(self, states: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
        """`newer`, and the states of the other keys."""
        return pl.concat([having(states, newer[list(self.table.key)], wanted=False), newer])

    def rows(self, states: pl.DataFrame) -> pl.DataFrame:
        """The rows of the keys that have one."""
        present = states.filter(~states[ABSENT.name].fill_null(False))
        return present[[*self.table.key, *names(self.table.row)]]

    def steps(self, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        """For each key of `after`, the one step from the state that it had `before`."""
        key = list(self.table.key)
        old = after[key].join(before, on=key, how="left", maintain_order="left")
        cause = after.select(event_id=self.timeline.field("event_id"), event_time=TIME.name)
        return self._steps(after[key], cause, self._unpacked(old)[0], self._unpacked(after)[0])

    def _unpacked(self, states: pl.DataFrame) -> tuple[list[Row | None], list[Any], list[int]]:
        rows: list[Row | None] = [None] * states.height
        present = (~states[ABSENT.name].fill_null(True)).arg_true()
        if len(present):
            for at, row in zip(
                present.to_list(), plain_rows(states[present], self.table.row), strict=True
            ):
                rows[at] = row
        if not self.table.has_timeouts:
            return rows, [None] * states.height, [0] * states.height
        return (
            rows,
            states[DUE.name].to_physical().to_list(),
            states[STREAK.name].fill_null(0).to_list(),
        )

    def _packed(self, others: pl.DataFrame, *carried: Sequence[Any]) -> pl.DataFrame:
        rows, dues, streaks = carried
        timed = [_column(DUE, dues), _column(STREAK, streaks)] if self.table.has_timeouts else []
        return others.hstack([*self._columns(rows), *timed])

    def _columns(self, rows: Sequence[Row | None], prefix: str = "") -> list[pl.Series]:
        nulls = (None,) * len(self.table.row)
        values = list(zip(*[row or nulls for row in rows], strict=True)) or [()] * len(nulls)
        found = [_column(c, each) for c, each in zip(self.table.row, values, strict=True)]
        found.append(_column(ABSENT, [row is None for row in rows]))
        return [each.alias(f"{prefix}{n}") for n, each in enumerate(found)] if prefix else found

    def _noted(
        self, states: pl.DataFrame, run: _Run, starts: pl.DataFrame, lines: pl.DataFrame | None
    ) -> Folded:
        folded, table, key = Folded(states), self.table, list(self.table.key)
        if refused := run.refused:
            causes, streams = (
                self._causes(refused, starts, lines),
                [s.stream.name for s in table.sources],
            )
            folded.anomalies = causes.select(
                stream=pl.col(INPUT.name).replace_strict(
                    dict(enumerate(streams)), default=streams[0]
                ),
                table_name=pl.lit(table.name),
                key=key_texts(starts[key][[moment.key for moment in refused]]),
                event_id="event_id",
                event_time="event_time",
                event="event",
                status=pl.Series(
                    [table.status_of(moment.old) for moment in refused], dtype=pl.String
                ),
                reason=pl.Series([printable(moment.reason or "refused") for moment in refused]),
            )
        if changed := run.changed:
            keys = starts[key][[moment.key for moment in changed]]
            causes = self._causes(changed, starts, lines)["event_id", "event_time"]
            folded.steps = self._steps(
                keys, causes, [m.old for m in changed], [m.new for m in changed]
            )
        return folded

    def _causes(
        self, moments: Sequence[Moment], starts: pl.DataFrame, lines: pl.DataFrame | None
    ) -> pl.DataFrame:
        """Each moment's input, event ID, time and label."""
        timeline, label = self.timeline, self.table.label
        known = [
            frame.select(
                pl.col(INPUT.name)
                if INPUT in timeline.order
                else pl.lit(0, pl.Int64).alias(INPUT.name),
                event_id=timeline.field("event_id"),
                event=timeline.field(label)
                if label and frame is lines
                else pl.lit(None, pl.String),
            )
            for frame in ([starts] if lines is None else [starts, lines])
        ]
        places = [m.key if m.line is None else starts.height + m.line for m in moments]
        is_timeout = pl.Series(np.array([moment.is_timeout for moment in moments]))
        return pl.concat(known)[places].with_columns(
            event=pl.when(is_timeout).then(pl.lit("timeout")).otherwise("event"),
            event_time=_column(TIME, [moment.time for moment in moments]),
        )

    def _steps(
        self,
        keys: pl.DataFrame,
        causes: pl.DataFrame,
        olds: Sequence[Row | None],
        news: Sequence[Row | None],
    ) -> pl.DataFrame:
        """The key, what caused the step, and the row's columns as `_old<n>` and `_new<n>`."""
        causes = causes.rename({"event_id": "_event_id", "event_time": "_event_time"})
        return keys.hstack([*causes, *self._columns(olds, "_old"), *self._columns(news, "_new")])


def _column(column: Column, values: Sequence[Any]) -> pl.Series:
    wanted = dtype(column.kind)
    plain = pl.Int64() if wanted.is_temporal() else wanted
    return pl.Series(column.name, values, plain).cast(wanted)
