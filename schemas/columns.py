"""How a model's fields become columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum, StrEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, NaiveDatetime

from inorder.schemas.errors import DeclarationError


class Kind(StrEnum):
    """A column's PostgreSQL type."""

    TEXT = "text"
    INTEGER = "bigint"
    FLOAT = "double precision"
    DECIMAL = "numeric"
    BOOLEAN = "boolean"
    UUID = "uuid"
    DATE = "date"
    TIME = "timestamptz"
    JSON = "jsonb"


KEY_KINDS = frozenset({Kind.TEXT, Kind.INTEGER, Kind.UUID})
NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL})
# Kinds whose equal values are always spelled alike, unlike 1.0 and 1.00.
GROUPABLE = frozenset({Kind.TEXT, Kind.INTEGER, Kind.BOOLEAN, Kind.UUID, Kind.DATE, Kind.TIME})

# A subclass comes before its base: bool before int, datetime before date.
_KINDS: dict[Any, Kind] = {
    bool: Kind.BOOLEAN,
    int: Kind.INTEGER,
    float: Kind.FLOAT,
    Decimal: Kind.DECIMAL,
    str: Kind.TEXT,
    UUID: Kind.UUID,
    datetime: Kind.TIME,
    AwareDatetime: Kind.TIME,
    NaiveDatetime: Kind.TIME,
    date: Kind.DATE,
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    optional: bool = False
    choices: tuple[Any, ...] | None = None
    """The values of a `Literal` or an enum."""


Columns = Mapping[str, Column]


def columns_of(model: type[BaseModel]) -> dict[str, Column]:
    return {name: column_for(name, info.annotation) for name, info in model.model_fields.items()}


def column_for(name: str, annotation: Any) -> Column:
    """Scalars get their own type. Whatever is nested or mixed is `jsonb`."""
    members = _members(annotation)
    optional = NoneType in members or Any in members
    members = [member for member in members if member is not NoneType]
    choices = _choices(members)
    if choices is not None:
        optional = optional or None in choices
        choices = tuple(choice for choice in choices if choice is not None)
        members = [type(choice) for choice in choices]
    kinds = {_kind(name, member) for member in members}
    if kinds == {Kind.INTEGER, Kind.FLOAT}:
        kinds = {Kind.FLOAT}
    return Column(name, kinds.pop() if len(kinds) == 1 else Kind.JSON, optional, choices)


def nested_column(model: type[BaseModel], path: str, role: str) -> Column:
    """The column for a dotted path through nested models, such as `meta.id`."""
    name, _, rest = path.partition(".")
    column = find(columns_of(model), name, role)
    if not rest:
        return column
    inner = model.model_fields[name].annotation
    if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
        raise DeclarationError(f"{role} looks inside {name!r}; make that a required nested model.")
    return nested_column(inner, rest, role)


def find(columns: Columns, name: str, role: str, kinds: Iterable[Kind] = Kind) -> Column:
    """The column called `name`, which must be of one of `kinds` to serve as `role`."""
    if name not in columns:
        raise DeclarationError(f"{role} names {name!r}, which is no field{suggest(name, columns)}")
    column, allowed = columns[name], sorted(kinds)
    if column.kind not in allowed:
        raise DeclarationError(
            f"{role} cannot use {name!r}, which is {column.kind}; it takes {', '.join(allowed)}."
        )
    return column


def suggest(wrong: object, known: Iterable[object]) -> str:
    """The end of a sentence about an unknown name."""
    names = [str(name) for name in known]
    close = get_close_matches(str(wrong), names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from: {', '.join(names)}."


def _members(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _members(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for option in get_args(annotation) for member in _members(option)]
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if origin is None and hasattr(annotation, wrapped):
            return _members(getattr(annotation, wrapped))
    return [annotation]


def _choices(members: list[Any]) -> tuple[Any, ...] | None:
    choices: list[Any] = []
    for member in members:
        if get_origin(member) is Literal:
            choices += get_args(member)
        elif isinstance(member, type) and issubclass(member, Enum):
            choices += member
        else:
            return None
    return tuple(choice.value if isinstance(choice, Enum) else choice for choice in choices)


def _kind(name: str, member: Any) -> Kind:
    if member is bytes:
        raise DeclarationError(f"The field {name!r} is bytes; declare it as str, such as Base64.")
    if member is Any or get_origin(member) or not isinstance(member, type) or is_dataclass(member):
        return Kind.JSON
    for base, kind in _KINDS.items():
        if issubclass(member, base):
            return kind
    nested = issubclass(member, BaseModel | dict | list | tuple | set | frozenset)
    return Kind.JSON if nested else Kind.TEXT  # URLs, addresses, durations: their JSON spelling
