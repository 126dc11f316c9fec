"""Folds keys again from their history, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import condition, listed, quote, statement
from inorder.postgres.transfer import as_rows, read_chunks
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.keyed import KeyedTable
from inorder.sinks import relations
from inorder.sinks.fold import RESUMED, STATUS, Folded, fold, resumed


@dataclass(frozen=True)
class Chunk:
    folded: Folded
    rows: pl.DataFrame
    """The final rows of the keys that end in this chunk, null for those with no accepted event."""


def refold(
    db: Database,
    stream: Stream[Any],
    table: KeyedTable,
    keys: pl.DataFrame | None = None,
    *,
    only: str = "true",
    pruned: bool = True,
) -> Iterator[Chunk]:
    """Fold `keys` from their newest checkpoints or, without `keys`, all from the beginning.

    `only` is a condition on the events. `pruned=False` is for a table that has no checkpoints yet.
    """
    columns = _line_columns(stream, table)
    given, arrays = ("", []) if keys is None else as_rows(keys, [table.key])
    stored = {STATUS: "status" if table.machine else "NULL::text", RESUMED: "true"}
    stored |= {name: quote(name) for name in table.columns if name != "status" or not table.machine}
    events = {name: quote(name) for name in stream.columns}
    query = statement(
        "timeline_of_all" if keys is None else "timeline_of_keys",
        given=given,
        key=quote(table.key.name),
        history=quote(stream.history),
        checkpoints=quote(relations.checkpoints(table.name)),
        checkpoint_line=_line(columns, stored),
        event_line=_line(columns, events),
        condition=f"{condition(table.where)} AND {only}",
        order=listed([table.key, *table.order]),
    )
    if not pruned:
        query = query.partition("UNION ALL")[2]
    previous: Folded | None = None
    for lines in read_chunks(db, columns, query, *arrays):
        if previous:
            rows = previous.rows
            if rows[table.key.name][-1] == lines[table.key.name][0]:  # the key goes on
                carried = resumed(table, rows.tail(1).drop_nulls("event_id"))
                lines, rows = pl.concat([carried, lines], how="diagonal"), rows.head(-1)
            yield Chunk(previous, rows)
        previous = fold(table, stream.columns, lines)
    if previous:
        yield Chunk(previous, previous.rows)


def _line_columns(stream: Stream[Any], table: KeyedTable) -> list[Column]:
    """A guard may read any field; other folds need only a few."""
    machine = table.machine
    needed = [table.key, *table.kept, *table.order, *([machine.on] if machine else [])]
    fields = stream.columns if machine and machine.is_guarded else {c.name: c for c in needed}
    return [*fields.values(), Column(STATUS, Kind.TEXT), Column(RESUMED, Kind.BOOLEAN)]


def _line(columns: list[Column], values: dict[str, str]) -> str:
    return ", ".join(f"{values.get(c.name, f'NULL::{c.kind}')} AS {quote(c.name)}" for c in columns)
