"""Takes the records' values out of what kcat and Kafka's console consumers print."""

import json
import re
from dataclasses import replace

from inorder.producers.files.columns import Headings
from inorder.producers.files.jsons import decode_extent, fields_of
from inorder.producers.files.reading import Chunk
from inorder.schemas.columns import Kind
from inorder.schemas.nested import dump

_KCAT = {"topic", "partition", "offset", "payload"}
_AFTER_KEY = ("\t", ":", "|")
_AVRO_TYPES = ("boolean", "bytes", "double", "float", "int", "long", "string")
_AVRO_UNION = re.compile(rf':\s*\{{\s*"({"|".join(_AVRO_TYPES)})"\s*:')


def is_dump(start: str, headings: Headings) -> bool:
    """Whether the first JSON value has a key or an envelope, or values are in Avro's JSON."""
    line = start.partition("\n")[0].strip()
    value = _value(line, headings)
    return bool(fields_of(value)) and (value != line or bool(_AVRO_UNION.search(start)))


def values_of(batch: Chunk, headings: Headings) -> Chunk:
    """A line in which no value is found stays as it is, to be refused as a bad row."""
    values = (_value(line.decode(), headings) for line in batch.records)
    return replace(batch, records=[_without_unions(value, headings) for value in values])


def _value(line: str, headings: Headings) -> str:
    if fields := fields_of(line):
        if fields.keys() >= _KCAT and not headings.find("payload"):
            payload = fields["payload"]
            return payload if isinstance(payload, str) else dump(payload).decode()
        return line
    end = line.rfind("\t") + 1
    while (start := line.find("{", end)) >= 0:  # a key may be JSON too
        try:
            end = decode_extent(line, start)[1]
        except (json.JSONDecodeError, RecursionError):
            return line
        if end == len(line) and line[:start].endswith(_AFTER_KEY):
            return line[start:]
    return "null" if line.endswith(tuple(f"{mark}null" for mark in _AFTER_KEY)) else line


def _without_unions(value: str, headings: Headings) -> bytes:
    """Avro's JSON writes an optional number as `{"long": 1}`."""
    fields = fields_of(value) if _AVRO_UNION.search(value) else {}
    unwrapped = {
        name: item[branch]
        for name, item in fields.items()
        if isinstance(item, dict) and len(item) == 1
        if (target := headings.find(name)) and target.column.kind is not Kind.JSON
        if not target.validated
        for branch in item.keys() & _AVRO_TYPES
    }
    return dump(fields | unwrapped) if unwrapped else value.encode()
