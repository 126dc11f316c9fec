"""How a column's values are spelled in answers, and read from URLs."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

from fastapi import Response
from pydantic import AfterValidator, AwareDatetime, Field
from pydantic_core import to_json

from inorder.schemas.columns import Column, Kind
from inorder.schemas.sql import quote
from inorder.schemas.tables.base import OtherColumn
from inorder.schemas.values import to_stored

MAX_SAFE_INTEGER = 2**53 - 1  # past it, JavaScript rounds

_TIME_FORMAT = 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'
_OTHER_TYPES = {
    "smallint": (Kind.INTEGER, "{}"),
    "integer": (Kind.INTEGER, "{}"),
    "real": (Kind.FLOAT, "{}::text::float8"),  # 19.9, not 19.899999618530273
    "json": (Kind.JSON, "to_jsonb({})"),
}
_DIGITS = {"type": "string", "pattern": r"^-?\d+$"}
_SCHEMAS: dict[Kind, dict[str, Any]] = {
    Kind.TEXT: {"type": "string"},
    Kind.INTEGER: {"anyOf": [{"type": "integer"}, _DIGITS]},
    Kind.FLOAT: {"type": "number"},
    Kind.DECIMAL: {"type": "string", "pattern": r"^-?\d+(\.\d+)?$"},
    Kind.BOOLEAN: {"type": "boolean"},
    Kind.UUID: {"type": "string", "format": "uuid"},
    Kind.DATE: {"type": "string", "format": "date"},
    Kind.TIME: {"type": "string", "format": "date-time"},
    Kind.JSON: {},
}
_PARAMETERS: dict[Kind, Any] = {
    Kind.TEXT: str,
    Kind.INTEGER: Annotated[int, Field(json_schema_extra={"format": "int64"})],
    Kind.FLOAT: float,
    Kind.DECIMAL: Decimal,
    Kind.BOOLEAN: bool,
    Kind.UUID: UUID,
    Kind.DATE: date,
    Kind.TIME: AwareDatetime,
}


def readable(column: Column) -> tuple[Column, str]:
    """A column of any type as one of ours, and the expression that gives it."""
    name = quote(column.name)
    if not isinstance(column, OtherColumn):
        return column, name
    kind, template = _OTHER_TYPES.get(column.type, (Kind.TEXT, "{}::text"))
    if column.type.endswith("[]"):
        kind, template = _OTHER_TYPES["json"]
    return Column(column.name, kind, column.optional), template.format(name)


def spelled(column: Column, is_id: bool) -> str:
    """An expression whose JSON any parser reads exactly."""
    name = quote(column.name)
    if column.kind is Kind.DECIMAL or (column.kind is Kind.INTEGER and is_id):
        return f"{name}::text"
    if column.kind is Kind.INTEGER:
        is_safe = f"{name} BETWEEN -{MAX_SAFE_INTEGER} AND {MAX_SAFE_INTEGER}"
        return f"CASE WHEN {is_safe} THEN to_json({name}) ELSE to_json({name}::text) END"
    if column.kind is Kind.TIME:  # to_char gives null for infinity
        return f"coalesce(replace(to_char({name}, '{_TIME_FORMAT}'), '.000000', ''), {name}::text)"
    return name


def json_schema(column: Column, is_id: bool) -> dict[str, Any]:
    schema = _DIGITS if is_id and column.kind is Kind.INTEGER else _SCHEMAS[column.kind]
    return {"anyOf": [schema, {"type": "null"}]} if column.optional else schema


def parameter_type(column: Column) -> Any:
    """A pydantic type that gives the stored form, and refuses what PostgreSQL would refuse."""
    return Annotated[_PARAMETERS[column.kind], AfterValidator(to_stored(column))]


def json_object(members: Mapping[str, str]) -> str:
    """From names that need no escaping, and values that are JSON already."""
    return "{" + ",".join(f'"{name}":{value}' for name, value in members.items()) + "}"


def json_response(content: Any, status: int = 200) -> Response:
    """Text is taken to be JSON already."""
    body = content if isinstance(content, str) else to_json(content)
    return Response(body, status, media_type="application/json")
