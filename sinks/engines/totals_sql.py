"""The queries behind a totals table, put together from its cells and its window."""

from collections.abc import Sequence
from dataclasses import dataclass

from inorder.postgres.statements import (
    interval,
    listed,
    literal,
    quote,
    sql_type,
    statement,
    type_name,
)
from inorder.schemas.columns import NUMBERS, Column
from inorder.schemas.tables.filters import condition
from inorder.schemas.tables.measures import Cell
from inorder.schemas.tables.totals import SIZE, TotalsTable


@dataclass(frozen=True)
class Shape:
    """Rows that hold some of a table's cells, for each group, window and value of `tallies`.

    A summary has no tallies. Its companion has only those and `_size`, and each of its rows has a
    value for one tally. Deltas have everything.
    """

    table: TotalsTable
    cells: Sequence[Cell]
    tallies: Sequence[Cell] = ()

    @property
    def values(self) -> list[Column]:
        return [tally.column for tally in self.tallies]

    @property
    def group(self) -> list[Column]:
        return [*self.table.group, *self.values]

    @property
    def columns(self) -> list[Column]:
        return [*self.group, *(cell.column for cell in self.cells)]

    @property
    def unique(self) -> list[str]:
        """Sessions are looked up by their ends."""
        window = self.table.window
        names = [column.name for column in self.group]
        return names if not window or window.is_fixed else [*self.table.key, "window_end"]

    def stored(self, relation: str) -> str:
        return f"SELECT {listed(self.columns)} FROM {quote(relation)}"

    def deltas_of(self, rows: str, *, signed: bool = False) -> str:
        """The deltas of `rows`, a FROM item, which with `signed` has a `_sign`."""
        table = self.table
        group = {name: quote(source.name) for name, source in table.sources.items()}
        values = {tally.column.name: tally.filtered_sql for tally in self.tallies}
        passes = condition({} if table.has_anomalies else table.where)  # else done in evaluating
        grouping = _list(*group.values(), *values.values())
        if table.window and (time := table.time_source):
            first, last, windows = table.window.starts_sql(quote(time.name))
            group |= {"_first_start": first, "_last_start": last}
            grouping = _list(grouping, windows)
            passes += f" AND {quote(time.name)} IS NOT NULL" * time.optional
        named = (f"{value} AS {quote(name)}" for name, value in (group | values).items())
        cells = (_merged(c, _signed(c) if signed else c.filtered_sql) for c in self.cells)
        return (
            f"SELECT {_list(*named, *cells)} FROM {rows} WHERE {passes} GROUP BY {grouping or '()'}"
        )

    def of_rows(self, rows: str) -> str:
        """The contribution of `rows`, a FROM item, to each of their windows."""
        return self.spread(f"({self.deltas_of(rows)})")

    def spread(self, deltas: str) -> str:
        """A row for each window, and each tally, of each delta in the FROM item `deltas`."""
        bounds, hops = [], ""
        if window := self.table.window:
            start, end, hops = window.bounds_sql()
            bounds = [f"{start} AS window_start", f"{end} AS window_end"]
        values = [quote(value.name) for value in self.values]
        if values[1:]:
            values = [f"CASE _tally WHEN {n} THEN {v} END AS {v}" for n, v in enumerate(values)]
            hops = f", generate_series(0, {len(values) - 1}) AS _tally{hops}"
        cells = listed(cell.column for cell in self.cells)
        columns = ", ".join([*map(quote, self.table.key), *bounds, *values, cells])
        rows = f"SELECT {columns} FROM {deltas} AS delta{hops}"
        return f"SELECT * FROM ({rows}) AS spread WHERE {self.has_value}" if values else rows

    @property
    def has_value(self) -> str:
        return " OR ".join(f"{quote(value.name)} IS NOT NULL" for value in self.values) or "true"

    def merged(self, *parts: str) -> str:
        """One row for each group in the queries `parts`."""
        rows, by = " UNION ALL ".join(parts), list(map(quote, self.table.key))
        bounds = windows = ""
        if window := self.table.window:
            rows, bounds, windows = window.grouped_sql(rows, by)
        cells = (_merged(cell, quote(cell.column.name)) for cell in self.cells)
        return (
            f"SELECT {_list(*by, bounds, listed(self.values), *cells)} FROM ({rows}) AS parts "
            f"GROUP BY {_list(*by, windows, listed(self.values)) or '()'}"
        )

    def negated(self, rows: str) -> str:
        """What takes the query `rows` out of the sums again."""
        cells = (f"{'-' * (cell.merge == 'sum')}{quote(cell.column.name)}" for cell in self.cells)
        return f"SELECT {_list(listed(self.group), *cells)} FROM ({rows}) AS added"

    def upsert(self, relation: str, rows: str) -> str:
        """An INSERT that merges the query `rows` into a relation of this shape."""

        def update(cell: Cell) -> str:
            name = quote(cell.column.name)
            if cell.merge == "sum":  # a baseline has null for a measure that came after a prune
                return f"{name} = coalesce(stored.{name}, '0') + excluded.{name}"
            extreme = "least" if cell.merge == "min" else "greatest"
            return f"{name} = {extreme}(stored.{name}, excluded.{name})"

        group = listed(self.group)
        return (
            f"INSERT INTO {quote(relation)} AS stored ({listed(self.columns)}) "
            f"{self.merged(rows)} {group and 'ORDER BY'} {group} "
            f"ON CONFLICT ({group or '(true)'}) DO UPDATE SET {', '.join(map(update, self.cells))}"
        )

    def added_to(self, relation: str, rows: str, step: str) -> str:
        """The same for any window, as WITH queries. `step` gives the `ctid` and `_size` written."""
        window, by = self.table.window, self.table.by
        if not window or window.is_fixed:
            return f"{step} AS ({self.upsert(relation, rows)} RETURNING ctid, {SIZE})"
        pairs = [(f"stored.{quote(c.name)}", f"part.{quote(c.name)}") for c in by]
        # Only an equality is sure of the index, so groups that have a null are looked up apart.
        same_groups = [" AND ".join(f"{a} = {b}" for a, b in pairs) or "true"]
        conditions = ["true"]
        if any(column.optional for column in by):
            either = (f"({a} = {b} OR {a} IS NULL AND {b} IS NULL)" for a, b in pairs)
            same_groups.append(" AND ".join(either))
            conditions.append(f"num_nulls({listed(by, 'part')}) > 0")
        names = {"relation": quote(relation), "gap": interval(window.size)}
        found = (
            statement("overlapping_sessions", same_group=same, parts=only, **names)
            for same, only in zip(same_groups, conditions, strict=True)
        )
        return statement(
            "join_sessions",
            **names,
            step=step,
            by="".join(f"{quote(column.name)}, " for column in by),
            columns=listed(self.columns),
            parts=rows,
            overlapping=" UNION ALL ".join(found),
            joined=self.merged(self.stored("_parts"), self.stored("_joined")),
        )


def published(table: TotalsTable, totals: str, tallies: str = "") -> str:
    """The public columns, from queries shaped like the summary and like its companion."""
    shown, tallied = [], []
    for name, (measure, cells) in table.parts.items():
        stored = [quote(cell.column.name) for cell in cells]
        nothing = f"::{sql_type(table.shown[name])} AS {quote(name)}"
        if cells[0].merge == "tally":
            shown.append(literal(measure.without_values) + nothing)
            tallied.append(measure.tally_sql(stored[0], *_ranks(cells[0])))
        else:
            shown.append(f"{measure.sql(*stored)} AS {quote(name)}")
            tallied.append(f"NULL{nothing}")
    group = listed(table.group)
    rows = f"SELECT {_list(group, *shown)} FROM ({totals}) AS totals"
    rows += f" WHERE {SIZE} <> 0" * bool(group)
    if not tallies:
        return rows
    # A union rather than a join: groups may be null, and a reader's conditions reach both sides.
    either = (f"max({name}) AS {name}" for name in map(quote, table.parts))
    return (
        f"SELECT {_list(group, *either)} FROM ({rows} UNION ALL SELECT {_list(group, *tallied)} "
        f"FROM ({_ranked(table, tallies)}) AS tallies GROUP BY {group or '()'}) AS sides "
        f"GROUP BY {group or '()'}"
    )


def _ranked(table: TotalsTable, tallies: str) -> str:
    group, ranks = f"PARTITION BY {listed(table.group)}" * bool(table.group), []
    for cell in dict.fromkeys(c[0] for measure, c in table.parts.values() if measure.needs_ranks):
        value, (rank, count) = quote(cell.column.name), _ranks(cell)
        rows = f"sum({SIZE}) FILTER (WHERE {value} IS NOT NULL)"
        ranks.append(f"{rows} OVER ({group} ORDER BY {value}) AS {rank}")
        ranks.append(f"{rows} OVER ({group}) AS {count}")
    return f"SELECT {_list('*', *ranks)} FROM ({tallies}) AS tallies WHERE {SIZE} <> 0"


def _ranks(cell: Cell) -> tuple[str, str]:
    return quote(f"{cell.column.name}_rank"), quote(f"{cell.column.name}_count")


def _signed(cell: Cell) -> str:
    value = f"({cell.filtered_sql})" + "::numeric" * (cell.column.kind in NUMBERS)
    return f"CASE WHEN _sign > 0 THEN {value} ELSE -{value} END"


def _merged(cell: Cell, value: str) -> str:
    merge = f"coalesce(sum({value}), '0')" if cell.merge == "sum" else f"{cell.merge}({value})"
    return f"{merge}::{type_name(cell.column)} AS {quote(cell.column.name)}"


def _list(*items: str) -> str:
    return ", ".join(filter(None, items))
