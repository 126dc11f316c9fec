"""The queries behind a totals table, put together from its cells and its window."""

from inorder.postgres.statements import listed, quote
from inorder.schemas.tables.filters import condition
from inorder.schemas.tables.measures import Cell
from inorder.schemas.tables.totals import SIZE, TotalsTable


def stored_columns(table: TotalsTable) -> str:
    return listed([*table.group, *(cell.column for cell in table.cells)])


def stored(table: TotalsTable, relation: str) -> str:
    """The rows of a relation that is shaped like the summary."""
    return f"SELECT {stored_columns(table)} FROM {quote(relation)}"


def published(table: TotalsTable, totals: str) -> str:
    """The public columns of a query that has the stored ones."""
    measured = (
        f"{measure.sql(*(quote(cell.column.name) for cell in cells))} AS {quote(name)}"
        for name, (measure, cells) in table.parts.items()
    )
    columns = ", ".join([*(quote(column.name) for column in table.group), *measured])
    return f"SELECT {columns} FROM ({totals}) AS totals{f' WHERE {SIZE} <> 0' * bool(table.group)}"


def deltas_of(table: TotalsTable, source: str, *, signed: bool = False) -> str:
    """The deltas of the rows in `source`, a FROM item, which with `signed` has a `_sign`."""
    starts = table.window.starts_sql("event_time") if table.window else ()
    group = [*(quote(column.name) for column in table.by), *starts]
    named = (f"{v} AS {quote(c.name)}" for v, c in zip(group, table.delta_group, strict=True))
    cells = (
        _merged(
            cell, f"_sign * ({cell.sql})::numeric" if signed and cell.merge == "sum" else cell.sql
        )
        for cell in table.cells
    )
    return (
        f"SELECT {', '.join([*named, *cells])} FROM {source} WHERE {condition(table.where)} "
        f"GROUP BY {', '.join(str(n + 1) for n in range(len(group))) or '()'}"
    )


def of_rows(table: TotalsTable, source: str) -> str:
    """The contribution of the rows in `source`, a FROM item, to each of their windows."""
    return spread(table, f"({deltas_of(table, source)})")


def spread(table: TotalsTable, deltas: str) -> str:
    """A row for each window of each delta in the FROM item `deltas`."""
    if table.window is None:
        return f"SELECT {stored_columns(table)} FROM {deltas} AS delta"
    start, end, hops = table.window.bounds_sql()
    group = [*(quote(c.name) for c in table.by), f"{start} AS window_start", f"{end} AS window_end"]
    cells = listed(cell.column for cell in table.cells)
    return f"SELECT {', '.join(group)}, {cells} FROM {deltas} AS delta{hops}"


def merged(table: TotalsTable, *parts: str) -> str:
    """One row for each group in the queries `parts`."""
    group = [quote(column.name) for column in table.group]
    cells = (_merged(cell, quote(cell.column.name)) for cell in table.cells)
    return (
        f"SELECT {', '.join([*group, *cells])} FROM ({' UNION ALL '.join(parts)}) AS parts "
        f"GROUP BY {', '.join(group) or '()'}"
    )


def negated(table: TotalsTable, rows: str) -> str:
    """What takes the query `rows` out of the sums again."""
    cells = (f"{'-' * (cell.merge == 'sum')}{quote(cell.column.name)}" for cell in table.cells)
    columns = ", ".join([*(quote(column.name) for column in table.group), *cells])
    return f"SELECT {columns} FROM ({rows}) AS added"


def added_to(table: TotalsTable, relation: str, rows: str) -> str:
    """An INSERT that merges the query `rows` into a relation shaped like the summary."""

    def update(cell: Cell) -> str:
        name = quote(cell.column.name)
        if cell.merge == "sum":  # a baseline has null for a measure that came after a prune
            return f"{name} = coalesce(stored.{name}, 0) + excluded.{name}"
        extreme = "least" if cell.merge == "min" else "greatest"
        return f"{name} = {extreme}(stored.{name}, excluded.{name})"

    group = listed(table.group)
    return (
        f"INSERT INTO {quote(relation)} AS stored ({stored_columns(table)}) "
        f"{merged(table, rows)} {group and 'ORDER BY'} {group} "
        f"ON CONFLICT ({group or '(true)'}) DO UPDATE SET {', '.join(map(update, table.cells))}"
    )


def _merged(cell: Cell, value: str) -> str:
    merge = f"coalesce(sum({value}), 0)" if cell.merge == "sum" else f"{cell.merge}({value})"
    return f"{merge}::{cell.column.kind} AS {quote(cell.column.name)}"
