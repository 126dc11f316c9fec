"""The queries behind a totals table, composed from three steps.

Rows become deltas, a delta spreads over the windows that it stands for, and what falls in one
group is merged.
"""

from datetime import timedelta

from inorder.postgres.statements import condition, interval, listed, literal, quote
from inorder.schemas import Mean
from inorder.schemas.columns import Kind
from inorder.schemas.totals import SIZE, Cell, TotalsTable, mean_cells
from inorder.schemas.windows import Window
from inorder.sinks import relations

_SIZE = quote(SIZE)


def stored_columns(table: TotalsTable) -> str:
    return listed([*table.group, *(cell.column for cell in table.cells)])


def view(table: TotalsTable, source: str) -> str:
    """What readers see, exact within one statement."""
    if table.strategy == "group-by":
        totals = from_scratch(table, source)
    else:
        summary, deltas = quote(relations.summary(table.name)), quote(relations.deltas(table.name))
        totals = merged(
            table, f"SELECT {stored_columns(table)} FROM {summary}", spread(table, deltas)
        )
    return published(table, totals)


def published(table: TotalsTable, totals: str) -> str:
    """The public columns of a query that has the stored ones."""

    def value(name: str) -> str:
        if not isinstance(table.measures.get(name), Mean):
            return quote(name)
        total, count = map(quote, mean_cells(name))
        return f"{total} / nullif({count}, 0) AS {quote(name)}"

    nonempty = f" WHERE {_SIZE} <> 0" if table.group else ""
    return f"SELECT {', '.join(map(value, table.columns))} FROM ({totals}) AS totals{nonempty}"


def from_scratch(table: TotalsTable, source: str, *more: str) -> str:
    """The totals of the rows in `source` and of those that were pruned from it."""
    pruned = f"SELECT {stored_columns(table)} FROM {quote(relations.baseline(table.name))}"
    return merged(table, pruned, of_rows(table, source), *more)


def materialized(table: TotalsTable, source: str) -> str:
    """All but the deltas, so that summary plus deltas is exact whenever it is refreshed."""
    cells = (
        f"{'-' if cell.merge == 'sum' else ''}{quote(cell.column.name)}" for cell in table.cells
    )
    columns = ", ".join([*(quote(column.name) for column in table.group), *cells])
    deltas = spread(table, quote(relations.deltas(table.name)))
    return from_scratch(table, source, f"SELECT {columns} FROM ({deltas}) AS pending")


def of_rows(table: TotalsTable, source: str) -> str:
    """The contribution of the rows in `source`, a FROM item, to each of their windows."""
    group = [*(quote(column.name) for column in table.by), *_window_starts(table.window)]
    cells = (_merged(cell, _given(cell)) for cell in table.cells)
    named = (
        f"{value} AS {quote(c.name)}" for value, c in zip(group, table.delta_group, strict=True)
    )
    deltas = (
        f"SELECT {', '.join([*named, *cells])} FROM {source} WHERE {condition(table.where)} "
        f"GROUP BY {', '.join(str(n + 1) for n in range(len(group))) or '()'}"
    )
    return spread(table, f"({deltas})")


def spread(table: TotalsTable, deltas: str) -> str:
    """A row for each window of each delta in the FROM item `deltas`."""
    window, cells = table.window, [cell.column for cell in table.cells]
    if window is None:
        return f"SELECT {stored_columns(table)} FROM {deltas} AS delta"
    start, hops = "_last_start", ""
    if window.hop < window.size:  # a series of known length lets the planner count the rows
        start = f"(_last_start - _hop * {interval(window.hop)})"
        most = -(-window.size // window.hop)
        hops = f", generate_series(0, {most - 1}) AS _hop WHERE {start} >= _first_start"
    bounds = [start, f"({start} + {interval(window.size)})"]
    if window.zone:
        bounds = [f"{b} AT TIME ZONE 'UTC' AT TIME ZONE {literal(window.zone)}" for b in bounds]
    group = [
        *(quote(c.name) for c in table.by),
        f"{bounds[0]} AS window_start",
        f"{bounds[1]} AS window_end",
    ]
    return f"SELECT {', '.join(group)}, {listed(cells)} FROM {deltas} AS delta{hops}"


def merged(table: TotalsTable, *parts: str) -> str:
    """One row for each group in the queries `parts`."""
    group = [quote(column.name) for column in table.group]
    cells = (_merged(cell, quote(cell.column.name)) for cell in table.cells)
    return (
        f"SELECT {', '.join([*group, *cells])} FROM ({' UNION ALL '.join(parts)}) AS parts "
        f"GROUP BY {', '.join(group) or '()'}"
    )


def added_to(table: TotalsTable, relation: str, rows: str) -> str:
    """An INSERT that merges the query `rows` into a relation shaped like the summary."""

    def update(cell: Cell) -> str:
        name = quote(cell.column.name)
        if cell.merge == "sum":
            return f"{name} = stored.{name} + excluded.{name}"
        extreme = "least" if cell.merge == "min" else "greatest"
        return f"{name} = {extreme}(stored.{name}, excluded.{name})"

    return (
        f"INSERT INTO {quote(relation)} AS stored ({stored_columns(table)}) "
        f"{merged(table, rows)} {'ORDER BY ' + listed(table.group) if table.group else ''} "
        f"ON CONFLICT ({unique_key(table)}) DO UPDATE SET {', '.join(map(update, table.cells))}"
    )


def unique_key(table: TotalsTable) -> str:
    return listed(table.group) or "(true)"


def _window_starts(window: Window | None) -> list[str]:
    if window is None:
        return []
    time = "event_time"
    if window.zone:
        time = f"(event_time AT TIME ZONE {literal(window.zone)} AT TIME ZONE 'UTC')"

    def start(earlier: timedelta) -> str:
        origin = f"timestamptz 'epoch' + {interval(window.offset % window.hop)}"
        return f"date_bin({interval(window.hop)}, {time} - {interval(earlier)}, {origin})"

    return [start(window.size - window.hop), start(timedelta(0))]


def _given(cell: Cell) -> str:
    if cell.source is None:
        return "1"
    value = quote(cell.source.name)
    if cell.gives == "count":
        return f"({value} IS NOT NULL)::integer"
    if cell.gives == "weight":
        cases = (f"WHEN {condition({cell.source.name: (v,)})} THEN {n}" for v, n in cell.weights)
        return f"CASE {' '.join(cases)} ELSE 0 END"
    return f"{value}::numeric" if cell.merge == "sum" and cell.source.kind is Kind.FLOAT else value


def _merged(cell: Cell, value: str) -> str:
    merge = f"coalesce(sum({value}), 0)" if cell.merge == "sum" else f"{cell.merge}({value})"
    return f"{merge}::{cell.column.kind} AS {quote(cell.column.name)}"
