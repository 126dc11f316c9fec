"""How a model's fields become columns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum, StrEnum
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from pydantic import (
    AnyUrl,
    AwareDatetime,
    BaseModel,
    EmailStr,
    FutureDate,
    NaiveDatetime,
    PastDate,
)

from inorder.schemas.errors import DeclarationError
from inorder.schemas.storable import check_storable, members_of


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
_SORT_AS_TEXT: Any = (str, EmailStr, AnyUrl, PastDate, FutureDate)


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    optional: bool = False
    choices: tuple[Any, ...] | None = None
    """The values of a `Literal` or an enum."""
    sorts: bool = field(default=True, compare=False)
    """False for text that spells a duration or the like, and so sorts otherwise than its value."""


Columns = Mapping[str, Column]


def columns_of(model: Any) -> dict[str, Column]:
    """Of a model or a union of models. A field that some of them lack is optional."""
    each = [
        {name: column_for(name, info.annotation) for name, info in member.model_fields.items()}
        for member in members_of(model)
    ]
    names = dict.fromkeys(name for columns in each for name in columns)
    return {name: merged([columns.get(name) for columns in each]) for name in names}


def merged(columns: list[Column | None]) -> Column:
    """The one column for a field of several models."""
    first, *others = found = [column for column in columns if column]
    for other in (other for other in others if other.kind is not first.kind):
        raise DeclarationError(
            f"The field {first.name!r} is {first.kind} in one model and {other.kind} in another; "
            "give it one type, or another name in one of them (an alias keeps its spelling)."
        )
    choices = tuple(dict.fromkeys(choice for c in found for choice in c.choices or ()))
    return replace(
        first,
        optional=len(found) < len(columns) or any(c.optional for c in found),
        choices=choices if all(c.choices is not None for c in found) else None,
        sorts=all(c.sorts for c in found),
    )


def column_for(name: str, annotation: Any) -> Column:
    """Scalars get their own type. Whatever is nested or mixed is `jsonb`."""
    check_storable(name, annotation)
    members = members_of(annotation)
    optional = NoneType in members or Any in members
    members = [member for member in members if member is not NoneType]
    choices = _choices(members)
    if choices is not None:
        optional = optional or None in choices
        choices = tuple(choice for choice in choices if choice is not None)
        members = [type(choice) for choice in choices]
    kinds = {_kind(member) for member in members}
    if kinds == {Kind.INTEGER, Kind.FLOAT}:
        kinds = {Kind.FLOAT}
    kind = kinds.pop() if len(kinds) == 1 else Kind.JSON
    sorts = kind is not Kind.TEXT or all(issubclass(member, _SORT_AS_TEXT) for member in members)
    return Column(name, kind, optional, choices, sorts)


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


def find(
    columns: Columns, name: str, role: str, kinds: Iterable[Kind] = Kind, *, ordered: bool = False
) -> Column:
    """The column called `name`, which must be of one of `kinds` to serve as `role`.

    If `ordered`, its stored values must sort as the field's values do.
    """
    if not isinstance(name, str) or name not in columns:
        raise DeclarationError(f"{role} names {name!r}, which is no field{suggest(name, columns)}")
    column, allowed = columns[name], sorted(kinds)
    if column.kind not in allowed:
        raise DeclarationError(
            f"{role} cannot use {name!r}, which is {column.kind}; it takes {', '.join(allowed)}."
        )
    if ordered and not column.sorts:
        raise DeclarationError(
            f"{role} cannot compare {name!r}, which is stored as text and would sort by its "
            "spelling; declare it as a number, such as seconds."
        )
    return column


def suggest(wrong: object, known: Iterable[object]) -> str:
    """The end of a sentence about an unknown name."""
    names = [str(name) for name in known]
    close = get_close_matches(str(wrong), names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from: {', '.join(names)}."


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


def _kind(member: Any) -> Kind:
    if (
        member in (Any, object)
        or get_origin(member)
        or not isinstance(member, type)
        or is_dataclass(member)
    ):
        return Kind.JSON
    for base, kind in _KINDS.items():
        if issubclass(member, base):
            return kind
    nested = issubclass(member, BaseModel | Collection)
    return Kind.JSON if nested else Kind.TEXT  # URLs, addresses, durations: their JSON spelling
