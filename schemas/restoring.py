"""Turns stored values back into a field's type, without the validators that made them."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

import pydantic
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined
from typing_extensions import is_typeddict

from inorder.schemas.columns import Kind
from inorder.schemas.markers import Was, marker
from inorder.schemas.nested import from_jsonb, stored_keys
from inorder.schemas.storable import fields_of, members_of, types_in

_UNCONSTRAINED: dict[Any, Any] = {
    pydantic.AwareDatetime: datetime,
    pydantic.NaiveDatetime: datetime,
    pydantic.PastDatetime: datetime,
    pydantic.FutureDatetime: datetime,
    pydantic.PastDate: date,
    pydantic.FutureDate: date,
    pydantic.EmailStr: str,
    pydantic.Json: Any,
}
_PLAIN = str, int, float, bool, Decimal, UUID, date, datetime, NoneType
_new, _set = object.__new__, object.__setattr__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def restorer(model: type[BaseModel], name: str, kind: Kind) -> Callable[[Any], Any] | None:
    """From a stored value that is not null to the field's value.

    None where `from_stored` gives that already. A value that the type no longer allows, such as
    an enum's former member, stays as it is stored.
    """
    annotation = model.model_fields[name].annotation
    bare = _bare(annotation, model, ())
    if kind is not Kind.JSON and all(_is_plain(member, kind) for member in members_of(annotation)):
        return None
    adapter: TypeAdapter[Any] = TypeAdapter(bare)
    unordered = any(
        each in (Any, object) or (isinstance(each, type) and issubclass(each, Mapping))
        for each in types_in(annotation)
    )

    def restore(value: Any) -> Any:
        if kind is Kind.JSON and not unordered:
            try:
                return adapter.validate_json(value)
            except ValidationError:
                pass
        plain = from_jsonb(value) if kind is Kind.JSON else value
        try:
            return adapter.validate_python(plain)
        except ValidationError:
            return plain

    return restore


@cache
def builder(model: type[BaseModel]) -> Callable[[dict[str, Any]], Any]:
    """Makes an instance that owns the given values, in a fraction of `model_construct`'s time."""
    names, private = set(model.model_fields), model.__private_attributes__
    is_open = model.model_config.get("extra") == "allow"
    is_root = model.__pydantic_root_model__

    def build(values: dict[str, Any]) -> Any:
        instance = _new(model)
        _set_fields(instance, values)
        _set_given(instance, names.copy())
        if not is_root:
            _set_extra(instance, {} if is_open else None)
            _set_private(instance, _private_defaults(private) if private else None)
        return instance

    return build


def _private_defaults(attributes: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        name: each.default_factory() if each.default_factory else each.get_default()
        for name, each in attributes.items()
    }
    return {name: value for name, value in values.items() if value is not PydanticUndefined}


def _is_plain(member: Any, kind: Kind) -> bool:
    if get_origin(member) is Literal:
        return not any(isinstance(value, Enum) for value in get_args(member))
    return member in _PLAIN or (kind is Kind.TIME and member in _UNCONSTRAINED)


def _bare(annotation: Any, owner: Any, within: tuple[Any, ...]) -> Any:
    """The type without validators and constraints. `within` holds the classes around it."""
    return Union[tuple(_bare_member(member, owner, within) for member in members_of(annotation))]  # noqa: UP007


def _bare_member(member: Any, owner: Any, within: tuple[Any, ...]) -> Any:
    origin, arguments = get_origin(member), get_args(member)
    if member in within:
        again = cache(lambda: TypeAdapter(_bare(member, owner, ())))
        return Annotated[Any, PlainValidator(lambda value: again().validate_python(value))]
    if (fields := fields_of(origin or member)) is not None:
        return _shadow(origin or member, fields, (*within, member))
    if origin is Literal:
        values = tuple(a.value if isinstance(a, Enum) else a for a in arguments)
        original = dict(zip(values, arguments, strict=True))
        if not any(isinstance(a, Enum) for a in arguments):
            return member
        return Annotated[Literal[values], AfterValidator(original.__getitem__)]
    if origin and arguments:
        inside = (*within, member)
        return origin[tuple(a if a is ... else _bare(a, owner, inside) for a in arguments)]
    if not isinstance(member, type):
        return Any
    if issubclass(member, Enum) and getattr(owner, "model_config", {}).get("use_enum_values"):
        return Literal[tuple(each.value for each in member)]
    if not issubclass(member, Enum) and not hasattr(member, "__get_pydantic_core_schema__"):
        for base in str, int, float:  # a subclass that only a validator knew how to make
            if issubclass(member, base) and member not in (base, bool):
                return Annotated[base, AfterValidator(lambda value: member(value))]
    return _UNCONSTRAINED.get(member, member)


def _shadow(kind: Any, types: dict[str, Any], within: tuple[Any, ...]) -> Any:
    """A model with the same fields and no code, whose instances become those of `kind`."""
    bare = {name: _bare(annotation, kind, within) for name, annotation in types.items()}
    if issubclass(kind, tuple):
        return Annotated[tuple[tuple(bare.values())], AfterValidator(kind._make)]  # type: ignore[misc]
    if getattr(kind, "__pydantic_root_model__", False):
        build, inner = builder(kind), bare["root"]
        return Annotated[inner, AfterValidator(lambda root: build({"root": root}))]
    known: dict[str, FieldInfo] = getattr(kind, "__pydantic_fields__", {})
    fields: dict[str, Any] = {}
    for number, name in enumerate(bare):
        field, keys = known.get(name), [stored_keys(kind)[name] if known else name]
        keys += [was.name] if field and (was := marker(field, Was)) else []
        optional = (
            not field.is_required() if field else name in getattr(kind, "__optional_keys__", ())
        )
        default = None if optional else ...
        fields[f"f{number}"] = bare[name], Field(default, validation_alias=AliasChoices(*keys))
    extra = getattr(kind, "model_config", {}).get("extra")
    config = ConfigDict(extra="allow" if extra == "allow" else None)
    shadow = create_model(kind.__name__, __config__=config, **fields)
    return Annotated[shadow, AfterValidator(partial(_real, kind, list(bare)))]


def _real(kind: Any, names: list[str], shadow: BaseModel) -> Any:
    given = shadow.model_fields_set
    pairs = zip(names, shadow.__dict__.items(), strict=True)
    values = {name: value for name, (key, value) in pairs if key in given}
    if is_typeddict(kind):
        return values
    for name, field in getattr(kind, "__pydantic_fields__", {}).items():
        if name not in values:  # added since the value was stored
            values[name] = field.get_default(call_default_factory=True, validated_data=values)
    if dataclasses.is_dataclass(kind):
        instance = _new(kind)  # type: ignore[arg-type]
        for name, value in values.items():
            _set(instance, name, value)
        return instance
    instance = builder(kind)(values)
    for key, value in (shadow.model_extra or {}).items():
        if key not in kind.model_computed_fields:
            instance.__pydantic_extra__[key] = value
    return instance
