"""Reads Protobuf with generated classes. One type of message is never read as another."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from operator import attrgetter
from typing import Any

from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from inorder.processors.avro import base64, shortest
from inorder.processors.opening import OtherMessageError
from inorder.schemas import InvalidEventError, Protobuf, Record, Stream
from inorder.schemas.times import from_epoch
from inorder.schemas.values import Convert

Names = dict[tuple[int, ...], str]
"""A file's messages, by the indexes with which a frame points at them."""

_TOKEN = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|\bpackage\s+(?P<package>[\w.]+)\s*;|\bmessage\s+(?P<message>\w+)\s*\{|(?P<brace>[{}])"
)
_BY_TYPE: dict[int, Convert] = {Field.TYPE_BYTES: base64, Field.TYPE_FLOAT: shortest}
_as_dict = partial(
    MessageToDict, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
)


class ProtobufReader:
    def __init__(self, stream: Stream[Any]) -> None:
        assert isinstance(stream.encoding, Protobuf)
        self._classes = {each.DESCRIPTOR.full_name: each for each in stream.encoding.messages}
        self._file = stream.encoding.messages[0].DESCRIPTOR.file
        self._by_name = Record.TYPE in stream.origins.values()

    def reader(self, schema: str | None) -> Callable[[bytes], tuple[Any, str]]:
        """For what follows a schema's ID. Without the schema, the classes' own file stands in."""
        own = FileDescriptorProto.FromString(self._file.serialized_pb)
        names = dict(_described(own, own.package)) if schema is None else _names(schema)
        ours = {index: self._class(name) for index, name in names.items()}

        def read(payload: bytes) -> tuple[Any, str]:
            if payload[:1] == b"\0":  # short for the first message
                index: tuple[int, ...] = (0,)
                payload = payload[1:]
            else:
                frame = SchemaId("PROTOBUF")
                payload = frame.from_bytes(BytesIO(bytes(5) + payload)).read()
                index = tuple(frame.message_indexes or ())
            if index not in names:
                raise InvalidEventError(f"the record's schema has no message at {list(index)[:9]}")
            if (message := ours[index]) is None:
                raise OtherMessageError(names[index])
            return _converter(message.DESCRIPTOR)(message.FromString(payload)), names[index]

        return read

    def _class(self, name: str) -> Any:
        """A model that asks for the type's name may be given any message that we can read."""
        if name not in self._classes and self._by_name:
            with suppress(KeyError):
                return GetMessageClass(self._file.pool.FindMessageTypeByName(name))
        return self._classes.get(name)


def _names(schema: str) -> Names:
    """A registry gives a serialized descriptor if it can, and otherwise the file's text."""
    with suppress(ValueError, DecodeError):
        file = FileDescriptorProto.FromString(b64decode(schema, validate=True))
        return dict(_described(file, file.package))
    names: Names = {}
    package = ""
    inside: list[tuple[int, ...]] = [()]
    for token in _TOKEN.finditer(schema):
        package = token["package"] or package
        if name := token["message"]:
            outer = inside[-1]
            index = (*outer, sum(known[:-1] == outer for known in names))
            names[index] = f"{names[outer]}.{name}" if outer else name
            inside.append(index)
        elif token["brace"] == "{":
            inside.append(inside[-1])
        elif token["brace"]:
            inside.pop()
    return {index: f"{package}.{name}".lstrip(".") for index, name in names.items()}


def _described(owner: Any, prefix: str, at: tuple[int, ...] = ()) -> Iterator[Any]:
    for number, message in enumerate(owner.nested_type if at else owner.message_type):
        name = f"{prefix}.{message.name}".lstrip(".")
        yield (*at, number), name
        yield from _described(message, name, (*at, number))


@cache
def _converter(descriptor: Any) -> Convert:
    """Gives what `MessageToDict` does, several times quicker."""
    if descriptor.full_name == "google.protobuf.Timestamp":
        return lambda at: from_epoch(at.seconds * 10**9 + at.nanos, "ns")
    if descriptor.full_name.startswith("google.protobuf.") or not descriptor.fields:
        return _as_dict
    plan = [(f.name, attrgetter(f.name), f.has_presence, _for_field(f)) for f in descriptor.fields]

    def convert(message: Any) -> dict[str, Any]:
        return {
            name: change(get(message)) if change else get(message)
            for name, get, optional, change in plan
            if not optional or message.HasField(name)
        }

    return convert


def _for_field(field: Any) -> Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        item = _for_value(field.message_type.fields_by_name["value"]) or (lambda value: value)
        return lambda pairs: {key: item(value) for key, value in pairs.items()}
    change = _for_value(field)
    if field.is_repeated:
        return (lambda values: list(map(change, values))) if change else list
    return change


def _for_value(field: Any) -> Convert | None:
    if field.message_type:
        return lambda message: _converter(message.DESCRIPTOR)(message)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64):
        return str
    return _BY_TYPE.get(field.type)
