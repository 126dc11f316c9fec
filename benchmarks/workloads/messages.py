"""The bundled events as Protobuf messages, built here so that nobody needs `protoc`."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

TEXT_FIELDS = {
    "reservations": ["event_id", "reservation_id", "user_id", "action"],
    "friend-calls": ["event_id", "friend", "caller_id", "reservation_id"],
}


@cache
def message_class(stream: str) -> Any:
    """Every field is optional, so one that is absent is null."""
    package, imports = stream.replace("-", "_"), [timestamp_pb2.DESCRIPTOR.name]
    file = FileDescriptorProto(name=f"{package}.proto", package=package, dependency=imports)
    fields = file.message_type.add(name="Event").field
    fields.add(name="event_time", number=1, type_name=".google.protobuf.Timestamp")
    for number, name in enumerate(TEXT_FIELDS[stream], 2):
        fields.add(name=name, number=number, type=FieldDescriptorProto.TYPE_STRING)
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["Event"])
