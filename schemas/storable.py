"""Which types can be stored, and read back as they were."""

import dataclasses
from collections import abc
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import pydantic
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from typing_extensions import is_typeddict

from inorder.schemas.errors import DeclarationError
from inorder.schemas.markers import annotations

_SECRET = (
    "is a secret, which a table would show in the clear; "
    "leave it out of the model, or declare it as str"
)
_NO_DATA = "is code, not data; declare it as str"
_REFUSED: list[tuple[Any, str]] = [
    ((pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes), _SECRET),
    ((bytes, bytearray), "is bytes; declare it as str, such as Base64"),
    ((type, pydantic.ImportString), _NO_DATA),
    (abc.Iterator, "can be read only once; declare it as a list"),
]
_SERIALIZERS = pydantic.PlainSerializer, pydantic.WrapSerializer


def members_of(annotation: Any) -> list[Any]:
    """The types of a union, or the one type, without `Annotated` and aliases."""
    if annotation is pydantic.JsonValue:
        return [Any]
    origin = get_origin(annotation)
    if origin is Annotated:
        return members_of(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for option in get_args(annotation) for member in members_of(option)]
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if origin is None and hasattr(annotation, wrapped):
            return members_of(getattr(annotation, wrapped))
    return [annotation]


def fields_of(kind: Any) -> dict[str, Any] | None:
    """The fields' types, if `kind` is a model, a dataclass, a typed dict or a named tuple."""
    if not isinstance(kind, type):
        return None
    if hasattr(kind, "__pydantic_fields__"):
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    if dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields"):
        try:
            hints = get_type_hints(kind)
        except NameError:  # of a class that was local to some function
            hints = {}
        if dataclasses.is_dataclass(kind):
            return {f.name: hints.get(f.name, Any) for f in dataclasses.fields(kind)}
        return {name: hints.get(name, Any) for name in getattr(kind, "_fields", hints)}
    return None


def types_in(annotation: Any, seen: list[Any] | None = None) -> Iterator[Any]:
    """Every class in a type, at any depth. A container of unstated items holds `Any`."""
    seen = [] if seen is None else seen
    for member in members_of(annotation):
        kind = get_origin(member) or member
        if kind is Literal or member in seen:
            continue
        seen.append(member)
        yield kind
        fields = fields_of(kind)
        inside = get_args(member) if fields is None else fields.values()
        open_ended = getattr(kind, "model_config", {}).get("extra") == "allow"
        if open_ended or (kind in (dict, list, tuple, set, frozenset) and not inside):
            yield Any
        for each in inside:
            yield from types_in(each, seen)


def check_storable(name: str, annotation: Any) -> None:
    """Raises `DeclarationError` for a type whose values would not come back as they went in."""
    for kind in types_in(annotation):
        if problem := isinstance(kind, type) and _problem(kind):
            raise DeclarationError(f"The field {name!r} {problem}.")


def _problem(kind: type) -> str | None:
    for kinds, problem in _REFUSED:
        if issubclass(kind, kinds):
            return problem
    if kind in (abc.Iterable, abc.Callable):
        return _REFUSED[-1][1] if kind is abc.Iterable else _NO_DATA
    if issubclass(kind, BaseModel):
        found, fields = kind.__pydantic_decorators__, kind.model_fields.values()
        if (
            found.field_serializers
            or found.model_serializers
            or any(f.exclude or isinstance(n, _SERIALIZERS) for f in fields for n in _notes(f))
        ):
            return (
                f"holds {kind.__name__}, whose serializers or excluded fields would keep it from "
                "being stored as it is; remove them, or change the value in a validator"
            )
    elif fields_of(kind) is None and not issubclass(kind, str | int | float | abc.Collection):
        try:
            TypeAdapter(kind)
        except PydanticUserError:
            return f"holds {kind.__name__}, which has no JSON form; declare it as a model or str"
    return None


def _notes(field: Any) -> list[Any]:
    return [None, *annotations(field)]
