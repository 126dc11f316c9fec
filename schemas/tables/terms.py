"""What a `Totals` may name: its input's fields, and SQL expressions over one row of them."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from inorder.schemas.columns import Column, Columns, Kind, find
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import quote
from inorder.schemas.tables.base import Input, OtherColumn
from inorder.schemas.tables.filters import COMPARABLE, Filter, Untyped, Where, condition, filter_by

Types = Collection[str]
"""Names of PostgreSQL's types. A `Kind` is one."""
Typer = Callable[[str], Column]
"""Has PostgreSQL tell the type of an expression."""

INTERVAL, TIMESTAMP = "interval", "timestamp without time zone"
OTHER_TYPES = frozenset({INTERVAL, TIMESTAMP, "time without time zone"})
"""Those that no field has, and that can still be grouped by and compared."""

_WIDENED = {
    "smallint": Kind.INTEGER,
    "integer": Kind.INTEGER,
    "real": Kind.DECIMAL,
    "character varying": Kind.TEXT,
    "character": Kind.TEXT,
}


def type_of(column: Column) -> str:
    return column.type if isinstance(column, OtherColumn) else column.kind


class Terms:
    """Gives each expression a hidden column, after which it is used as any field is.

    Without a `typer` those columns are `Untyped`.
    """

    def __init__(self, source: Input, has_items: bool, typer: Typer | None = None) -> None:
        self.can_change = source.stream is None
        """Whether a row may be taken out again."""
        self.expressions: dict[str, str] = {}
        """By the name of each one's column."""
        self._fields: Columns = source.columns or {}
        self._has_other_names = has_items or source.columns is None
        self._has_items, self._typer = has_items, typer

    def column(
        self,
        text: str,
        role: str,
        types: Types,
        *,
        where: Filter | None = None,
        ordered: bool = False,
    ) -> Column:
        """For a field or an expression, which is evaluated only in rows that pass `where`."""
        if not isinstance(text, str) or not text.strip():
            raise DeclarationError(f"{role} is {text!r}; give a field's name, or SQL as text.")
        if self.is_field(text):
            kinds = [kind for kind in Kind if kind in types]
            return find(self._fields, text, role, kinds, ordered=ordered)
        sql = quote(text) if text.isidentifier() and not self._has_items else f"({text}\n)"
        found = self.computed(f"CASE WHEN {self.sql(where)} THEN {sql} END" if where else sql)
        if not isinstance(found, Untyped) and type_of(found) not in types:
            raise DeclarationError(
                f"{role} cannot use {text!r}, which is {type_of(found)}; "
                f"cast it to one of: {', '.join(sorted(types))}."
            )
        return found

    def is_field(self, text: str) -> bool:
        """Whether it is meant as the name of a field whose type is known."""
        is_name = text.isidentifier() and (self.can_change or text != "received_at")
        return text in self._fields or (is_name and not self._has_other_names)

    def computed(self, sql: str) -> Column:
        name = f"_x{hashlib.sha256(sql.encode()).hexdigest()[:12]}"
        self.expressions[name] = sql
        if self._typer is None:
            return Untyped(name, Kind.TEXT, optional=True)
        found = self._typer(sql)
        if kind := _WIDENED.get(type_of(found)):
            return Column(name, kind, optional=True)
        return replace(found, name=name)

    def filter(self, where: Where | str | None) -> Filter:
        if isinstance(where, str):
            return {self.column(where, "where", [Kind.BOOLEAN]).name: (True,)}
        if not isinstance(where, Mapping | None):
            raise DeclarationError(
                f'where is a {type(where).__name__}; give a mapping, such as {{"kind": "paid"}}, '
                'or SQL as text, such as "amount > 100".'
            )
        return filter_by(where or {}, lambda name: self.column(name, "where", COMPARABLE))

    def sql(self, where: Filter) -> str:
        """A filter as a condition on the input's own columns."""
        return condition(where, lambda name: self.expressions.get(name) or quote(name))

    def spell(self, name: str) -> str:
        """A column as descriptions have it, so that `migrate` can follow a field's new name."""
        return self.expressions.get(name, name)
