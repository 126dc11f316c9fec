"""The OpenAPI document, which follows the declared streams and tables."""

import json
from collections.abc import Mapping
from typing import Any

from inorder.api.bodies import BODY_TIMEOUT_S
from inorder.api.intake import IDEMPOTENCY_KEY, MAX_BODY_BYTES, MAX_EVENTS
from inorder.api.listings import Listing
from inorder.api.reads import Route
from inorder.api.writes import MAX_KEY_LENGTH, Writer
from inorder.producers.records import why_unwritable
from inorder.producers.slots import Slot
from inorder.schemas.json_schema import record_schema

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_PROBLEM = {
    "type": "object",
    "required": ["detail"],
    "properties": {
        "detail": _TEXT,
        "field": _TEXT,
        "index": {"type": "integer", "description": "The event's place in its array, from 0."},
        "ids": _TEXTS,
        "refused": {"type": "array", "items": {"type": "integer"}},
    },
}
_FAILURES = {
    401: "No valid token.",
    403: "The other token, or a request from a foreign web page.",
    404: "The key has no row.",
    408: f"The body took over {BODY_TIMEOUT_S} s to arrive. Nothing was sent.",
    409: "The events at `refused` are dead letters. The others are applied.",
    413: f"Over {MAX_BODY_BYTES:,} bytes or {MAX_EVENTS:,} events. Nothing was sent.",
    415: "The body is not `application/json`.",
    422: "Invalid; `field` says where. Nothing was sent.",
    503: "Kafka or PostgreSQL cannot serve this now. Repeat the request after `Retry-After`.",
}


def describe(
    writers: Mapping[str, Writer], routes: list[Route], missing: list[str], *, needs_tokens: bool
) -> Json:
    """`missing` names the tables whose columns are not known yet."""
    described = _Description(needs_tokens)
    reads = {route.path: {"get": described.read(route)} for route in routes}
    writes = {
        path: {"post": described.write(writer)}
        for path, writer in writers.items()
        if not why_unwritable(writer.stream)
    }
    info = {"title": "inorder", "version": "1"}
    if missing:
        info["description"] = (
            f"Left out until PostgreSQL can tell their columns: `{'`, `'.join(missing)}`."
        )
    schemes = {right: {"type": "http", "scheme": "bearer"} for right in ("read", "write")}
    components = {"schemas": described.schemas, "securitySchemes": schemes}
    return {"openapi": "3.1.0", "info": info, "paths": writes | reads, "components": components}


class _Description:
    """Collects the schemas to which operations refer."""

    def __init__(self, needs_tokens: bool) -> None:
        self._needs_tokens = needs_tokens
        self.schemas: Json = {"Problem": _PROBLEM}

    def read(self, route: Route) -> Json:
        answer = self._row(route.listing)
        parameters = [
            _parameter(name, "path", route.key_types[name].json_schema())
            | {"required": True, "description": f"The `{column.name}`."}
            for name, column in route.key.items()
        ]
        if route.is_paged:
            answer = _object(rows=_array(answer), next={"type": ["string", "null"]})
            query = route.query.model_json_schema()["properties"]
            parameters += [_parameter(name, "query", schema) for name, schema in query.items()]
        return self._security("read") | {
            "operationId": route.name,
            "tags": ["tables"],
            "parameters": parameters,
            "responses": {200: _response("The rows as they are now.", answer), **_failures(404)},
        }

    def write(self, writer: Writer) -> Json:
        """Reads must have been described, for the rows that `state` has."""
        event = self._event(writer)
        body = {"anyOf": [event, _array(event) | {"maxItems": MAX_EVENTS}]}
        names = (table.name for table in writer.applier.shown)
        state = _object(**{name: _array(self._known_row(name)) for name in names})
        applied = _object(ids=_TEXTS, state=state)
        applied["properties"]["cut"] = _TEXTS | {
            "description": "Tables that `state` has a part of."
        }
        accepted = _object(ids=_TEXTS)
        accepted["properties"]["detail"] = _TEXT
        parameters = [_parameter("wait", "query", _TEXT | {"enum": ["applied"]})]
        if writer.intake.makes_ids:
            key = _TEXT | {"minLength": 1, "maxLength": MAX_KEY_LENGTH}
            parameters.append(_parameter(IDEMPOTENCY_KEY, "header", key))
        return self._security("write") | {
            "operationId": f"publish_{writer.stream.name.replace('-', '_')}",
            "summary": f"Publish to {writer.stream.name}",
            "tags": ["streams"],
            "responses": {
                200: _response(
                    "With `wait=applied`: the events are in the tables. An earlier event that is "
                    "still on its way can revise `state`.",
                    applied,
                ),
                202: _response("Kafka has the events, and they will be applied.", accepted),
                **_failures(408, 409, 413, 415),
            },
            "parameters": parameters,
            "requestBody": {"required": True, "content": _content(body)},
        }

    def _security(self, right: str) -> Json:
        return {"security": [{right: []}]} if self._needs_tokens else {}

    def _row(self, listing: Listing) -> Json:
        self.schemas[f"{listing.name}.row"] = listing.row_schema
        return self._known_row(listing.name)

    def _known_row(self, name: str) -> Json:
        is_known = f"{name}.row" in self.schemas
        return {"$ref": f"{_SCHEMAS}{name}.row"} if is_known else {"type": "object"}

    def _event(self, writer: Writer) -> Json:
        # Under the stream's name, because two streams may have different models of one name.
        prefix, intake = f"{writer.stream.name}.", writer.intake
        text = json.dumps(record_schema(writer.stream))
        schema = json.loads(text.replace('"#/$defs/', f'"{_SCHEMAS}{prefix}'))
        del schema["$schema"]
        models = schema.pop("$defs", {}) | {"event": schema}
        self.schemas |= {prefix + name: model for name, model in models.items()}
        for slot in filter(None, (intake.time, intake.id if intake.makes_ids else None)):
            for member in schema.get("anyOf", [schema]):
                self._make_optional(member, slot)
        return {"$ref": f"{_SCHEMAS}{prefix}event"}

    def _make_optional(self, schema: Json, slot: Slot) -> None:
        *parents, last = slot.paths[0]
        for parent in parents:
            schema = self._resolved(schema).get("properties", {}).get(parent, {})
        if last in (required := self._resolved(schema).get("required", [])):
            required.remove(last)

    def _resolved(self, schema: Json) -> Json:
        found: Json = self.schemas.get(schema.get("$ref", "").removeprefix(_SCHEMAS), schema)
        return found


def _parameter(name: str, place: str, schema: Json) -> Json:
    """Without the titles and null defaults that pydantic adds."""
    plain = {key: value for key, value in schema.items() if key != "title" and value is not None}
    return {"name": name, "in": place, "schema": plain}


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
