"""A stream's records as JSON Schema, for producers in other languages."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DatetimeSchema

from inorder.schemas.rows import record_path
from inorder.schemas.stream import Stream


class _WithEpochTimes(GenerateJsonSchema):
    def datetime_schema(self, schema: DatetimeSchema) -> dict[str, Any]:
        epoch = {"type": "number", "description": "Epoch seconds or milliseconds"}
        return {"anyOf": [super().datetime_schema(schema), epoch]}


def record_schema(stream: Stream[Any]) -> dict[str, Any]:
    """The model's schema, with each field where records have it and the ID and time required."""
    schema = stream.models[0].model_json_schema(schema_generator=_WithEpochTimes)
    essential = {
        path.partition(".")[0] for path in (stream.id, stream.time) if isinstance(path, str)
    }
    described = list(schema["properties"].values())
    schema |= {"properties": {}, "required": []}
    for (name, field), description in zip(
        stream.models[0].model_fields.items(), described, strict=True
    ):
        required = field.is_required() or name in essential
        _place(schema, record_path(stream.models[0], name), description, required)
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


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
