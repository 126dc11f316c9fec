"""Runs keys' events, in order, through a keyed table's state machine."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from inorder.schemas import If
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.frames import among, matching, names
from inorder.schemas.keyed import KeyedTable, Machine
from inorder.schemas.rows import printable
from inorder.schemas.values import from_stored

STATUS, RESUMED = "_status", "_resumed"
"""In a timeline: a stored row's status, and whether the line is such a row and not an event."""

ANOMALY = (
    *(Column(name, Kind.TEXT) for name in ("stream", "table_name", "key", "event_id")),
    Column("event_time", Kind.TIME),
    *(Column(name, Kind.TEXT) for name in ("event", "status", "reason")),
)


def relevant(table: KeyedTable, events: pl.DataFrame) -> pl.DataFrame:
    events = matching(events, table.where)
    key = events[table.key.name]
    return events.filter(key.is_not_null()) if key.null_count() else events


def newest_rows(table: KeyedTable, events: pl.DataFrame) -> pl.DataFrame:
    """The row that each key's last event gives, sorted by key, for a table where that decides."""
    key = table.key.name
    needed = {*table.columns, *([table.machine.on.name] if table.machine else [])}
    in_order = events[[name for name in events.columns if name in needed]].sort(names(table.order))
    last = in_order.filter(pl.col(key).is_last_distinct()).sort(key)
    if machine := table.machine:
        moves = machine.transitions[machine.initial]
        last = last.with_columns(status=pl.col(machine.on.name).replace_strict(moves, default=None))
    return last.select(list(table.columns))


def timeline(table: KeyedTable, rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Stored rows and events in one frame, each key's in order."""
    lines = pl.concat([resumed(table, rows), events], how="diagonal")
    return lines.sort(table.key.name, *names(table.order))


def resumed(table: KeyedTable, rows: pl.DataFrame) -> pl.DataFrame:
    """Stored rows as the lines from which a fold goes on."""
    lines = rows.rename({"status": STATUS} if table.machine else {})
    return lines.with_columns(pl.lit(True).alias(RESUMED))


@dataclass(frozen=True)
class Folded:
    """A timeline in which each line also says what held after it.

    `_row` is the index of the line whose fields the key's row then has, `_before` and `_after` are
    statuses, and `_reason` says why an event was not accepted.
    """

    table: KeyedTable
    lines: pl.DataFrame

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Each key's final row. For a key with no accepted event, all but the key is null."""
        return self.rows_after(self.lines.filter(self.is_last))

    @property
    def is_last(self) -> pl.Expr:
        key = pl.col(self.table.key.name)
        return key.ne_missing(key.shift(-1))

    @property
    def overtaken(self) -> pl.Series:
        """The keys with an event that sorts before their stored row. Their results are void."""
        key = pl.col(self.table.key.name)
        return self.lines.select(key.filter(pl.col(RESUMED) & (key == key.shift()))).to_series()

    @property
    def anomalies(self) -> pl.DataFrame:
        return self.lines.filter(pl.col("_reason").is_not_null())

    def without(self, keys: pl.Series) -> "Folded":
        """For looking at the other keys' lines. Its `rows` are void."""
        return (
            Folded(self.table, self.lines.filter(~among(self.lines, keys))) if len(keys) else self
        )

    def rows_after(self, lines: pl.DataFrame) -> pl.DataFrame:
        table, own = self.table, [lines[self.table.key.name]]
        if table.machine:
            own.append(lines["_after"].alias("status"))
        copied = [name for name in table.columns if name not in {series.name for series in own}]
        rows = self.lines.select(pl.col(copied).gather(lines["_row"])).hstack(own)
        return rows.select(list(table.columns))


def fold(table: KeyedTable, columns: Columns, lines: pl.DataFrame) -> Folded:
    """Fold a timeline of events that have `columns`."""
    if table.machine is None:
        accepted = {"_row": pl.int_range(pl.len()), "_reason": pl.lit(None, pl.String)}
        return Folded(table, lines.with_columns(**accepted))
    key = lines[table.key.name]
    firsts = key.ne_missing(key.shift())
    rows, afters, reasons = _run(table.machine, firsts.to_list(), _Lines(table, columns, lines))
    after = pl.Series("_after", afters, pl.String)
    reason = pl.repeat(None, lines.height, dtype=pl.String, eager=True).alias("_reason")
    lines = lines.with_columns(
        after,
        pl.when(~firsts).then(after.shift()).alias("_before"),
        pl.Series("_row", rows, pl.Int64),
        reason.scatter(list(reasons), list(reasons.values())) if reasons else reason,
    )
    return Folded(table, lines)


def anomaly_rows(stream: str, folded: Folded) -> pl.DataFrame:
    """The fold's anomalies, with the columns `ANOMALY` of the table of that name."""
    table, machine = folded.table, folded.table.machine
    if machine is None:
        return pl.DataFrame(schema={"key": pl.String})
    return folded.anomalies.select(
        stream=pl.lit(stream),
        table_name=pl.lit(table.name),
        key=pl.col(table.key.name).cast(pl.String),
        event_id=pl.col("event_id").cast(pl.String),
        event_time="event_time",
        event=pl.col(machine.on.name).cast(pl.String),
        status=pl.col("_after").fill_null(machine.initial),
        reason="_reason",
    )


def _run(
    machine: Machine, firsts: list[bool], lines: "_Lines"
) -> tuple[list[int | None], list[str | None], dict[int, str]]:
    moves = {state: machine.transitions.get(state, {}) for state in machine.states}
    rows: list[int | None] = []
    afters: list[str | None] = []
    reasons = {}
    row = status = None
    events = lines.frame[machine.on.name].to_list(), lines.frame[STATUS].to_list()
    for index, (first, event, resumed) in enumerate(zip(firsts, *events, strict=True)):
        if first:
            row = status = None
        move = resumed or moves.get(status or machine.initial, {}).get(event)
        if move is None:
            reasons[index] = "no transition"
        elif isinstance(move, str):
            row, status = index, move
        else:
            try:
                row, status = index, _decide(move, lines.event(index), lines.row(row, status))
            except _RefusedError as refusal:
                reasons[index] = str(refusal)
        rows.append(row)
        afters.append(status)
    return rows, afters, reasons


class _RefusedError(Exception):
    pass


def _decide(move: str | If | None, event: "_View", row: "_View | None") -> str:
    while isinstance(move, If):
        try:
            move = move.then if move.guard(event, row) else move.otherwise
        except Exception as error:  # a guard's bug must not stall the partition
            raise _RefusedError(printable(f"the guard raised {error!r}")) from None
    if move is None:
        raise _RefusedError("the guard is false")
    return move


class _Lines:
    """Shows lines to guards. A column becomes Python values only once a guard reads it."""

    def __init__(self, table: KeyedTable, columns: Columns, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._event_columns, self._row_columns = columns, table.columns
        self._values: dict[str, list[Any]] = {}

    def event(self, index: int) -> "_View":
        return _View(self, self._event_columns, index)

    def row(self, index: int | None, status: str | None) -> "_View | None":
        if index is None:
            return None
        view = _View(self, self._row_columns, index)
        view.__dict__["status"] = status
        return view

    def value(self, columns: Columns, name: str, index: int) -> Any:
        if name not in columns:
            raise AttributeError(f"{name!r} is not among {', '.join(columns)}")
        if name not in self._values:
            self._values[name] = from_stored(columns[name].kind, self.frame[name].to_list())
        return self._values[name][index]


class _View:
    def __init__(self, lines: _Lines, columns: Columns, index: int) -> None:
        self._lines, self._columns, self._index = lines, columns, index

    def __getattr__(self, name: str) -> Any:
        return self._lines.value(self._columns, name, self._index)
