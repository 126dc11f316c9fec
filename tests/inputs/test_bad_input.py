"""A bad record becomes a dead letter that says why. Odd but valid ones come through unchanged."""

import base64
import enum
import json
import os
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, field_validator

from inorder.operations import dead_letters
from inorder.processors.decode import Decoder
from inorder.producers import Producer
from inorder.schemas import Count, Event, Identifier, Latest, State, Stream, Sum, Totals, bundled
from inorder.schemas.rows import reader_for
from tests.support import oracle
from tests.support.direct import NOW
from tests.support.events import booking, event
from tests.support.pipeline import as_record


def spoiled(**changes):
    return as_record(booking(0, "bad") | changes)


GOOD = spoiled()
BAD = [
    (b"", "Invalid JSON"),
    (GOOD[:-5], "Invalid JSON"),
    (GOOD + spoiled(), "trailing characters"),
    (GOOD + b"\n" + spoiled(), "trailing characters"),
    (b"[" + GOOD + b"]", "is an array, but must be one object"),
    (GOOD.replace(b"bad", b"b\xe9d"), "Invalid JSON"),
    (None, "tombstone"),
    (spoiled(user_id="a\0b"), "user_id: holds a NUL"),
    (spoiled(user_id="\ud800"), "Invalid JSON"),
    (spoiled(reservation_id=os.urandom(1500).hex()), "reservation_id: 3,000 bytes are too long"),
    (spoiled(reservation_id=1.5), "reservation_id: Input should be text or an integer"),
    (spoiled(reservation_id=None), "reservation_id"),
    (spoiled(action="refund"), "action: Input should be 'register' or 'cancel'"),
    (spoiled(event_id="7"), "event_id: Input should be a valid UUID"),
    (GOOD.replace(b"event_id", b"id"), "event_id: Field required"),
    (GOOD.replace(b"event_time", b"at"), "event_time: Field required"),
    (spoiled(event_time="2024-03-01T00:00:00"), "event_time: has no time zone"),
    (spoiled(event_time="2024-02-30T00:00:00Z"), "event_time: .*day value is outside"),
    (spoiled(event_time=-86_400_000), "event_time: is a number whose unit cannot be told"),
    (spoiled(event_time="20260601"), "event_time: .*Epoch"),
    (spoiled(event_time="0001-01-01T00:00:00+14:00"), "event_time: lies outside the years"),
    (spoiled(event_time="2999-01-01T00:00:00Z"), "more than an hour ahead"),
    (GOOD[:-1] + b', "x": ' + b"[" * 5000 + b"]" * 5000 + b"}", "recursion limit"),
    (spoiled(user_id="u" * 950_000), "the event has 950,.* bytes"),
    (b"x" + os.urandom(2_000_000), "Invalid JSON"),
]
ODD_TEXT = [
    "",
    " ",
    '"',
    '""',
    "a,b",
    "\\",
    "\\.",
    "x\n\\.\ny",
    "\r\n",
    "\t",
    "NULL",
    "\\N",
    "{1,2}",
]
ODD_TEXT += [
    "'; DROP TABLE reservations; --",
    "%s $1",
    "ステンノ🙂",
    "\u202eשלם",
    "\\u0000",
    "é" * 999,
]


@pytest.mark.real_kafka
def test_bad_records_become_dead_letters_and_their_neighbours_go_on(pipeline):
    good = [booking(n, text, user_id=text) for n, text in enumerate(ODD_TEXT * 2)]
    spelled = [json.dumps(e, indent=2, ensure_ascii=n % 2).encode() for n, e in enumerate(good)]
    records = [
        record for pair in zip(spelled, (bad for bad, _ in BAD), strict=False) for record in pair
    ]
    records += spelled[len(BAD) :]
    # The 2 MB record needs a topic that takes it. The ordered topic keeps its limit of 1 MB.
    pipeline.configure(pipeline.topic("reservations"), {"max.message.bytes": "3000000"})
    pipeline.publish("reservations", records, partition=0, message_max_bytes=3_000_000)
    pipeline.drain()

    assert oracle.wrong_rows(pipeline, reservations=good) == {}
    letters = pipeline.query("SELECT * FROM dead_letters ORDER BY kafka_offset")
    assert [letter["payload"] for letter in letters] == [record for record, _ in BAD]
    for letter, (_, reason) in zip(letters, BAD, strict=True):
        assert pipeline.value("SELECT %s ~ %s", letter["reason"], reason), (
            letter["reason"],
            reason,
        )
    assert {(letter["stream"], letter["topic"], letter["partition"]) for letter in letters} == {
        ("reservations", pipeline.topic("reservations"), 0)
    }

    assert pipeline.cli("recover", "reservations", "--from-start").returncode == 0
    pipeline.drain()
    assert pipeline.query("SELECT * FROM dead_letters ORDER BY kafka_offset") == letters
    assert "tombstone" in pipeline.cli("dead-letters", "--limit", "50").stdout
    exported = map(json.loads, pipeline.cli("dead-letters", "export").stdout.splitlines())
    payloads = {
        line["kafka_offset"]: base64.b64decode(line["payload_base64"])
        if "payload_base64" in line
        else None
        if line["payload"] is None
        else line["payload"].encode()
        for line in exported
    }
    assert payloads == {letter["kafka_offset"]: letter["payload"] for letter in letters}


def test_other_content_under_a_stored_id_is_a_dead_letter_but_another_spelling_is_not(make_direct):
    direct, first = make_direct(bundled.reservations), booking(0, "1")
    respelled = first | {
        "event_id": first["event_id"].upper(),
        "event_time": 1_709_251_200,
        "reservation_id": 1,
    }
    direct.apply(
        bundled.reservations,
        [first, first | {"action": "cancel", "event_time": 1_709_251_201}],
        [respelled],
    )
    (letter,) = direct.query("TABLE dead_letters")
    assert letter["reason"] == "event_id: a stored event has this ID but another event_time, action"
    assert json.loads(letter["payload"])["action"] == "cancel"
    assert direct.value("SELECT status FROM reservations") == "registered"


@pytest.mark.real_kafka
def test_a_retry_whose_time_a_server_supplied_is_a_repeat(pipeline):
    first = booking(0, "1")
    with Producer(pipeline.settings) as producer:
        for second, stamped in (0, True), (1, True), (2, False):
            retry = first | {"event_time": booking(second, "1")["event_time"]}
            producer.send_record(bundled.reservations, as_record(retry), "1", stamped=stamped)
    pipeline.drain()
    assert pipeline.value("SELECT count(*) FROM reservations_history") == 1
    assert pipeline.value("SELECT array_agg(kafka_offset) FROM dead_letters") == [2]


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str


class Everything(Event):
    order: Identifier
    user: str | None = None
    offset: int = 7
    ratio: float = 0.5
    amount: Decimal = Decimal("0.10")
    flag: bool = False
    ref: uuid.UUID | None = None
    day: date | None = None
    seen: datetime | None = None
    colour: Colour = Colour.RED
    level: Literal[1, 2] = 1
    address: Address | None = None
    tags: list[str] = Field(default_factory=list)
    extra: Any = None


FIELDS = [
    name for name in Everything.model_fields if name not in ("event_id", "event_time", "order")
]
everything = Stream(
    "everything",
    Everything,
    key="order",
    tables={
        "select": Latest(keep=FIELDS),
        "table": State(
            on="level", initial="a", transitions={"a": {1: "b"}, "b": {1: "a"}}, keep=FIELDS
        ),
        "group": Totals(
            by=["user", "offset", "flag", "ref", "day", "seen", "colour"],
            columns={"from": Count(), "limit": Sum("offset"), "end": Sum("amount")},
        ),
    },
)


@pytest.mark.parametrize("text", ["plain", *ODD_TEXT[:8]])
def test_every_field_type_round_trips_under_names_that_sql_reserves(make_direct, text):
    values = {
        "order": text,
        "user": text,
        "offset": 2**63 - 1,
        "ratio": 1e23,
        "amount": Decimal("12345678901234567890.123456789012345678900"),
        "flag": True,
        "ref": uuid.uuid4(),
        "day": date(1, 2, 3),
        "seen": datetime(9999, 12, 31, 1, 2, 3, 456789, UTC),
        "colour": "red",
        "level": 1,
        "address": {"city": text},
        "tags": [text],
        "extra": {"deep": [1.5, None, {text: True}]},
    }
    direct = make_direct(everything)
    events = [event(second, **values) for second in (1, 2, 0)]
    direct.apply(everything, events[:1], events[:2], events)
    replayed = everything.replay([as_record(e) for e in events])
    for relation in "everything_history", "select", "table":
        for row in direct.query(f'TABLE "{relation}"')[-1], replayed[relation][-1]:
            assert {name: row[name] for name in values} == values
    (totals,) = direct.query('TABLE "group"')
    assert (totals["from"], totals["limit"]) == (3, 3 * (2**63 - 1))
    assert totals["end"] == Decimal("37037036703703703670.370370367037037036700")
    assert direct.query("TABLE dead_letters") == direct.differences() == []


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        ('"offset": 9223372036854775808', "offset: does not fit a 64-bit integer"),
        ('"ratio": 1e999', "ratio: is not a finite number"),
        ('"ratio": NaN', "ratio: is not a finite number"),
        ('"amount": "1e200000"', "amount: has more than 1,000 digits"),
        ('"amount": 1e-20000', "amount: has more than 1,000 digits"),
        ('"seen": "9999-12-31T23:00:00-12:00"', "seen: lies outside the years"),
        ('"tags": ["\\u0000"]', "tags: holds a NUL"),
        ('"extra": {"\\u0000": 1}', "extra: holds a NUL"),
    ],
)
def test_values_beyond_postgresql_are_refused(field, reason):
    record = as_record(event(order="o", tags=[]))[:-1] + f", {field}}}".encode()
    (letter,) = everything.replay([record])["dead_letters"]
    assert letter["reason"].startswith(reason)


@pytest.mark.parametrize(
    "number", ["0.1234567890123456789012345", "12345678901234567.5", "1e-400", "19.9"]
)
def test_a_json_number_keeps_every_digit_of_a_decimal(number):
    record = as_record(event(order="o", tags=[]))[:-1] + f', "amount": {number}}}'.encode()
    assert everything.replay([record])["select"][0]["amount"] == Decimal(number)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("city"), inner),
    max_leaves=3,
)
times = st.from_regex(
    r"(2024|1969|2999)-(02|13)-(29|30|00)[T t][012][34]:59:(59|60)"
    r"(\.[0-9]{1,10})?(Z|z|[+-][012][34]:?30|)",
    fullmatch=True,
) | st.sampled_from(
    [0, -1, 20_000_000_000, 20_000_000_001, 1709251200.1234567, "1709251200", 10**13]
)
changes = st.dictionaries(st.sampled_from(list(Everything.model_fields)), json_values, max_size=1)
records = st.builds(
    lambda time, ref, amount, change: as_record(
        event(order="o", tags=[], seen=time, ref=ref, amount=amount) | change
    ),
    times,
    st.uuids().map(str) | st.uuids().map(lambda u: u.hex.upper()),
    st.sampled_from(
        [5, 5.0, -0.0, 19.9, 1e-7, 1e22, True, "0.0000001", "007", "1.50", "1_0", " 1"]
    ),
    changes,
)


with patch("inorder.schemas.rows.quick_validator", return_value=None):
    reader_for(unhurried := replace(everything))


@settings(max_examples=150)
@given(st.lists(records | st.binary(max_size=20), min_size=1, max_size=6))
def test_the_quick_path_judges_exactly_as_the_model_does_alone(values):
    quick = Decoder(everything)
    slow = Decoder(unhurried)
    frame, reasons = quick.validate(values)
    for index, value in enumerate(values):
        alone, reason = slow.validate([value])
        assert (frame.row(index), reasons.get(index)) == (alone.row(0), reason.get(0))


def test_a_validator_applies_and_its_bug_makes_a_dead_letter():
    class Checked(Event):
        code: str

        @field_validator("code")
        @classmethod
        def expand(cls, code):
            return {"n": "north"}[code]

    tables = Stream("checked", Checked).replay([event(code="n"), event(code="\0")])
    assert [row["code"] for row in tables["checked_history"]] == ["north"]
    assert tables["dead_letters"][0]["reason"] == "a validator raised KeyError('\\x00')"


def test_a_retry_applies_what_now_passes_and_keeps_the_rest(make_direct):
    def declared(kinds):
        class Parcel(Event):
            kind: kinds

        return Stream(
            "parcels", Parcel, tables={"kinds": Totals(by="kind", columns={"n": Count()})}
        )

    old, new = declared(Literal["sent"]), declared(Literal["sent", "lost"])
    direct, sent = make_direct(old), event(kind="sent")
    ahead = event(kind="lost") | {"event_time": NOW + timedelta(days=1)}
    direct.apply(old, [sent, event(kind="lost"), event(kind="?"), sent | {"kind": "lost"}, ahead])
    direct.declare(new)
    for accepted in 1, 0:
        retried = dead_letters.retry(direct.db, direct.settings, new)
        assert (retried.accepted, retried.still_dead) == (accepted, 3)
    assert direct.query("SELECT * FROM kinds ORDER BY 1") == [
        {"kind": "lost", "n": 1},
        {"kind": "sent", "n": 1},
    ]
    assert direct.value("SELECT array_agg(kind ORDER BY id) FROM dead_letters") == [
        "invalid",
        "conflict",
        "invalid",
    ]
