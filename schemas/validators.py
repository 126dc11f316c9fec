"""A model's own pydantic schema, made to read what other systems write."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from inorder.schemas.event import text_or_digits
from inorder.schemas.markers import Was, marker
from inorder.schemas.models import record_paths
from inorder.schemas.times import as_number, read_time

Schema = dict[str, Any]

_NESTED = {"schema", "choices", "steps", "fields", "definitions", "arguments_schema"}
_NESTED |= {f"{part}_schema" for part in ("items", "keys", "values", "extras", "extras_keys")}
_NESTED |= {f"{mode}_schema" for mode in ("lax", "strict", "json", "python")}
_WRAPPERS = {"default", "nullable", "function-after", "function-before"}


def rewritten(node: Any, change: Callable[[Schema], Any]) -> Any:
    """A copy of a core schema with `change` applied to each node, the innermost first."""
    if isinstance(node, list | tuple):
        return type(node)(rewritten(each, change) for each in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):
        return {name: rewritten(each, change) for name, each in node.items()}
    return change({k: rewritten(v, change) if k in _NESTED else v for k, v in node.items()})


def nodes(schema: Any) -> list[Schema]:
    found: list[Schema] = []

    def note(node: Schema) -> Schema:
        found.append(node)
        return node

    rewritten(schema, note)
    return found


def schema_of(model: type[BaseModel]) -> Schema:
    """It reads more spellings of a time, former names, and an integer in a text field."""

    def adapt(node: Schema) -> Any:
        match node["type"]:
            case "datetime" | "date" as kind:
                inner: Any = {k: v for k, v in node.items() if k != "ref"} | {"strict": False}
                read = _read_time if kind == "datetime" else _read_date
                return core_schema.no_info_before_validator_function(
                    read, inner, ref=node.get("ref")
                )
            case "union":  # which member a value is stays pydantic's choice
                return node | {"choices": [without_spellings(c) for c in node["choices"]]}
            case "json-or-python" if node["json_schema"]["type"] == "any":
                return node | {"python_schema": node["json_schema"]}
            case "model":
                _adapt_fields(node, is_top=node["cls"] is model)
        return node

    schema: Schema = rewritten(model.__pydantic_core_schema__, adapt)
    return schema


def without_spellings(node: Any) -> Any:
    """A date's or a time's node as the model has it."""
    ours = isinstance(node, dict) and function_of(node) in (_read_time, _read_date)
    return node["schema"] if ours else node


def function_of(node: Schema) -> Any:
    function = node.get("function")
    return function["function"] if isinstance(function, dict) else function


def runs_code(schema: Any) -> bool:
    """Whether it calls anything of the user's."""
    return any(
        node.get("post_init")
        or node.get("custom_init")
        or (function_of(node) and node is without_spellings(node))
        for node in nodes(schema)
    )


def validator(schema: Any, config: core_schema.CoreConfig | None = None) -> SchemaValidator:
    """Left to itself, pydantic would use each model's own validator, and not this schema."""
    return SchemaValidator(schema, config, _use_prebuilt=False)


def some_fields(model: type[BaseModel], names: Collection[str]) -> SchemaValidator:
    """Reads these fields alone, into a dict."""
    schema = schema_of(model)
    owner = next(node for node in nodes(schema) if node.get("cls") is model)
    fields = {
        name: core_schema.typed_dict_field(
            field["schema"], validation_alias=field.get("validation_alias")
        )
        for name, field in _fields(owner).items()
        if name in names
    }
    config: Any = owner.get("config", {}) | {"extra_fields_behavior": "ignore"}
    picked = core_schema.typed_dict_schema(fields, config=config)
    return validator(core_schema.definitions_schema(picked, schema.get("definitions", [])))


def _fields(model: Schema) -> dict[str, Schema]:
    inner = model["schema"]
    while inner["type"].startswith("function-") and "schema" in inner:
        inner = inner["schema"]
    return inner["fields"] if inner["type"] == "model-fields" else {}


def _adapt_fields(node: Schema, *, is_top: bool) -> None:
    model, strict = node["cls"], node.get("config", {}).get("strict")
    for name, field in _fields(node).items():
        if marker(model.model_fields[name], Was):
            field["validation_alias"] = record_paths(model, name)
        owner = field
        while owner["schema"]["type"] in _WRAPPERS:
            owner = owner["schema"]
        text = owner["schema"]
        if is_top and text["type"] == "str" and not text.get("strict", strict):
            either = text_or_digits(custom_error_type="string_type")
            plain = text.keys() <= {"type", "metadata"}
            owner["schema"] = either if plain else core_schema.chain_schema([either, text])


def _read_time(value: Any) -> Any:
    try:
        return read_time(value)
    except ValueError as error:
        raise PydanticCustomError("time", "{problem}", {"problem": str(error)}) from None


def _read_date(value: Any) -> Any:
    return value if as_number(value) is None else _read_time(value)
