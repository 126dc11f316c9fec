"""A stream's records as JSON Schema, for producers in other languages."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core.core_schema import DatetimeSchema

from inorder.schemas.markers import Record
from inorder.schemas.rows import record_path
from inorder.schemas.stream import Stream


class _WithEpochTimes(GenerateJsonSchema):
    def datetime_schema(self, schema: DatetimeSchema) -> dict[str, Any]:
        epoch = {"type": "number", "description": "Epoch seconds or milliseconds"}
        return {"anyOf": [super().datetime_schema(schema), epoch]}


def record_schema(stream: Stream[Any]) -> dict[str, Any]:
    """The model's schema, with each field where records have it and the ID and time required."""
    keyed, shared = models_json_schema(
        [(model, "validation") for model in stream.models], schema_generator=_WithEpochTimes
    )
    definitions = shared["$defs"]
    names = [reference["$ref"].rpartition("/")[2] for reference in keyed.values()]
    each = [
        _of_record(stream, model, dict(definitions[name]))
        for model, name in zip(stream.models, names, strict=True)
    ]
    schema = {"anyOf": each} if each[1:] else each[0]
    text = json.dumps(definitions)
    inner = {n: d for n, d in definitions.items() if n not in names or f'$defs/{n}"' in text}
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema} | (
        {"$defs": inner} if inner else {}
    )


def _of_record(stream: Stream[Any], model: type[BaseModel], schema: dict[str, Any]) -> Any:
    essential = {path.partition(".")[0] for path in (*stream.id_fields, *stream.time_fields)}
    described = zip(model.model_fields.items(), schema["properties"].values(), strict=True)
    schema |= {"properties": {}, "required": []}
    for (name, field), description in described:
        if stream.origins.get(name, Record.KEY) is Record.KEY:
            required = field.is_required() or name in essential or name == stream.tag
            _place(schema, record_path(model, name), description, required)
    return schema


def _place(owner: dict[str, Any], path: list[Any], description: Any, required: bool) -> None:
    name, *inside = path
    if isinstance(name, int):
        owner["type"] = "array"
        return
    if required and name not in owner.setdefault("required", []):
        owner["required"].append(name)
    properties = owner.setdefault("properties", {})
    if inside:
        _place(properties.setdefault(name, {"type": "object"}), inside, description, required)
    else:
        properties[name] = description
