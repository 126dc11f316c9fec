"""Avro, Protobuf and JSON Schema against a stand-in registry. tests/heavy has a real one."""

import base64
import io
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import fastavro
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, type_pb2
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, create_model

from inorder.processors.formats import decoder_for
from inorder.schemas import Avro, Debezium, Event, JsonSchema, Protobuf, Record, Settings, Stream
from inorder.schemas.errors import UnreachableError
from tests.inputs.reading import TEN, TEN_MS, column, decode, reason, record, running_registry


@pytest.fixture
def registry():
    with running_registry() as server:
        yield server


def via(registry, stream):
    return {"decoder": decoder_for(stream, Settings(schema_registry=registry.url))}


def avro_record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": fields}


def avro(schema, value):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, value)
    return written.getvalue()


def logical(name, kind="long", **more):
    return {"type": kind, "logicalType": name, **more}


class Named(Event):
    event_id: str


BASE = {"event_id": "string", "event_time": logical("timestamp-millis")}
AT_TEN = {"event_id": "e", "event_time": TEN_MS}


def test_avro_values_arrive_as_they_were_written(registry):
    schema = avro_record(
        "Row",
        event_id="string",
        event_time=logical("timestamp-nanos"),
        raw=["null", "bytes"],
        ratio={"type": "array", "items": "float"},
        amount=logical("decimal", "bytes", precision=20, scale=11),
        due=logical("date", "int"),
        local=logical("local-timestamp-millis"),
    )
    row = {"event_id": "e", "event_time": TEN_MS * 10**6 + 5000, "raw": b"\x03\xe8\xff"}
    row |= {"ratio": [19.9], "amount": Decimal(0), "due": 20605, "local": TEN_MS}
    body = avro(schema, row)
    schema["fields"][0]["default"] = None  # ill-typed, as Java's older writers allow
    fields = {"raw": str, "ratio": list[float], "amount": Decimal, "due": date, "local": datetime}
    stream = Stream("s", create_model("Row", __base__=Named, **fields), format=Avro(), zone="UTC")
    frame = registry.add(schema)
    by_guid = record(body, __value_schema_id=b"\1" + frame[1:].rjust(16, b"\0"))
    given = frame + body, record(body, __value_schema_id=frame), by_guid
    wanted = {"event_id": "e", "event_time": TEN + timedelta(microseconds=5), "raw": "A+j/"}
    wanted |= {"ratio": [19.9], "amount": 0, "due": TEN.date(), "local": TEN}
    assert decode(stream, *given, **via(registry, stream)) == ([wanted] * 3, [], 0)


def test_an_avro_records_name_is_its_type_with_a_schema_each_a_union_or_references(registry):
    def model(name):
        kind = Annotated[Literal[name], Record.TYPE]
        return create_model("Model", __base__=Named, kind=kind, order=Annotated[int, Record.KEY])

    stream = Stream("s", model("Placed") | model("shop.Paid"), format=Avro(), others="skip")
    each = [avro_record(name, **BASE) for name in ("Placed", "Paid", "Viewed")]
    given = [registry.add(schema) + avro(schema, AT_TEN) for schema in each]
    references = [
        {"name": f"shop.{each[n]['name']}", "subject": "s", "version": n + 1} for n in (0, 1)
    ]
    unions = registry.add(each), registry.add(["shop.Placed", "shop.Paid"], references=references)
    given += [frame + avro(each, ("shop.Paid", AT_TEN)) for frame in unions]
    key = registry.add('"long"') + avro("long", 7)
    events, reasons, skipped = decode(
        stream, *(record(v, key) for v in given), **via(registry, stream)
    )
    assert [(e["kind"], e["order"]) for e in events] == [("Placed", 7), *[("shop.Paid", 7)] * 3]
    assert (reasons, skipped) == ([], 1)


def test_a_schema_with_rules_is_read_alike_by_confluents_deserializer(registry):
    schema = avro_record("Row", **BASE, raw="bytes")
    stream = Stream("s", create_model("Row", __base__=Named, raw=str), format=Avro())
    rule = {"name": "r", "kind": "CONDITION", "mode": "READ", "type": "NO_SUCH_EXECUTOR"}
    body = avro(schema, AT_TEN | {"raw": b"\x03\xe8"})
    harmless = registry.add(schema, ruleSet={"domainRules": [rule | {"mode": "WRITE"}]})
    assert column(stream, "raw", harmless + body, **via(registry, stream)) == ["A+g="]
    unmet = registry.add(schema, ruleSet={"domainRules": [rule]})
    assert "not readable" in reason(stream, unmet + body, **via(registry, stream))
    assert not any("associations" in path for path in registry.asked)


def test_debezium_in_avro(registry):
    class Row(BaseModel):
        id: int
        rate: Decimal
        born: datetime

    number = avro_record("Number", scale="int", value="bytes")
    number["connect.name"] = "io.debezium.data.VariableScaleDecimal"
    micros = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    row = avro_record("Value", id="int", rate=number, born=micros)
    source = avro_record("Source", lsn=["null", "long"])
    schema = avro_record(
        "Envelope",
        before=["null", row],
        after=["null", "Value"],
        source=source,
        op="string",
        ts_ms="long",
    )
    after = {"id": 1, "rate": {"scale": 2, "value": b"\x00\x8a\xff\xfc"}, "born": 5}
    change = {"before": None, "after": after, "source": {"lsn": 9}, "op": "c", "ts_ms": TEN_MS}
    key = avro_record("Key", id="int")
    frame, stream = registry.add(schema), Stream("s", Row, key="id", format=Debezium(Avro()))
    deletion = avro(schema, change | {"after": None, "op": "d"})
    given = (
        frame + avro(schema, change),
        record(frame + deletion, registry.add(key) + avro(key, after)),
    )
    (made, deleted), _, _ = decode(stream, *given, **via(registry, stream))
    assert (made["rate"], made["born"].timestamp()) == (Decimal("91095.00"), 0.000005)
    assert (deleted["id"], deleted["cdc_deleted"]) == (1, True)


def shop_file(*names):
    fields = [
        descriptor_pb2.FieldDescriptorProto(name=name, number=number, type=kind, label=1)
        for name, number, kind in [("event_id", 1, 9), ("event_time", 2, 3), ("cents", 3, 3)]
    ]
    messages = [descriptor_pb2.DescriptorProto(name=name, field=fields) for name in names]
    return descriptor_pb2.FileDescriptorProto(
        name="shop.proto", package="shop", syntax="proto3", message_type=messages
    )


SHOP = descriptor_pool.DescriptorPool().Add(shop_file("Paid", "Refunded"))
Paid = message_factory.GetMessageClass(SHOP.message_types_by_name["Paid"])
PAYMENT = Paid(**AT_TEN, cents=500).SerializeToString()
REORDERED = """
syntax = "proto3"; package shop;  // message Decoy {
message Refunded { string event_id = 1 [json_name = "}"]; enum E { A = 0; } message Paid {} }
/* message Decoy { */ message Paid { oneof which { string event_id = 1; } }
"""


def test_one_protobuf_message_is_never_read_as_another(registry):
    def serialized(*names):
        return base64.b64encode(shop_file(*names).SerializeToString()).decode()

    ours, other_file, as_text = (
        registry.add(schema, schemaType="PROTOBUF")
        for schema in (serialized("Paid", "Refunded"), serialized("Refunded"), REORDERED)
    )
    first, second, nested, unknown = b"\0", b"\2\2", b"\4\0\0", b"\0\0\0\0\x63"
    paid = ours + first, as_text + second, unknown + first
    others = ours + second, other_file + first, as_text + first, as_text + nested, unknown + second
    model = create_model("Payment", __base__=Named, cents=int)
    stream = Stream("s", model, format=Protobuf(Paid))
    options = via(registry, stream)
    assert column(stream, "cents", *(frame + PAYMENT for frame in paid), **options) == [500] * 3
    for frame in others:
        assert "'shop.Refunded" in reason(stream, frame + PAYMENT, **options)
    assert "has no schema ID" in reason(stream, PAYMENT, **options)

    named = create_model("Named", __base__=model, kind=Annotated[str, Record.TYPE])
    stream = Stream("s", named, format=Protobuf(Paid), others="skip")
    given = [frame + PAYMENT for frame in (ours + first, ours + second, as_text + nested)]
    assert column(stream, "kind", *given, **via(registry, stream)) == ["Paid", "Refunded"]


def test_a_message_reads_as_protobufs_own_json_has_it(registry):
    message = type_pb2.Type(name="t", oneofs=["a"], syntax=1, source_context={"file_name": "f"})
    message.fields.add(kind=9, number=3, packed=True)
    file = descriptor_pb2.FileDescriptorProto.FromString(type_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package, pool = "copy.proto", "copy", descriptor_pool.Default()
    for field in (field for each in file.message_type for field in each.field):
        if field.type_name and field.type_name.split(".")[3] not in ("Any", "SourceContext"):
            field.type_name = field.type_name.replace("google.protobuf", "copy")
    copy = message_factory.GetMessageClass(pool.Add(file).message_types_by_name["Type"])
    wanted = MessageToDict(message, True, True)
    model = create_model("Model", **dict.fromkeys(wanted, Any))
    stream = Stream("s", model, format=Protobuf(copy), id=Record.POSITION, time=Record.TIMESTAMP)
    value = bytes(6) + message.SerializeToString()
    (event,), _, _ = decode(stream, value, **via(registry, stream))
    assert {name: event[name] for name in wanted} == wanted


def test_a_record_of_another_format_is_told_which(registry):
    stream, frame = Stream("s", Named, format=JsonSchema()), registry.add('"long"')
    assert "set format=Avro()" in reason(stream, frame + b"\2", **via(registry, stream))
    assert "remove format=" in reason(stream, AT_TEN, **via(registry, stream))


def test_a_rate_limited_registry_is_asked_once_for_each_unknown_id(registry):
    stream, allowed = Stream("s", Named, format=Avro()), 0

    def limit(request):
        return len(registry.asked) - registry.refused > allowed and request.answer(
            429, {"error_code": 429, "message": ""}
        )

    given, options = (
        [b"\0" + n.to_bytes(4) + b"x" for n in range(1, 11)] * 50,
        via(registry, stream),
    )
    registry.outage, allowed = limit, 5
    with pytest.raises(UnreachableError, match="429"):
        decode(stream, *given, **options)
    allowed = 10
    assert len(decode(stream, *given, **options)[1]) == 500
    assert len(registry.asked) - registry.refused == 10


def test_a_registry_that_refuses_us_makes_no_dead_letter(registry):
    stream = Stream("s", Named, format=Avro())
    registry.outage = lambda request: request.answer(403, {"error_code": 40301, "message": ""})
    with pytest.raises(UnreachableError, match="403; check the user"):
        decode(stream, b"\0\0\0\0\1x", **via(registry, stream))
