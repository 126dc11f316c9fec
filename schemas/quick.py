"""A shortcut past building model instances, for records in their usual spelling.

It is the model's own pydantic schema, narrowed and made to give a dict of stored values. So what
it accepts, the model accepts with the same values, and whatever it refuses goes to the model.
"""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema, to_json

from inorder.schemas.columns import Column, Kind
from inorder.schemas.models import record_paths
from inorder.schemas.source import Source
from inorder.schemas.times import MILLISECONDS, SECONDS
from inorder.schemas.validators import (
    Schema,
    nodes,
    rewritten,
    runs_code,
    schema_of,
    validator,
    without_spellings,
)
from inorder.schemas.values import MAX_INTEGER, Convert, to_stored

_HARMLESS_CONFIG = {"title", "validate_by_alias", "validate_by_name", "serialize_by_alias"}
_NOT_CONSTRAINTS = {"type", "metadata", "microseconds_precision", "strict"}
_EMPTY = list, dict, set, frozenset, tuple
_NOT_AS_TO_JSON_HAS_THEM = {"set", "frozenset", "definition-ref", "dataclass", "json"}

_DAY = (
    r"(2[0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    r"|(0[13578]|1[02])-31)|20([02468][048]|[13579][26])-02-29)"
)
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]"
_RFC_3339 = rf"^{_DAY}T{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})$"
_DIGITS = core_schema.str_schema(coerce_numbers_to_str=True)
_EPOCHS: list[Any] = [
    core_schema.chain_schema([core_schema.int_schema(strict=True, ge=low, lt=high), _DIGITS])
    for low, high in ((MILLISECONDS.start, 10**13), (SECONDS.start, SECONDS.stop))
]
TIME = core_schema.union_schema(
    [core_schema.str_schema(pattern=f"{_RFC_3339}|^[1-4]([0-9]{{9}}|[0-9]{{12}})$"), *_EPOCHS],
    mode="left_to_right",
)
"""Leaves a time as RFC 3339 with any offset, or as the digits of epoch seconds or milliseconds."""

_UUID = core_schema.str_schema(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_DECIMAL = core_schema.str_schema(
    pattern=r"^-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?$", coerce_numbers_to_str=True
)
_INT64 = core_schema.int_schema(ge=-MAX_INTEGER, le=MAX_INTEGER)


def quick_validator(source: Source[Any]) -> SchemaValidator | None:
    """Gives stored values by field name. None if a model's code must see a whole instance."""
    essential = {*source.id_fields, *source.time_fields}
    each = {model: _as_dict(source, model, essential) for model in source.models}
    if not all(each.values()) or not essential <= source.fields.keys():
        return None
    definitions = {d["ref"]: d for m in each for d in schema_of(m).get("definitions", ())}
    (first, schema), *others = each.items()
    if source.tag and others:
        choices = {tag: each[model] for tag, model in source.tagged.items()}
        schema = core_schema.tagged_union_schema(choices, record_paths(first, source.tag))
    if definitions:
        schema = core_schema.definitions_schema(schema, list(definitions.values()))
    return validator(schema, {"cache_strings": False})


def _as_dict(source: Source[Any], model: type[BaseModel], essential: set[str]) -> Any:
    top = schema_of(model)
    top = top["schema"] if top["type"] == "definitions" else top
    if (
        top["type"] != "model"
        or top["schema"]["type"] != "model-fields"
        or top.get("post_init")
        or top.get("custom_init")
        or top.get("config", {}).keys() - _HARMLESS_CONFIG
        or any(map(_sees_other_fields, nodes(schema_of(model))))
    ):
        return None
    absent = core_schema.with_default_schema(core_schema.none_schema(), default=None)
    fields = dict.fromkeys(source.fields, core_schema.typed_dict_field(absent, validation_alias=""))
    for name, field in top["schema"]["fields"].items():
        column = source.columns[name]
        store = to_stored(
            Column(name, column.kind, column.optional and name not in essential), source.tzinfo
        )
        fields[name] = core_schema.typed_dict_field(
            _narrow(field["schema"], column.kind, store, name in essential),
            validation_alias=field.get("validation_alias"),
        )
    return core_schema.typed_dict_schema(fields, config=top.get("config"))


def _sees_other_fields(node: Schema) -> bool:
    return isinstance(function := node.get("function"), dict) and function["type"] == "with-info"


def _narrow(schema: Any, kind: Kind, store: Convert, essential: bool) -> Any:
    if schema["type"] in ("default", "nullable"):
        inner = _narrow(schema["schema"], kind, store, essential)
        if schema["type"] == "nullable" and not essential:
            return {**schema, "schema": inner}
        if not (essential or schema.get("validate_default") or schema.get("on_error")):
            with suppress(LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
                factory = schema.get("default_factory")
                default = store(factory() if factory in _EMPTY else schema["default"])
                return core_schema.with_default_schema(inner, default=default)
        return inner  # now required, so a record without it goes to the model
    plain = without_spellings(schema)
    constraints = {key: plain[key] for key in plain.keys() - _NOT_CONSTRAINTS}
    match plain["type"], kind:
        case "uuid", Kind.UUID if not constraints:
            return _UUID
        case "datetime", Kind.TIME if constraints in ({}, {"tz_constraint": "aware"}):
            return TIME
        case "date", Kind.DATE if not constraints:
            return core_schema.str_schema(pattern=f"^{_DAY}$")
        case "decimal", Kind.DECIMAL if not (constraints or plain.get("strict")):
            return _DECIMAL
        case "int", Kind.INTEGER:
            bounded = constraints or plain.get("strict")
            return core_schema.chain_schema([schema, _INT64]) if bounded else _INT64
        case ("float", Kind.FLOAT) | ("bool", Kind.BOOLEAN):
            return _finite(schema)
        case _, Kind.TEXT if _gives_text(schema):
            return schema
        case _, Kind.JSON if not runs_code(schema) and all(map(_is_ordinary, nodes(schema))):
            finite = rewritten(schema, _finite)
            return core_schema.no_info_after_validator_function(_as_json(store), finite)
    return core_schema.no_info_after_validator_function(store, schema)


def _finite(node: Schema) -> Schema:
    return node | {"allow_inf_nan": False} if node["type"] == "float" else node


def _is_ordinary(node: Schema) -> bool:
    """Whether pydantic's serializer, which is far quicker, writes it in its stored form."""
    configured = node.get("config", {}).keys() - _HARMLESS_CONFIG
    custom = node.get("serialization", {}).get("type", "str") != "str"
    return not (node["type"] in _NOT_AS_TO_JSON_HAS_THEM or configured or custom)


def _as_json(store: Convert) -> Convert:
    return lambda value: store(None) if value is None else to_json(value).decode()


def _gives_text(schema: Any) -> bool:
    match schema["type"]:
        case "literal":
            return all(type(value) is str for value in schema["expected"])
        case "union":
            return all(isinstance(c, dict) and _gives_text(c) for c in schema["choices"])
        case "chain":
            return not runs_code(schema) and _gives_text(schema["steps"][-1])
    return bool(schema["type"] == "str")
