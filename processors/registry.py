"""Records in Schema Registry framing. Each schema is fetched, and made into a reader, once."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.common.serde import SubjectNameStrategyType
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from httpx2 import HTTPError

from inorder.processors.avro import AvroReader
from inorder.processors.opening import Headers
from inorder.processors.protobuf import ProtobufReader
from inorder.schemas import InvalidEventError, Protobuf, Settings, Stream
from inorder.schemas.errors import UnreachableError
from inorder.schemas.formats import Debezium, JsonSchema
from inorder.schemas.rows import printable

Read = Callable[[bytes], tuple[Any, str | None]]

_FRAME_BYTES = {0: 5, 1: 17}  # by the first byte: an ID follows, or a GUID
_NOT_FOUND = range(40400, 40500)  # the registry's own codes, which a proxy's 404 lacks
_MISS_S = 2.0
_MAX_READERS = 10_000
_CLIENT = {"timeout": 3, "max.retries": 2, "retries.wait.ms": 100, "retries.max.wait.ms": 500}
_BY_TOPIC = {"subject.name.strategy.type": SubjectNameStrategyType.TOPIC}
_DECLARED = {"AVRO": "Avro()", "JSON": "JsonSchema()", "PROTOBUF": "Protobuf(message)"}


class _MissingError(Exception):
    pass


class RegistryUnframer:
    """Raises `UnreachableError` while the registry cannot say, so that no record is blamed."""

    def __init__(self, stream: Stream[Any], settings: Settings) -> None:
        self._stream, self._topic = stream, stream.source_topic(settings.namespace)
        self._client = SchemaRegistryClient({"url": settings.schema_registry, **_CLIENT})
        self._readers: dict[bytes, Read] = {}
        self._misses: dict[bytes, float] = {}
        encoding = stream.encoding
        self._protobuf = ProtobufReader(stream) if isinstance(encoding, Protobuf) else None
        self._type = (
            "PROTOBUF" if self._protobuf else "JSON" if encoding == JsonSchema() else "AVRO"
        )

    def read(self, data: bytes, headers: Headers, part: str = "value") -> tuple[Any, str | None]:
        if headers and (given := headers.get(f"__{part}_schema_id")):
            data = given + data
        size = _FRAME_BYTES.get(data[0], 0) if data else 0
        if not size or len(data) < size:
            raise InvalidEventError(
                f"the {part} has no schema ID, in front of it or in a header; write it with a "
                "Schema Registry serializer, or remove format= if the topic holds plain JSON"
            )
        frame = data[:size]
        read = self._readers.get(frame) or self._reader(frame, part)
        try:
            return read(data[size:])
        except (InvalidEventError, UnreachableError):
            raise
        except Exception as error:
            kind = type(self._stream.encoding).__name__
            raise InvalidEventError(printable(f"not readable as {kind}: {error!r}")) from None

    def finish_batch(self) -> None:
        """A miss outlasts every try at its batch, and then lapses: the ID may yet be given out."""
        recent = time.monotonic() - _MISS_S
        for frame in [frame for frame, at in self._misses.items() if at < recent]:
            del self._misses[frame]
            self._readers.pop(frame, None)
        if len(self._readers) > _MAX_READERS:
            self._readers.clear()

    def _reader(self, frame: bytes, part: str) -> Read:
        name = str(UUID(bytes=frame[1:])) if frame[0] else int.from_bytes(frame[1:])
        try:
            with _asking():
                schema = self._fetch(name, part)
                references = list(self._references(schema))
        except _MissingError:
            self._misses[frame] = time.monotonic()
            read = (
                self._protobuf.reader(None)
                if self._protobuf
                else _refusal(f"the registry has no schema {name}; check INORDER_SCHEMA_REGISTRY")
            )
        else:
            try:
                read = self._compile(schema, references, frame, part)
            except Exception as error:
                read = _refusal(printable(f"the schema {name} is not readable: {error!r}"))
        self._readers[frame] = read
        return read

    def _fetch(self, name: int | str, part: str) -> Schema:
        form = "serialized" if self._protobuf else None
        if isinstance(name, int):
            if name >= 2**31:  # registries cannot parse it, and answer as if there were no such API
                raise _MissingError
            return self._client.get_schema(name, f"{self._topic}-{part}", form)
        try:
            return self._client.get_schema_by_guid(name, form)
        except SchemaRegistryError as error:
            if error.http_status_code == 404:  # older ones have no GUIDs
                raise _MissingError from None
            raise

    def _references(self, schema: Schema, depth: int = 0) -> Iterator[str]:
        """The Avro schemas that it refers to, each after those that it needs."""
        for each in schema.references or () if self._type == "AVRO" and depth < 50 else ():
            found = self._client.get_version(str(each.subject), each.version or "latest", True)
            yield from self._references(found.schema, depth + 1)
            yield str(found.schema.schema_str)

    def _compile(self, schema: Schema, references: list[str], frame: bytes, part: str) -> Read:
        kind, text = schema.schema_type or "AVRO", str(schema.schema_str)
        if self._protobuf and kind == "PROTOBUF":
            return self._protobuf.reader(text)
        if kind != self._type and (part == "value" or kind == "PROTOBUF"):
            return _refusal(f"the record's schema is {kind}; set format={_DECLARED.get(kind)}")
        context, ruled = (
            SerializationContext(self._topic, MessageField(part)),
            schema.rule_set is not None,
        )
        if kind == "JSON":
            title = json.loads(text).get("title")
            if not ruled:
                return lambda payload: (payload, title)  # the model is what judges it
            check = JSONDeserializer(None, schema_registry_client=self._client, conf=_BY_TOPIC)
            return _under_rules(lambda payload: (check(frame + payload, context), title))
        avro = AvroReader(text, references, connect=isinstance(self._stream.format, Debezium))
        if not ruled:
            return avro.read
        apply = AvroDeserializer(self._client, conf=_BY_TOPIC)
        return _under_rules(lambda payload: avro.reread(apply(frame + payload, context)))


def _under_rules(read: Read) -> Read:
    """Rules, such as decryption, are run by confluent-kafka's deserializers, which are slow."""

    def asking(payload: bytes) -> tuple[Any, str | None]:
        with _asking():
            return read(payload)

    return asking


def _refusal(reason: str) -> Read:
    def refuse(_: bytes) -> tuple[Any, str | None]:
        raise InvalidEventError(reason)

    return refuse


@contextmanager
def _asking() -> Iterator[None]:
    """Raises `_MissingError` for what the registry says that it does not have."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code in _NOT_FOUND:
            raise _MissingError from None
        status = error.http_status_code
        cure = "; check the user in INORDER_SCHEMA_REGISTRY" if status in (401, 403) else ""
        cure = cure or f": {printable(str(error.error_message)[:200])}"
        raise UnreachableError(f"The Schema Registry answers with status {status}{cure}.") from None
    except (HTTPError, json.JSONDecodeError) as error:
        kind = type(error).__name__
        raise UnreachableError(f"The Schema Registry does not answer ({kind}).") from None
