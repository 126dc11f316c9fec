"""Records as other systems write them: times, wrappings, unions, headers and former names."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, BeforeValidator, Field, create_model, model_validator

from inorder.api.intake import Intake
from inorder.processors.decode import Decoder
from inorder.producers.timeline import Timeline
from inorder.schemas import (
    Attribute,
    CloudEvents,
    Debezium,
    DeclarationError,
    Epoch,
    Event,
    Header,
    InorderError,
    Record,
    Stream,
    Was,
)
from inorder.schemas.instances import events
from inorder.schemas.json_schema import record_schema
from inorder.schemas.times import read_time
from tests.inputs.reading import TEN, TEN_MS, column, decode, reason, record, records


class Named(Event):
    event_id: str


def stream_with(**fields):
    return Stream("s", create_model("Model", __base__=Named, **fields))


def at_ten(**fields):
    return {"event_id": "e", "event_time": TEN_MS, **fields}


timed = Stream("timed", Named, zone="UTC")


@pytest.mark.parametrize(
    ("spelling", "micros"),
    [
        ('"2026-06-01T10:00:00.168Z[UTC]"', 168_000),
        ('"2026-06-01T12:00+02:00[Europe/Paris]"', 0),
        ('"2026-06-01 10:00:00.423627+00"', 423_627),
        ('"2026-06-01 05:00:00-05"', 0),
        ('"2026-06-01 10:00:00 UTC"', 0),
        ('"2026-06-01 12:00:00 +0200"', 0),
        ('"2026-06-01T10:00:00.000+0000"', 0),
        ('"2026-06-01T10:00Z"', 0),
        ('"2026-06-01T10:00:59.999999999Z"', 59_999_999),
        ("[2026,6,1,10,0]", 0),
        ("[2026,6,1,10,0,4,783706186]", 4_783_706),
        (r'"\/Date(1780308000000+0200)\/"', 0),
        ("1780308000", 0),
        ('"1780308000001"', 1_000),
        ("1780308000.853000000", 853_000),
        ("1780308059.999999900", 59_999_999),
        ("1780308000123897", 123_897),
        ("1780308000123897999", 123_897),
    ],
)
def test_a_time_that_can_mean_only_one_thing_is_read(spelling, micros):
    value = b'{"event_id": "e", "event_time": %b}' % spelling.encode()
    assert column(timed, "event_time", value) == [TEN + timedelta(microseconds=micros)]


@pytest.mark.parametrize(
    ("value", "cure"),
    [
        *((n, "Epoch") for n in (-86_400_000, 0, 20605, "20260601", 99_999_999, 8_640_000_000)),
        *((t, "BeforeValidator") for t in ("01/06/2026", "2026-06-01 10:00 EST", "1 Jun 2026", {})),
    ],
)
def test_any_other_time_is_told_the_cure_at_any_depth(value, cure):
    stream = stream_with(seen=(datetime | None, None), all=(list[datetime], []))
    assert cure in reason(stream, at_ten(event_time=value))
    assert cure in reason(stream, at_ten(seen=value))
    assert cure in reason(stream, at_ten(all=[value]))


def test_files_may_spell_times_as_people_do_but_never_ambiguously():
    assert read_time("2026/03/14 10:15", loose=True) == datetime(2026, 3, 14, 10, 15)
    assert read_time("14 Mar 2026", loose=True) == datetime(2026, 3, 14)
    assert read_time("Mon, 01 Jun 2026 12:00:00 +0200", loose=True) == TEN
    for unclear in "03/04/2026", "2026/14/03", "14 Mar", "14 Mar 26", "14 Mar 2026 10:15 CST":
        with pytest.raises(ValueError, match="write it as"):
            read_time(unclear, loose=True)


def test_epoch_gives_a_number_its_unit_and_a_validator_sees_the_number_first():
    stream = stream_with(
        born=Annotated[datetime, Epoch("ms")] | None,
        due=Annotated[date, Epoch("d")],
        own=Annotated[datetime, BeforeValidator(lambda hours: TEN + timedelta(hours=hours))],
    )
    (event,), _, _ = decode(stream, at_ten(born=-86_400_000, due=20605, own=0))
    assert event["born"] == datetime(1969, 12, 31, tzinfo=UTC)
    assert (event["due"], event["own"]) == (TEN.date(), TEN)
    assert column(stream, "born", at_ten(born="2026-06-01T10:00Z", due=0, own=0)) == [TEN]
    assert 'Epoch("d")' in reason(stream_with(due=date), at_ten(due=0))


def test_what_is_wrapped_around_an_object_is_read_or_named():
    stream, plain = stream_with(total=(Decimal, 0)), json.dumps(at_ten()).encode()
    scaled = {"field": "total", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"type": "struct", "fields": [scaled | {"parameters": {"scale": "2"}}]}
    wrapped = {"schema": schema, "payload": at_ten(total="B8Y=")}
    given = b"\xef\xbb\xbf" + plain, plain.decode(), wrapped
    assert column(stream, "total", *given) == [0, 0, Decimal("19.90")]
    assert "a record of its own" in reason(stream, [at_ten(), at_ten()])
    assert "set format=Avro()" in reason(stream, b"\0\0\0\0\7\4e6\x80\x90")
    assert "decimal.handling.mode" in reason(stream, at_ten(total="B8Y="))
    optional = create_model("Optional", n=(int, 0))
    lenient = Stream("s", optional, id=Record.POSITION, time=Record.TIMESTAMP)
    assert column(lenient, "n", {"schema": None, "payload": {"n": 4}}) == [4]


def test_a_record_without_a_timestamp_is_refused_only_where_that_is_its_time():
    decoded = Decoder(timed).decode(records([at_ten(), b"bad"], timestamp_ms=-1), now=TEN)
    assert decoded.events["received_at"].to_list() == [TEN]
    assert decoded.rejects.select("received_at", "untimed").rows() == [(TEN, True)]
    assert "ahead" in reason(timed, at_ten(event_time="2999-01-01T00:00:00Z"), timestamp_ms=-1)
    by_kafka = Stream("s", create_model("Bare", event_id=str), time=Record.TIMESTAMP)
    assert "has no Kafka timestamp" in reason(by_kafka, {"event_id": "e"}, timestamp_ms=-1)


class Placed(Named):
    kind: Literal["placed"] = "placed"
    order: str
    total: Decimal


class Paid(Named):
    kind: Literal["paid", "prepaid"]
    order: str
    method: str = "card"


MIXED = [
    at_ten(kind="placed", order="A", total="9.50", method="ignored"),
    at_ten(kind="prepaid", order="A", event_time="2026-06-01 10:00:00 UTC"),
    at_ten(kind="viewed"),
    at_ten(kind="paid"),
    at_ten(order="A", total=1),
]


def test_a_union_shares_its_columns_and_other_types_are_skipped_or_dead():
    stream = Stream("orders", Placed | Paid, key="order", others="skip")
    found, reasons, skipped = decode(stream, *MIXED)
    assert [(e["total"], e["method"]) for e in found] == [(Decimal("9.50"), None), (None, "card")]
    assert (reasons, skipped) == (["order: Field required", "kind: Field required"], 1)
    frame = Decoder(stream).decode(records(MIXED)).events
    assert [type(event) for event in events(stream, frame)] == [Placed, Paid]
    valid = jsonschema.Draft202012Validator(record_schema(stream)).is_valid
    assert [valid(value) for value in MIXED] == [True, True, False, False, False]
    assert (stream.defaults, stream.defaults_of(Paid)) == ({}, {"method": "card"})
    assert 'others="skip"' in reason(Stream("orders", Placed | Paid), MIXED[2])
    assert decode(Stream("orders", Paid, others="skip"), *MIXED[:3])[2] == 2


def test_any_member_of_a_union_can_be_sent():
    stream = Stream("orders", Placed | Paid, key=["order", "kind"], others="skip")
    for given in Placed(event_id="e", order="a|b", total=1), MIXED[1] | {"order": "a|b"}:
        event, sent = Timeline().encode(stream, given)
        assert sent.key == rb"a\|b|" + event.kind.encode()
        assert column(stream, "kind", sent.value, timestamp_ms=2 * TEN_MS) == [event.kind]
    with pytest.raises(InorderError, match="'viewed' is none of this stream's types"):
        Timeline().encode(stream, MIXED[2])


class Usage(BaseModel):
    id: Annotated[str, Header("x-request-id")]
    tenant: Annotated[str, Record.KEY]
    tries: Annotated[int, Header("tries")] | None = None
    at: Annotated[datetime, Epoch("us")]
    units: int


usage = Stream("usage", Usage, id=("tenant", "id"), time="at")
USED = {"at": TEN_MS * 1000, "units": 5}


def test_fields_come_from_headers_and_the_key_and_never_from_the_value():
    def used(key, request, value=USED, **headers):
        return record(value, key, **{"x-request-id": request}, **headers)

    decoy = USED | {"id": "other", "tenant": "other", "tries": 9}
    given = used("a|b", "c"), used("a", "b|c", decoy, tries="2"), used("a", "d", decoy)
    found, _, _ = decode(usage, *given)
    assert [(e["event_id"], e["tries"], e["event_time"]) for e in found] == [
        (r"a\|b|c", None, TEN),
        (r"a|b\|c", 2, TEN),
        ("a|d", None, TEN),
    ]
    assert reason(usage, record(decoy, "a")) == "id: Field required"
    assert "tenant: is not UTF-8" in reason(usage, used(b"\xff", "c"))
    assert "too long for a key" in reason(usage, used("|" * 600, "|" * 600))
    (replayed,) = usage.replay([Usage(id="1", tenant="a", **USED)])["usage_history"]
    assert replayed["event_id"] == "a|1"


def test_producers_write_a_key_field():
    model = create_model("Keyed", tenant=Annotated[str, Record.KEY], n=int, at=datetime)
    stream = Stream("s", model, key="tenant", id=("tenant", "n"), time="at")
    (sent,), ids, _ = Intake(stream, "test").read(b'{"tenant": "a", "n": 1}', "key", TEN)
    assert column(stream, "event_id", record(sent.value, sent.key)) == ids == ["a|1"]


def test_a_renamed_or_widened_field_reads_both_forms():
    class Address(BaseModel):
        town: Annotated[str, Was("city")]

    stream = stream_with(customer=Annotated[str, Was("user")], cents=Decimal, address=Address)
    old = at_ten(user=7, cents=5, address={"city": "Oslo"})
    new = at_ten(customer="7", cents="5", address={"town": "Oslo"})
    found, _, _ = decode(stream, old, new, old | {"event_time": "2026-06-01 10:00Z"})
    assert found == [found[1]] * 3
    assert stream.reading["columns"]["customer"]["was"] == "user"
    assert "valid string" in reason(stream, new | {"customer": 1.10})


def test_the_client_reads_a_mapping_as_the_pipeline_does():
    stream = stream_with(customer=(Annotated[str, Was("user")], ""), born=(datetime | None, None))
    assert Timeline().encode(stream, at_ten(user="ann"))[0].customer == "ann"
    with pytest.raises(InorderError, match="Epoch"):
        Timeline().encode(stream, at_ten(born=8_640_000_000))


def test_a_validator_that_forgets_to_return_makes_a_dead_letter():
    class Forgetful(Named, defer_build=True):
        _check = model_validator(mode="after")(lambda self: None)

    assert "returned NoneType" in reason(Stream("s", Forgetful), at_ten())


def test_all_that_decides_a_stored_value_is_in_the_reading():
    def reading(city=str, default=1, clean=lambda text: text.strip(), doc=None):
        address = create_model("Address", city=city, __doc__=doc)
        note = Annotated[str, BeforeValidator(clean)]
        return json.dumps(stream_with(address=address, n=(int, default), note=note).reading)

    assert reading() == reading(doc="Where they live.")
    changed = reading(city=str | None), reading(default=2), reading(clean=lambda text: text.upper())
    assert len({reading(), *changed}) == 4


class Tokens(BaseModel):
    subject: Annotated[str, Attribute("subject")]
    kind: Annotated[Literal["com.example.request"], Record.TYPE]
    tokens: Decimal


meter = Stream("meter", Tokens, format=CloudEvents(), others="skip")
ATTRIBUTES = {"specversion": "1.0", "id": "1", "source": "/eu", "type": "com.example.request"}
ATTRIBUTES |= {"subject": "acme", "time": "2026-06-01T12:00:00+02:00"}


def in_both_modes(data=b'{"tokens":0.123456789012345678}', **changes):
    attributes = {name: value for name, value in (ATTRIBUTES | changes).items() if value}
    structured = json.dumps(attributes).encode()[:-1] + b',"data":%b}' % data
    return structured, record(data, **{f"ce_{name}": value for name, value in attributes.items()})


def test_a_cloudevent_reads_alike_in_both_modes():
    wanted = {"event_id": "/eu|1", "event_time": TEN, "subject": "acme"}
    wanted |= {"kind": "com.example.request", "tokens": Decimal("0.123456789012345678")}
    assert decode(meter, *in_both_modes()) == ([wanted, wanted], [], 0)
    assert column(meter, "event_id", *in_both_modes(source="/us")) == ["/us|1"] * 2
    assert decode(meter, *in_both_modes(b"[]", type="com.example.other")) == ([], [], 2)
    assert column(meter, "tokens", ATTRIBUTES | {"data_base64": "eyJ0b2tlbnMiOjN9"}) == [3]
    for change, cure in ("time", "time=Record.TIMESTAMP"), ("id", "id: "), ("subject", "required"):
        assert [cure in why for why in decode(meter, *in_both_modes(**{change: None}))[1]] == [1, 1]
    assert "is no CloudEvent" in reason(meter, {"tokens": 1})
    by_kafka = Stream("meter", Tokens, format=CloudEvents(), time=Record.TIMESTAMP)
    assert column(by_kafka, "event_time", in_both_modes(time=None)[0], timestamp_ms=TEN_MS) == [TEN]


@pytest.mark.parametrize(
    ("declare", "cure"),
    [
        (lambda: Stream("s", Named, topic=["a", "b"]), "a stream for each topic"),
        (lambda: Stream("s", Named, topic="orders.*"), "not a list or a pattern"),
        (lambda: Stream("s", Named, key=5), "key takes a field's name"),
        (lambda: Stream("s", Named, key=Record.KEY), "key takes a field's name"),
        (lambda: Stream("s", Named, key=["event_id", "nope"]), "'nope', which is no field"),
        (lambda: Stream("s", Named, id=Record.KEY), "Annotated with Record.KEY"),
        (lambda: Stream("s", Named, id=()), "id takes"),
        (lambda: Stream("s", Named, time=["a"]), "time takes"),
        (lambda: Stream("s", Named, grace=5), "grace takes a timedelta"),
        (lambda: Stream("s", Named, format="avro"), r"format takes Avro\(\)"),
        (lambda: Stream("s", Named, zone=UTC), "zone takes a name"),
        (lambda: Stream("s", Named, start="yesterday"), "start is"),
        (lambda: Stream("s", Named, others="drop"), "others is"),
        (lambda: Stream("s", Named, others="skip"), "nothing tells a record's type"),
        (lambda: Stream("s", [Placed, Paid]), r"union of such: A \| B"),
        (lambda: Stream("s", Placed | Named), "nothing tells a record's type"),
        (lambda: Stream("s", Paid | create_model("M", __base__=Placed, order=int)), "one type"),
        (lambda: Stream("s", Tokens, id="subject", time=Record.TIMESTAMP), "format=CloudEvents"),
        (lambda: Stream("s", Named, format=CloudEvents()), "BaseModel rather than Event"),
        (lambda: Stream("s", Usage, format=Debezium()), "name its fields in key="),
        (lambda: Debezium("avro"), r"Debezium\(Avro\(\)\)"),
        (lambda: stream_with(kind=Annotated[str, Record.TYPE]), "records have no name"),
        (lambda: stream_with(n=Annotated[int, Epoch("s")]), "Epoch cannot use 'n'"),
        (lambda: stream_with(n=Annotated[str, Header]), "needs a name"),
        (lambda: stream_with(a=str, b=Annotated[str, Field(), Was("a")]), "still a field"),
        (lambda: stream_with(inner="Later"), "define Later before the stream"),
        (lambda: Epoch("seconds"), "Epoch takes one of"),
    ],
)
def test_a_mistake_in_a_declaration_is_one_line_with_the_cure(declare, cure):
    with pytest.raises(DeclarationError, match=cure) as raised:
        declare()
    assert "\n" not in str(raised.value)
