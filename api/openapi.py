"""What OpenAPI says of each route, beyond the parameters that FastAPI finds by itself."""

import json
from typing import Any

from inorder.api.intake import IDEMPOTENCY_KEY, MAX_BODY_BYTES, MAX_EVENTS, Slot
from inorder.api.listings import Listing
from inorder.api.reads import Route
from inorder.api.writes import MAX_KEY_LENGTH, Writer
from inorder.schemas.json_schema import record_schema

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_IDS = {"type": "array", "items": _TEXT}
_PROBLEM = {
    "type": "object",
    "required": ["detail"],
    "properties": {
        "detail": _TEXT,
        "field": _TEXT,
        "index": {"type": "integer", "description": "The event's place in its array, from 0."},
        "ids": _IDS,
        "refused": {"type": "array", "items": {"type": "integer"}},
    },
}
_FAILURES = {
    401: "No valid token.",
    403: "The other token, or a request from a foreign web page.",
    404: "The key has no row.",
    409: "The events at `refused` are dead letters. The others are applied.",
    413: f"Over {MAX_BODY_BYTES:,} bytes or {MAX_EVENTS:,} events. Nothing was sent.",
    415: "The body is not `application/json`.",
    422: "Invalid; `field` says where. Nothing was sent.",
    503: "Kafka or PostgreSQL cannot serve this now. Repeat the request after `Retry-After`.",
}


class Description:
    """Collects what `complete` adds to FastAPI's document."""

    def __init__(self, *, needs_tokens: bool) -> None:
        self._needs_tokens = needs_tokens
        self._schemas: Json = {"Problem": _PROBLEM}
        self._paths: Json = {}

    def complete(self, document: Json) -> Json:
        schemes = {right: {"type": "http", "scheme": "bearer"} for right in ("read", "write")}
        components = document.get("components", {})
        schemas = components.get("schemas", {}) | self._schemas
        return document | {
            "paths": self._paths | document["paths"],
            "components": {"schemas": schemas, "securitySchemes": schemes},
        }

    def of_read(self, route: Route) -> Json:
        """The keywords with which FastAPI should add the route."""
        answer = self._row(route.listing)
        if route.is_paged:
            answer = _object(rows=_array(answer), next={"type": ["string", "null"]})
        return {
            "operation_id": route.name,
            "name": route.name,
            "tags": ["tables"],
            "responses": {200: _response("The rows as they are now.", answer), **_failures(404)},
            "openapi_extra": self._security("read"),
        }

    def add_write(self, path: str, writer: Writer) -> None:
        event = self._event(writer)
        body = {"anyOf": [event, _array(event) | {"maxItems": MAX_EVENTS}]}
        state = _object(**{table.name: _array(self._row(table)) for table in writer.applier.shown})
        accepted = _object(ids=_IDS)
        accepted["properties"]["detail"] = _TEXT
        parameters = [{"name": "wait", "in": "query", "schema": _TEXT | {"enum": ["applied"]}}]
        if writer.intake.makes_ids:
            key = _TEXT | {"minLength": 1, "maxLength": MAX_KEY_LENGTH}
            parameters.append({"name": IDEMPOTENCY_KEY, "in": "header", "schema": key})
        operation = {
            "operationId": f"publish_{writer.stream.name.replace('-', '_')}",
            "summary": f"Publish to {writer.stream.name}",
            "tags": ["streams"],
            "responses": {
                200: _response(
                    "With `wait=applied`: the events are in the tables. An earlier event that is "
                    "still on its way can revise `state`.",
                    _object(ids=_IDS, state=state),
                ),
                202: _response("Kafka has the events, and they will be applied.", accepted),
                **_failures(409, 413, 415),
            },
            "parameters": parameters,
            "requestBody": {"required": True, "content": _content(body)},
        }
        self._paths[path] = {"post": operation | self._security("write")}

    def _security(self, right: str) -> Json:
        return {"security": [{right: []}]} if self._needs_tokens else {}

    def _row(self, listing: Listing) -> Json:
        self._schemas[f"{listing.name}.row"] = listing.row_schema
        return {"$ref": f"{_SCHEMAS}{listing.name}.row"}

    def _event(self, writer: Writer) -> Json:
        # Under the stream's name, because two streams may have different models of one name.
        prefix, intake = f"{writer.stream.name}.", writer.intake
        text = json.dumps(record_schema(writer.stream))
        schema = json.loads(text.replace('"#/$defs/', f'"{_SCHEMAS}{prefix}'))
        del schema["$schema"]
        models = schema.pop("$defs", {}) | {"event": schema}
        self._schemas |= {prefix + name: model for name, model in models.items()}
        for slot in filter(None, (intake.time, intake.id if intake.makes_ids else None)):
            self._make_optional(schema, slot)
        return {"$ref": f"{_SCHEMAS}{prefix}event"}

    def _make_optional(self, schema: Json, slot: Slot) -> None:
        *parents, last = slot.paths[0]
        for parent in parents:
            schema = self._resolved(schema).get("properties", {}).get(parent, {})
        if last in (required := self._resolved(schema).get("required", [])):
            required.remove(last)

    def _resolved(self, schema: Json) -> Json:
        found: Json = self._schemas.get(schema.get("$ref", "").removeprefix(_SCHEMAS), schema)
        return found


def _object(**properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _response(description: str, schema: Json) -> Json:
    return {"description": description, "content": _content(schema)}


def _failures(*statuses: int) -> dict[int, Json]:
    problem = {"$ref": f"{_SCHEMAS}Problem"}
    return {s: _response(_FAILURES[s], problem) for s in sorted((401, 403, 422, 503, *statuses))}
