"""Avro, Protobuf and JSON Schema records, written by confluent-kafka's own serializers."""

import json
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.type_pb2 import EnumValue

from inorder.processors.formats import decoder_for
from inorder.schemas import Avro, Event, InorderError, Settings, Stream
from tests.inputs.reading import running_registry
from tests.support.events import START, event
from tests.support.pipeline import eventually

DECLARATION = """
from decimal import Decimal
from google.protobuf.type_pb2 import EnumValue
from pydantic import BaseModel
from inorder.schemas import *
class Sale(Event):
    amount: Decimal
class Named(BaseModel):
    name: str
    number: int
def total(name, field):
    return {name: Totals(columns={"total": Sum(field)})}
avro = Stream("avro", Sale, format=Avro(), tables=total("avro", "amount"))
checked = Stream("checked", Sale, format=JsonSchema(), tables=total("checked", "amount"))
proto = Stream("proto", Named, format=Protobuf(EnumValue), id="name", time=Record.TIMESTAMP,
    tables=total("proto", "number"))
"""
AVRO = {
    "type": "record",
    "name": "Sale",
    "fields": [
        {"name": "event_id", "type": "string"},
        {"name": "event_time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {
            "name": "amount",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 20},
        },
    ],
}


@pytest.fixture
def registry():
    with running_registry() as server:
        yield server


def test_all_three_formats_wait_out_a_registry_outage(make_pipeline, registry, tmp_path):
    (declared := tmp_path / "formats.py").write_text(DECLARATION)
    pipeline = make_pipeline(streams=str(declared), schema_registry=registry.url).migrate(
        partitions=1
    )
    client, amount = SchemaRegistryClient({"url": registry.url}), Decimal("0.12345678901234567891")
    written = {
        "avro": (
            AvroSerializer(client, json.dumps(AVRO)),
            lambda n: event(amount=amount) | {"event_time": START},
        ),
        "checked": (
            JSONSerializer('{"title": "Sale", "type": "object"}', client),
            lambda n: event(amount=str(amount)),
        ),
        "proto": (
            ProtobufSerializer(EnumValue, client),
            lambda n: EnumValue(name=f"e{n}", number=n),
        ),
    }
    for stream, (serialize, make) in written.items():
        context = SerializationContext(pipeline.topic(stream), MessageField.VALUE)
        good = [serialize(make(n), context) for n in range(3)]
        bad = [b"{}", good[0][:5] + b"\xff\xff\xff", b"\0\0\0\1\0" + good[0][5:] + b"\xff"]
        pipeline.publish(stream, good[:1] + bad + good, partition=0)

    outages = [
        lambda request: request.answer(503, {"error_code": 50001, "message": "down"}),
        lambda request: request.answer(200, b"<html>a proxy's page</html>"),
        lambda request: request.connection.close(),
    ]
    registry.outage = outages[0]
    with pipeline.running():
        for registry.outage in outages:
            registry.refused = 0
            eventually(lambda: registry.refused >= 3 or pipeline.failures)
        assert pipeline.value("SELECT total FROM avro") == 0
        registry.outage = None
        pipeline.wait()
    assert [pipeline.value(f"SELECT total FROM {name}") for name in written] == [
        3 * amount,
        3 * amount,
        3,
    ]
    assert pipeline.query(
        "SELECT stream, array_agg(kafka_offset ORDER BY kafka_offset) AS at "
        "FROM dead_letters GROUP BY 1 ORDER BY 1"
    ) == [{"stream": name, "at": [1, 2, 3]} for name in written]


def test_a_format_without_a_registry_says_what_to_set():
    with pytest.raises(InorderError, match="INORDER_SCHEMA_REGISTRY"):
        decoder_for(Stream("s", Event, format=Avro()), Settings())
