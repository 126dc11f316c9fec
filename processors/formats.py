"""Records in Schema Registry framing, read by confluent-kafka's own deserializers."""

import io
import json
from contextlib import suppress
from typing import Any

from confluent_kafka.serialization import MessageField, SerializationContext
from pydantic_core import to_json

from inorder.processors.decode import Decoder, Unframe
from inorder.schemas import Avro, InorderError, InvalidEventError, Protobuf, Settings, Stream
from inorder.schemas.errors import UnreachableError
from inorder.schemas.rows import printable

_NOT_FOUND = 40403  # the registry's code for a schema ID that it does not know
_FRAME = 5  # a zero, then the schema's ID


def decoder_for(stream: Stream[Any], settings: Settings) -> Decoder:
    if stream.format is None:
        return Decoder(stream)
    if not settings.schema_registry:
        raise InorderError(f"{stream.name} needs a Schema Registry; set INORDER_SCHEMA_REGISTRY.")
    try:
        return Decoder(stream, _unframer(stream, settings))
    except ImportError as error:
        raise InorderError(
            f"{stream.name} needs the `registry` extra ({error}); install inorder[registry]."
        ) from None


def _unframer(stream: Stream[Any], settings: Settings) -> Unframe:
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError
    from httpx2 import HTTPError

    client = SchemaRegistryClient({"url": settings.schema_registry, "timeout": 3, "max.retries": 0})
    deserialize = _deserializer(stream, client)
    context = SerializationContext(stream.source_topic(settings.namespace), MessageField.VALUE)

    def unframe(value: bytes) -> bytes:
        try:
            read = deserialize(value, context)
            return read if isinstance(read, bytes) else to_json(read, bytes_mode="base64")
        except SchemaRegistryError as error:
            if error.error_code == _NOT_FOUND:
                schema_id = int.from_bytes(value[1:_FRAME])
                raise InvalidEventError(f"the registry has no schema {schema_id}") from None
            status = error.http_status_code
            if status in (401, 403):
                raise InorderError(
                    "The Schema Registry refused us; check the user in INORDER_SCHEMA_REGISTRY."
                ) from None
            raise UnreachableError(f"The Schema Registry answers with status {status}.") from None
        except (HTTPError, json.JSONDecodeError) as error:
            if isinstance(error, json.JSONDecodeError) and error.doc.encode() == value[_FRAME:]:
                raise InvalidEventError(f"Invalid JSON: {error}") from None
            kind = type(error).__name__
            raise UnreachableError(f"The Schema Registry does not answer ({kind}).") from None
        except Exception as error:
            kind = type(stream.format).__name__
            raise InvalidEventError(printable(f"not readable as {kind}: {error!r}")) from None

    return unframe


def _deserializer(stream: Stream[Any], client: Any) -> Any:
    match stream.format:
        case Avro():
            return _avro(client)
        case Protobuf(message):
            from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
            from google.protobuf.json_format import MessageToDict

            parse = ProtobufDeserializer(
                message
            )  # the class is the schema: the registry is not asked
            return lambda value, context: MessageToDict(
                parse(value, context),
                preserving_proto_field_name=True,
                always_print_fields_with_no_presence=True,
            )
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer

    check = JSONDeserializer(None, schema_registry_client=client)

    def checked_json(value: bytes, context: Any) -> bytes:
        check(value, context)
        return value[_FRAME:]  # the text itself, so that a decimal keeps all its digits

    return checked_json


def _avro(client: Any) -> Any:
    """The deserializer spends four fifths of its time looking for rules, anew for each record.

    So once it has read a schema that has none, fastavro is called as the deserializer calls it.
    """
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from fastavro import parse_schema, schemaless_reader

    thorough = AvroDeserializer(client)
    plain: dict[bytes, Any] = {}

    def deserialize(value: bytes, context: Any) -> Any:
        frame = value[:_FRAME]
        if schema := plain.get(frame):
            with suppress(Exception):
                return schemaless_reader(io.BytesIO(value[_FRAME:]), schema, None)
        read = thorough(value, context)
        if frame not in plain and frame[0] == 0 and isinstance(read, dict):
            found = client.get_schema(int.from_bytes(frame[1:]), f"{context.topic}-value")
            is_plain = not (found.rule_set or found.references)
            plain[frame] = parse_schema(json.loads(found.schema_str)) if is_plain else None
        return read

    return deserialize
