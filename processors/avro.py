"""Reads Avro into values that JSON can hold faithfully."""

import json
from base64 import b64encode
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.read import LOGICAL_READERS

from inorder.schemas import connect as connect_types
from inorder.schemas.times import from_epoch
from inorder.schemas.values import Convert

_OURS = "inorder"
"""A logical type whose reader is in the schema itself, under this name."""


def _read_ours(value: Any, schema: Any, _: Any) -> Any:
    return schema[_OURS](value)


for _type in "int", "long", "float", "bytes", "fixed", "record":
    LOGICAL_READERS[f"{_type}-{_OURS}"] = _read_ours


def base64(value: bytes) -> str:
    return b64encode(value).decode()


def shortest(value: float) -> float:
    """The 32-bit float as it was written: 19.9, not 19.899999618530273."""
    return float(str(np.float32(value)))


_BY_TYPE: dict[str, Convert] = {"bytes": base64, "fixed": base64, "float": shortest}
_BY_LOGICAL_TYPE: dict[Any, Convert] = {
    "timestamp-nanos": partial(from_epoch, unit="ns"),
    "local-timestamp-nanos": lambda nanos: from_epoch(nanos, "ns").replace(tzinfo=None),
}


class AvroReader:
    """Reads with the writer's schema. With `connect`, it decodes Kafka Connect's types too."""

    def __init__(self, text: str, references: Sequence[str], *, connect: bool) -> None:
        self._connect = connect
        sources = [json.loads(each) for each in dict.fromkeys([*references, text])]
        self._schema, self._names = _parsed([self._adapted(each) for each in sources])
        self._as_written, _ = _parsed([self._adapted(each, convert=False) for each in sources])

    def read(self, payload: bytes) -> tuple[Any, str | None]:
        """The value and its record's name. A schema may be a union of records."""
        holder: Any = schemaless_reader(BytesIO(payload), self._schema, None)
        value = holder["value"]
        if len(self._names) == 1:
            return value, self._names[0]
        branch: Any = payload[0] >> 1
        if payload[0] > 127:
            branch = schemaless_reader(BytesIO(payload), "long", None)
        return value, self._names[branch]

    def reread(self, value: Any) -> tuple[Any, str | None]:
        """As `read`, for what another deserializer has read."""
        schemaless_writer(written := BytesIO(), self._as_written, {"value": value})
        return self.read(written.getvalue())

    def _adapted(self, node: Any, convert: bool = True) -> Any:
        """Without defaults, which reading does not need and many schemas have wrong."""
        if isinstance(node, list):
            return [self._adapted(branch, convert) for branch in node]
        if isinstance(node, str):
            return self._adapted({"type": node}) if convert and node in _BY_TYPE else node
        node = {key: value for key, value in node.items() if key != "default"}
        if not isinstance(kind := node["type"], str):
            return self._adapted(kind, convert)
        for key in node.keys() & {"items", "values"}:
            node[key] = self._adapted(node[key], convert)
        if "fields" in node:
            node["fields"] = [
                {"name": field["name"], "type": self._adapted(field["type"], convert)}
                for field in node["fields"]
            ]
        logical = node.get("logicalType")
        if not convert or f"{kind}-{logical}" in LOGICAL_READERS:
            return node
        read = _BY_LOGICAL_TYPE.get(logical) or _BY_TYPE.get(kind)
        if self._connect:
            read = connect_types.named(node.get("connect.name")) or read
        return node | {"logicalType": _OURS, _OURS: read} if read else node


def _parsed(sources: list[Any]) -> tuple[Any, list[str | None]]:
    """The last schema, which may use the types of those before it, and its branches' names.

    It becomes the one field of a record, which adds no byte. Only a record carries named types.
    """
    named: dict[str, Any] = {}
    *references, last = sources
    for reference in references:
        parse_schema(reference, named)
    holder = {"type": "record", "name": "_Holder", "fields": [{"name": "value", "type": last}]}
    parsed: Any = parse_schema(holder, named)
    top = parsed["fields"][0]["type"]
    branches = top if isinstance(top, list) else [top]
    return parsed, [each.get("name") if isinstance(each, dict) else each for each in branches]
