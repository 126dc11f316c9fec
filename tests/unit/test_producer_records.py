"""What an event becomes on the wire. No services."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasPath, BaseModel, Field, field_validator

from inorder.producers.records import encoder_for
from inorder.producers.shortcut import shortcut_for
from inorder.producers.timeline import Timeline
from inorder.schemas import Avro, Event, InorderError, InvalidEventError, Record, Stream
from inorder.schemas.bundled import ReservationEvent, friend_calls, reservations, user_activity
from inorder.schemas.rows import RowReader

FIELDS = {"reservation_id": "1", "user_id": "Shiro", "action": "register"}
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)


def encode(stream, event, after=None):
    return Timeline().encode(stream, event, after)


def test_importing_the_clients_loads_neither_faust_nor_polars():
    modules = "inorder.producers, inorder.producers.outbox, inorder.producers.ids"
    code = f"import sys, {modules}; print(sorted(sys.modules.keys() & {{'faust', 'polars'}}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("stream", "fields"),
    [(reservations, FIELDS), (user_activity, {"user_id": "1", "kind": "friend_added"})],
)
def test_a_mapping_gets_a_uuid7_and_the_time(stream, fields):
    before = datetime.now(UTC)
    event, record = encode(stream, fields)
    written = json.loads(record.value)
    assert UUID(written["event_id"]) == event.event_id
    assert event.event_id.version == 7
    assert datetime.fromisoformat(written["event_time"]) == event.event_time >= before
    assert (record.key, record.stamped) == (b"1", False)


def test_a_retry_with_an_id_and_no_time_is_marked_as_stamped():
    assert encode(reservations, {**FIELDS, "event_id": uuid4()})[1].stamped
    assert not encode(reservations, {**FIELDS, "event_id": uuid4(), "event_time": NOON})[1].stamped


def test_the_key_is_the_first_key_field_that_is_not_null():
    call = {"friend": "ステンノ", "caller_id": 7}
    assert encode(friend_calls, call)[1].key == b"7"
    assert encode(friend_calls, {**call, "reservation_id": "é"})[1].key == "é".encode()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"action": "pay"}, "action: Input should be"),
        ({"user_id": "a\0b"}, "user_id: holds a NUL"),
        ({"user_id": "\ud800"}, "JSON"),
        ({"user_id": object()}, "JSON"),
        ({"user_id": "x" * 1_000_000}, "900,000 is the limit"),
        ({"reservation_id": "x" * 2_001}, "too long for a key"),
        ({"event_time": datetime(2024, 1, 1)}, "event_time: has no time zone"),
        (
            {"event_time": datetime.now(UTC) + timedelta(hours=3)},
            "event_time: is more than an hour",
        ),
    ],
)
def test_what_would_be_a_dead_letter_is_refused(change, reason):
    unvalidated = ReservationEvent(**FIELDS).model_copy(update=change)
    for event in ({**FIELDS, **change}, unvalidated):
        with pytest.raises(InvalidEventError, match=reason):
            encode(reservations, event)


def test_another_streams_event_is_refused():
    with pytest.raises(InvalidEventError, match="send a FriendCall or a mapping"):
        encode(friend_calls, ReservationEvent(**FIELDS))


def test_a_schema_registry_stream_is_read_only():
    with pytest.raises(InorderError, match="only reads"):
        encode(Stream("framed", ReservationEvent, format=Avro()), FIELDS)


class Payment(Event):
    cents: int

    @field_validator("cents", mode="before")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


def test_a_validator_acts_once_on_a_mapping_and_never_twice_on_an_instance():
    payments = Stream("payments", Payment)
    event, record = encode(payments, {"cents": 3})
    assert event.cents == RowReader(payments).read(record.value)["cents"] == 300
    with pytest.raises(InvalidEventError, match=r"cents: .* a second time"):
        encode(payments, Payment(cents=3))


class Meta(BaseModel):
    uid: UUID = Field(default_factory=uuid4, alias="UID")
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Foreign(BaseModel):
    meta: Meta = Field(default_factory=Meta, alias="Meta")
    shop: int = Field(validation_alias=AliasPath("place", "shop"))
    amount: Decimal


@pytest.mark.parametrize("extra", [{}, {"Meta": {}}])
def test_aliases_and_nested_ids_are_spelled_as_the_model_reads_them(extra):
    foreign = Stream("foreign", Foreign, key="shop", id="meta.uid", time="meta.at")
    fields = {"place": {"shop": 4}, "amount": Decimal("0.1234567890123456789012"), **extra}
    for source in (fields, Foreign.model_validate(fields)):
        event, record = encode(foreign, source)
        assert Foreign.model_validate_json(record.value) == event
        assert (event.amount, record.key) == (fields["amount"], b"4")
    earlier = Foreign.model_validate({**fields, "Meta": {"at": NOON}})
    assert encode(foreign, earlier, after=event)[0].meta.at == event.meta.at + TICK


def test_a_stream_timed_by_kafka_takes_events_but_no_after():
    class Bare(BaseModel):
        level: int

    bare = Stream("bare", Bare, id=Record.POSITION, time=Record.TIMESTAMP)
    event, record = encode(bare, {"level": 2})
    assert record.value == b'{"level":2}'
    with pytest.raises(InorderError, match="after= needs a time"):
        encode(bare, {"level": 3}, after=event)


def test_after_sorts_later_though_the_other_clock_was_ahead():
    timeline = Timeline()
    ahead = ReservationEvent(**FIELDS, event_time=datetime.now(UTC) + timedelta(minutes=10))
    second, record = timeline.encode(reservations, {**FIELDS, "action": "cancel"}, ahead)
    third, _ = timeline.encode(reservations, ReservationEvent(**FIELDS))
    assert ahead.event_time < second.event_time < third.event_time
    assert ReservationEvent.model_validate_json(record.value) == second
    assert timeline.encode(reservations, {**FIELDS, "event_time": NOON})[0].event_time == NOON


def test_after_leaves_a_later_time_alone():
    event = ReservationEvent(**FIELDS, event_time=NOON)
    assert encode(reservations, event, after=NOON - TICK)[0] == event
    assert encode(reservations, event, after=NOON)[0].event_time == NOON + TICK


def test_times_never_go_backwards_when_the_clock_does(monkeypatch):
    class SteppedBack(datetime):
        @classmethod
        def now(cls, tz=None):
            return NOON

    first, _ = encode(reservations, FIELDS)
    monkeypatch.setattr("inorder.schemas.event.datetime", SteppedBack)
    events = [first, *(encode(reservations, FIELDS)[0] for _ in range(100))]
    assert events == sorted(events, key=lambda event: (event.event_time, event.event_id))


class Reading(Event):
    name: str = "a"
    count: int = 0
    level: float | None = None
    price: Decimal = Decimal(1)
    day: date | None = None
    on: bool = False
    kind: Literal["a", "b"] = "a"


READINGS = Stream("readings", Reading, key="name")
ANYTHING = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
SOME_FIELDS = st.fixed_dictionaries(
    {"event_id": st.uuids(), "event_time": st.datetimes(timezones=st.just(UTC)) | st.just(NOON)},
    optional={
        "name": st.text(max_size=3) | ANYTHING,
        "count": st.integers(-(2**64), 2**64),
        "level": st.floats(),
        "price": st.decimals(),
        "day": st.dates(),
        "on": st.booleans(),
    },
)


@given(SOME_FIELDS)
def test_the_shortcut_accepts_only_what_the_encoder_does(fields):
    now = datetime.now(UTC)
    for event in (fields, Reading.model_construct(**fields)):
        if quick := shortcut_for(READINGS)(event, NOON, now):
            full = encoder_for(READINGS).encode(event, now).record
            assert RowReader(READINGS).read(quick[1].value) == RowReader(READINGS).read(full.value)
            assert quick[1][1:] == full[1:]


def test_the_shortcut_takes_the_usual_event():
    assert shortcut_for(READINGS)({"event_time": NOON, "price": "1.10"}, NOON, NOON)
