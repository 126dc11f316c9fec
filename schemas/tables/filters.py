"""A table's `where`, checked against the columns that it filters."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter

from inorder.schemas.columns import Column, Columns, Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import literal, quote
from inorder.schemas.values import to_stored

Where = Mapping[str, Any]
"""For each field, the value it must have, or a list of values of which it must have one."""
Filter = Mapping[str, tuple[Any, ...]]
"""For each column, the stored values that pass. None stands for null."""

COMPARABLE: Mapping[Kind, type] = {
    Kind.TEXT: str,
    Kind.UUID: str,
    Kind.INTEGER: int,
    Kind.BOOLEAN: bool,
}


class Untyped(Column):
    """A column whose type PostgreSQL has yet to tell, so that any use of it passes for now."""


def build_filter(columns: Columns, where: Where) -> Filter:
    if not isinstance(where, Mapping):
        raise DeclarationError(
            f'where is {type(where).__name__}; give a mapping, such as {{"kind": "paid"}}.'
        )
    return filter_by(where, lambda name: find(columns, name, "where", COMPARABLE))


def filter_by(where: Where, column_for: Callable[[str], Column]) -> Filter:
    passing = {}
    for name, wanted in where.items():
        column = column_for(name)
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not values:
            raise DeclarationError(f"where gives no value for {name!r}, so nothing would match.")
        stored = {constant(column, value, "where", name) for value in values}
        passing[column.name] = tuple(sorted(stored, key=repr))
    return passing


def condition(where: Filter, spell: Callable[[str], str] = quote) -> str:
    """The filter in SQL."""

    def passes(name: str, value: Any) -> str:
        return f"{spell(name)} IS NULL" if value is None else f"{spell(name)} = {literal(value)}"

    tests = (" OR ".join(passes(name, value) for value in values) for name, values in where.items())
    return " AND ".join(f"({test})" for test in tests) or "true"


def constant(column: Column, value: Any, role: str, name: str = "") -> Any:
    """The stored form of a value that a declaration compares `column` with."""
    plain, name = getattr(value, "value", value), name or column.name
    if isinstance(column, Untyped):
        return plain if isinstance(plain, int | None) else str(plain)
    try:
        if plain is not None and column.kind is not Kind.UUID:
            TypeAdapter(COMPARABLE[column.kind]).validate_python(plain, strict=True)
        stored = to_stored(column)(plain)
    except (ValueError, AttributeError):
        raise DeclarationError(
            f"{role} compares {name!r} with {value!r}; give a value of type {column.kind}."
        ) from None
    if column.choices and stored is not None and stored not in column.choices:
        raise DeclarationError(
            f"{role}: {name!r} is never {stored!r}{suggest(stored, column.choices)}"
        )
    return stored
