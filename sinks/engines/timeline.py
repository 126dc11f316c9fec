"""A keyed table's events from all its inputs as one frame: by key, and each key's in order.

The columns have names of their own, since the inputs' fields may clash with each other's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import polars as pl

from inorder.postgres.statements import listed, quote, statement, type_name
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import dtype, matching, names
from inorder.schemas.order import position_sql, with_position
from inorder.schemas.stream import POSITION
from inorder.schemas.tables.filters import condition
from inorder.schemas.tables.keyed import KeyedTable

TIME = Column("_time", Kind.TIME)
INPUT = Column("_input", Kind.INTEGER)


class Timeline:
    def __init__(self, table: KeyedTable) -> None:
        self._table = table
        self._fields: list[dict[str, Column]] = []
        """For each input, the column that stands for each of its fields."""
        order = [TIME, INPUT] if table.sources[1:] else [TIME]
        for number, source in enumerate(table.sources):
            _, *ties = source.stream.full_order
            keys = zip(source.key, table.key_columns, strict=True)
            fields = {own.name: column for own, column in keys} | {"event_time": TIME}
            for place, column in enumerate((*ties, *table.reads(source))):
                fields.setdefault(column.name, replace(column, name=f"_{number}_{place}"))
            order += [fields[column.name] for column in ties]
            self._fields.append(fields)
        self.order = [column for column in order if column.name not in table.key]
        """What a key's events sort by."""
        every = (column for fields in self._fields for column in fields.values())
        self.columns = list({c.name: c for c in (*table.key_columns, *order, *every)}.values())

    def of_events(self, events: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """From frames of events, by the name of their history."""
        parts = []
        for number, source in enumerate(self._table.sources):
            if (frame := events.get(source.stream.history)) is not None:
                frame = with_position(source.stream, matching(frame, source.where))
                parts.append(
                    frame.select(
                        self._expression(number, column).alias(column.name)
                        for column in self.columns
                    )
                )
        lines = pl.concat(parts).drop_nulls(self._table.key)
        return lines.sort(*self._table.key, *names(self.order))

    def query(self, given: str, before: str) -> str:
        """The events of the keys in `given`, after each one's `_through` and until `before`."""
        parts = []
        for number, source in enumerate(self._table.sources):
            values = (f"{self._sql(number, c)} AS {quote(c.name)}" for c in self.columns)
            parts.append(
                statement(
                    "events_of_keys",
                    given=given,
                    values=", ".join(values),
                    history=quote(source.stream.history),
                    own_key=listed(source.key, "event"),
                    key=listed(self._table.key_columns, "given"),
                    before=before,
                    condition=condition(source.where),
                )
            )
        order = listed([*self._table.key_columns, *self.order])
        return f"{' UNION ALL '.join(parts)} ORDER BY {order}"

    def events(self, lines: pl.DataFrame) -> list[pl.DataFrame]:
        """For each input, the lines under its fields' names. Other inputs' lines mean nothing."""
        return [
            pl.DataFrame([lines[column.name].alias(name) for name, column in fields.items()])
            for fields in self._fields
        ]

    def inputs(self, lines: pl.DataFrame) -> Sequence[int]:
        return lines[INPUT.name].to_list() if self._fields[1:] else [0] * lines.height

    def field(self, name: str) -> pl.Expr:
        """A field as text, from whichever input a line is of."""
        return pl.coalesce(pl.col(fields[name].name).cast(pl.String) for fields in self._fields)

    def sorts_before(self, suffix: str) -> pl.Expr:
        """Whether a line comes before the one whose columns have this suffix."""

        def prepend(rest: pl.Expr, column: Column) -> pl.Expr:
            own, other = pl.col(column.name), pl.col(column.name + suffix)
            return (own < other).fill_null(False) | (own.eq_missing(other) & rest)

        return reduce(prepend, reversed(self.order), pl.lit(False))

    def _own(self, number: int, column: Column) -> str | None:
        fields = self._fields[number].items()
        return next((name for name, each in fields if each.name == column.name), None)

    def _expression(self, number: int, column: Column) -> pl.Expr:
        if own := self._own(number, column):
            return pl.col(own)
        return pl.lit(number if column is INPUT else None, dtype(column.kind))

    def _sql(self, number: int, column: Column) -> str:
        own = self._own(number, column)
        if own == POSITION.name:
            return position_sql(self._table.sources[number].stream)
        return (
            quote(own) if own else f"{number if column is INPUT else 'NULL'}::{type_name(column)}"
        )
