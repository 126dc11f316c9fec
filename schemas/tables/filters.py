"""A table's `where`, checked against the columns that it filters."""

from collections.abc import Mapping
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


def build_filter(columns: Columns, where: Where) -> Filter:
    if not isinstance(where, Mapping):
        raise DeclarationError(
            f'where is {type(where).__name__}; give a mapping, such as {{"kind": "paid"}}.'
        )
    passing = {}
    for name, wanted in where.items():
        column = find(columns, name, "where", COMPARABLE)
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not values:
            raise DeclarationError(f"where gives no value for {name!r}, so nothing would match.")
        passing[name] = tuple(sorted({constant(column, v, "where") for v in values}, key=repr))
    return passing


def condition(where: Filter) -> str:
    """The filter in SQL."""

    def passes(name: str, value: Any) -> str:
        return f"{quote(name)} IS NULL" if value is None else f"{quote(name)} = {literal(value)}"

    tests = (" OR ".join(passes(name, value) for value in values) for name, values in where.items())
    return " AND ".join(f"({test})" for test in tests) or "true"


def constant(column: Column, value: Any, role: str) -> Any:
    """The stored form of a value that a declaration compares `column` with."""
    plain = getattr(value, "value", value)
    try:
        if plain is not None and column.kind is not Kind.UUID:
            TypeAdapter(COMPARABLE[column.kind]).validate_python(plain, strict=True)
        stored = to_stored(column)(plain)
    except (ValueError, AttributeError):
        raise DeclarationError(
            f"{role} compares {column.name!r} with {value!r}; give a value of type {column.kind}."
        ) from None
    if column.choices and stored is not None and stored not in column.choices:
        raise DeclarationError(
            f"{role}: {column.name!r} is never {stored!r}{suggest(stored, column.choices)}"
        )
    return stored
