"""A shortcut past building model instances, for records in their usual spelling.

It is the model's own pydantic schema, narrowed and made to give a plain dict. So whatever it
accepts, the model accepts with the same values, and whatever it refuses goes to the model.
"""

from typing import Any

from pydantic_core import SchemaValidator, core_schema

from inorder.schemas.columns import Column, Kind
from inorder.schemas.stream import Stream
from inorder.schemas.values import MAX_INTEGER, to_stored
from inorder.schemas.windows import find_zone

_HARMLESS_CONFIG = {"title", "validate_by_alias", "validate_by_name", "serialize_by_alias"}
_NOT_CONSTRAINTS = {"type", "metadata", "microseconds_precision"}

_UUID = core_schema.str_schema(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_RFC_3339 = core_schema.str_schema(
    pattern=r"^2[0-9]{3}-[01][0-9]-[0-3][0-9]T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
    r"(\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$"
)
_EPOCH = core_schema.chain_schema(
    [
        core_schema.int_schema(strict=True, ge=0, lt=10**13),
        core_schema.str_schema(coerce_numbers_to_str=True),
    ]
)
_TIME = core_schema.union_schema([_RFC_3339, _EPOCH], mode="left_to_right")
_DECIMAL = core_schema.str_schema(
    pattern=r"^-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?$", coerce_numbers_to_str=True
)
_BOUNDS = {
    Kind.INTEGER: core_schema.int_schema(ge=-MAX_INTEGER, le=MAX_INTEGER),
    Kind.FLOAT: core_schema.float_schema(allow_inf_nan=False),
}


def quick_validator(stream: Stream[Any]) -> SchemaValidator | None:
    """Gives stored values by field name. None for a model that runs code of its own."""
    model: Any = stream.models[0].__pydantic_core_schema__
    if (
        model["type"] != "model"
        or model["schema"]["type"] != "model-fields"
        or model.get("post_init")
        or model.get("custom_init")
        or model.get("config", {}).keys() - _HARMLESS_CONFIG
        or "'type': 'function-" in str(model)
        or any("." in path for path in (stream.id, stream.time) if isinstance(path, str))
    ):
        return None
    fields = {}
    for name, field in model["schema"]["fields"].items():
        essential = name in (stream.id, stream.time)
        fields[name] = core_schema.typed_dict_field(
            _narrow(field["schema"], stream.columns[name], stream.zone, essential),
            validation_alias=field.get("validation_alias"),
        )
    config = core_schema.CoreConfig(**model.get("config", {}), cache_strings=False)  # type: ignore[typeddict-item]
    return SchemaValidator(core_schema.typed_dict_schema(fields, config=config), config)


def _narrow(schema: Any, column: Column, zone: str | None, essential: bool) -> Any:
    store = to_stored(column, find_zone(zone) if zone else None)
    if schema["type"] in ("default", "nullable"):
        inner = _narrow(schema["schema"], column, zone, essential)
        if essential:
            return inner
        if schema["type"] == "nullable":
            return {**schema, "schema": inner}
        if schema.keys() - {"type", "schema", "default"} or "default" not in schema:
            return inner  # now required, so a record without it goes to the model
        try:
            return {**schema, "schema": inner, "default": store(schema["default"])}
        except (ValueError, TypeError, AttributeError, ArithmeticError):
            return inner
    constraints = {key: schema[key] for key in schema.keys() - _NOT_CONSTRAINTS}
    match schema["type"], column.kind:
        case "uuid", Kind.UUID if not constraints:
            return _UUID
        case "datetime", Kind.TIME if constraints in ({}, {"tz_constraint": "aware"}):
            return _TIME
        case "decimal", Kind.DECIMAL if not constraints:
            return _DECIMAL
        case ("int", Kind.INTEGER) | ("float", Kind.FLOAT):
            return core_schema.chain_schema([schema, _BOUNDS[column.kind]])
        case "bool", Kind.BOOLEAN:
            return schema
        case _, Kind.TEXT if _gives_text(schema):
            return schema
    return core_schema.no_info_after_validator_function(store, schema)


def _gives_text(schema: Any) -> bool:
    match schema["type"]:
        case "literal":
            return all(type(value) is str for value in schema["expected"])
        case "union":
            return all(isinstance(c, dict) and _gives_text(c) for c in schema["choices"])
        case "chain":
            return _gives_text(schema["steps"][-1])
    return bool(schema["type"] == "str")
