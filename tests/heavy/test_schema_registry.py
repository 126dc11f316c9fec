"""A real Schema Registry: Apicurio's, through its Confluent API, with Confluent's serializers."""

import json
import tarfile
from decimal import Decimal
from typing import Annotated

import httpx2
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from pydantic import create_model

from inorder.processors.formats import decoder_for
from inorder.schemas import Avro, JsonSchema, Protobuf, Record, Settings, Stream
from inorder.stack.folder import LOOPBACK, port_for
from inorder.stack.install import cache_folder, java
from inorder.stack.process import Process
from tests.heavy.maven import fetched
from tests.inputs.reading import TEN, TEN_MS, column, reason, record
from tests.unit.test_registry_formats import (
    AT_TEN,
    BASE,
    PAYMENT,
    Named,
    Paid,
    avro,
    avro_record,
    logical,
)

ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    (archive,) = fetched("apicurio", ARTIFACT, "copy", f"-Dartifact={ARTIFACT}").glob("*.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    port, (jar,) = port_for(folder, "registry"), folder.glob("*runner.jar")
    options = f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={port}", "-Xmx400m"
    server = Process("Apicurio", [java(cache_folder()), *options, "-jar", jar], folder / "log")
    address = f"http://{LOOPBACK}:{port}/apis/ccompat/v6"

    def answers():
        try:
            return httpx2.get(f"{address}/subjects").is_success
        except httpx2.HTTPError:
            return False

    try:
        server.start()
        server.wait_until(answers)
        yield address
    finally:
        server.kill()


def stream_of(url, encoding, **fields):
    stream = Stream("s", create_model("Model", __base__=Named, **fields), format=encoding)
    return stream, {"decoder": decoder_for(stream, Settings(schema_registry=url))}


def registered(url, text, kind):
    client = SchemaRegistryClient({"url": url})
    return b"\0" + client.register_schema(f"{kind}-value", Schema(text, kind)).to_bytes(4)


def test_avro_with_its_id_in_front_or_in_a_header(url):
    schema = avro_record("Sale", **BASE, amount=logical("decimal", "bytes", precision=9, scale=2))
    context = SerializationContext("sales", MessageField.VALUE)
    serialize = AvroSerializer(
        SchemaRegistryClient({"url": url}), json.dumps(schema), conf=BY_TOPIC
    )
    value = serialize(AT_TEN | {"amount": Decimal("19.90")}, context)
    stream, options = stream_of(url, Avro(), amount=Decimal)
    given = value, record(value[5:], __value_schema_id=value[:5])
    assert column(stream, "amount", *given, **options) == [Decimal("19.90")] * 2
    assert "has no schema 9999" in reason(stream, b"\0" + (9999).to_bytes(4) + b"x", **options)


def test_bytes_that_only_look_like_a_frame_do_not_stall_the_stream(url):
    stream, options = stream_of(url, Avro())
    for value in b"\0\xff\xff\xff\xffx", b"\1" + b"x" * 20:
        assert "has no schema" in reason(stream, value, **options)


def test_nanoseconds(url):
    schema = avro_record("Tick", event_id="string", event_time=logical("timestamp-nanos"))
    schema["fields"].append({"name": "note", "type": ["null", "string"]})
    body = avro(schema, {"event_id": "e", "event_time": TEN_MS * 10**6 + 999, "note": None})
    stream, options = stream_of(url, Avro())
    frame = registered(url, json.dumps(schema), "AVRO")
    assert column(stream, "event_time", frame + body, **options) == [TEN]


def test_json_schema(url):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Sale"}
    client, context = SchemaRegistryClient({"url": url}), SerializationContext("j", "value")
    value = JSONSerializer(json.dumps(schema), client, conf=BY_TOPIC)(AT_TEN, context)
    stream, options = stream_of(url, JsonSchema(), kind=Annotated[str, Record.TYPE])
    assert column(stream, "kind", value, **options) == ["Sale"]
    assert "set format=" in reason(Stream("s", Named), value)


def test_the_registry_says_which_protobuf_message_an_index_means(url):
    fields = "{ string event_id = 1; int64 event_time = 2; int64 cents = 3; }"
    text = f'syntax = "proto3"; package shop; message Refunded {fields} message Paid {fields}'
    frame = registered(url, text, "PROTOBUF")
    stream, options = stream_of(url, Protobuf(Paid), cents=int)
    assert column(stream, "cents", frame + b"\2\2" + PAYMENT, **options) == [500]
    assert "'shop.Refunded'" in reason(stream, frame + b"\0" + PAYMENT, **options)
