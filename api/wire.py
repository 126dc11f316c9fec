"""How a column's values are spelled in answers, and read from URLs."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

from fastapi import Response
from pydantic import AfterValidator, AwareDatetime, Field
from pydantic_core import to_json

from inorder.schemas.columns import Column, Kind
from inorder.schemas.values import to_stored

MAX_SAFE_INTEGER = 2**53 - 1  # past it, JavaScript rounds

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


def speller(column: Column, is_id: bool) -> Callable[[Any], Any] | None:
    """What turns a value that is not null into one that any JSON parser reads exactly."""
    if column.kind is Kind.INTEGER:
        return str if is_id else lambda n: n if abs(n) <= MAX_SAFE_INTEGER else str(n)
    return "{:f}".format if column.kind is Kind.DECIMAL else None


def json_schema(column: Column, is_id: bool) -> dict[str, Any]:
    schema = _DIGITS if is_id and column.kind is Kind.INTEGER else _SCHEMAS[column.kind]
    return {"anyOf": [schema, {"type": "null"}]} if column.optional else schema


def parameter_type(column: Column) -> Any:
    """A pydantic type that gives the stored form, and refuses what PostgreSQL would refuse."""
    return Annotated[_PARAMETERS[column.kind], AfterValidator(to_stored(column))]


def json_response(content: Any, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")
