"""Stories of keyed tables: order, kept fields, `Fold` and timeouts."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import permutations
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from inorder.operations.prune import prune
from inorder.postgres.database import Database
from inorder.schemas import After, Event, Fold, Latest, State, Stream, Table, Timeout
from inorder.schemas.bundled import reservations
from inorder.sinks.engines import fold, folding, refolding
from tests.support.direct import tick, waiting, write_all
from tests.support.events import START, booking, event
from tests.support.pipeline import eventually

MINUTE = timedelta(minutes=1)


class Seat(Event):
    seat: str = "1A"
    kind: Literal["hold", "pay", "free"]
    price: int | None = None


HOLDS = State(
    on="kind",
    initial="new",
    transitions={"new": {"hold": "held"}, "held": {"pay": "paid", "hold": "held"}},
    timeouts={"held": After(15 * MINUTE, "expired")},
    feed=True,
)
seats = Stream("seats", Seat, key="seat", tables={"holds": HOLDS})


def folding_by(step, row, model=Seat, **options):
    return Stream("seats", model, key="seat", tables={"folded": Fold(step, row=row, **options)})


def status(direct):
    return direct.value("SELECT status FROM holds")


def changes(direct):
    rows = direct.query("SELECT old_status, new_status, repair FROM changes ORDER BY id")
    return [tuple(row.values()) for row in rows]


@pytest.mark.parametrize("feed", [False, True], ids=["upserted", "folded"])
def test_events_of_one_instant_go_by_their_places_in_kafka(make_direct, feed):
    table = replace(reservations.tables["reservations"], feed=feed)
    stream = replace(reservations, tables={"reservations": table})
    direct = make_direct(stream)
    sent = [
        booking(0, key, action) | {"event_id": str(uuid.uuid4())}
        for key in range(60)
        for action in ("register", "cancel")
    ]
    direct.apply(stream, sent[:41], [*sent[41:], *sent[::2]])  # a retry is not a later event
    counted = "SELECT status, count(*) FROM reservations GROUP BY 1"
    assert direct.query(counted) == [{"status": "cancelled", "count": 60}]
    assert direct.value("SELECT count(*) FROM changes WHERE repair") == 0
    assert direct.differences() == []

    direct.declare(replace(stream, tie_break="event_id"))
    last = {e["reservation_id"]: e["action"] for e in sorted(sent, key=lambda e: e["event_id"])}
    cancelled = direct.value("SELECT count(*) FROM reservations WHERE status = 'cancelled'")
    assert cancelled == list(last.values()).count("cancel") < 60


def test_ids_that_carry_an_order_outrank_kafkas():
    first, second = sorted((booking(0, 1) for _ in range(2)), key=lambda e: e["event_id"])
    (row,) = reservations.replay([second | {"action": "cancel"}, first])["reservations"]
    assert row["status"] == "cancelled"


def test_a_state_keeps_a_field_that_a_later_event_lacks_in_any_order_of_arrival(make_direct):
    moves = {"hold": "a", "pay": "a", "free": "a"}
    state = State(on="kind", initial="a", transitions={"a": moves}, keep="price")
    stream = replace(seats, tables={"kept": state, "copied": Latest(keep="price")})
    direct = make_direct(stream)
    orders = list(permutations(enumerate([1, 2, None])))
    for turn in zip(*orders, strict=True):
        sent = [event(at, seat=str(n), kind="hold", price=p) for n, (at, p) in enumerate(turn)]
        direct.apply(stream, sent)
    assert direct.query("SELECT DISTINCT price FROM kept") == [{"price": 2}]
    assert direct.query("SELECT DISTINCT price FROM copied") == [{"price": None}]


def test_a_keys_first_repair_reads_only_back_to_a_checkpoint(make_direct, monkeypatch):
    direct, read = make_direct(seats), []
    direct.apply(seats, *([event(n + m, kind="hold") for m in range(700)] for n in (0, 700, 1400)))
    read_chunks = refolding.read_chunks
    monkeypatch.setattr(
        refolding, "read_chunks", lambda *a: [read.append(c.height) or c for c in read_chunks(*a)]
    )
    direct.apply(seats, [event(2097.5, kind="hold")])
    assert 0 < sum(read) <= folding.CHECKPOINT_EVERY


class Tally(BaseModel):
    n: int = 0


def test_a_late_event_does_not_revive_a_key_that_a_later_one_removed(make_direct):
    stream = folding_by(lambda row, e: None if e.kind == "free" else Tally(), Tally)
    direct = make_direct(stream)
    direct.apply(stream, [event(1, kind="hold"), event(3, kind="free")], [event(2, kind="hold")])
    assert direct.query("TABLE folded") == []
    assert direct.differences() == []


class Fare(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


class Sale(Event):
    seat: str = "1A"
    fare: Fare


def test_a_step_gets_nested_models_that_were_validated_once_live_and_in_a_repair(make_direct):
    stream = folding_by(lambda row, e: Tally(n=(row.n if row else 0) + e.fare.cents), Tally, Sale)
    direct = make_direct(stream)
    direct.apply(stream, [event(2, fare={"cents": 2})])
    assert direct.value("SELECT n FROM folded") == 200
    direct.apply(stream, [event(1, fare={"cents": 1})])
    assert direct.value("SELECT n FROM folded") == 300


class Stamp(BaseModel):
    at: datetime
    note: str = ""


def stamp(row, event):
    at = event.event_time.astimezone(timezone(9 * 60 * MINUTE))
    note = "\0" if event.kind == "free" else f"{row.note}{row.at.hour}" if row else ""
    return Stamp(at=at, note=note)


@pytest.mark.parametrize("size", [1, 4])
def test_a_step_sees_its_row_as_it_would_be_stored_whatever_the_batches(make_direct, size):
    stream = folding_by(stamp, Stamp)
    direct = make_direct(stream)
    sent = [event(n, kind=kind) for n, kind in enumerate(["hold", "pay", "free", "pay"])]
    direct.apply(stream, *(sent[at : at + size] for at in range(0, 4, size)))
    assert direct.value("SELECT note FROM folded") == "00"
    assert "the row cannot be stored: note: holds a NUL" in direct.value(
        "SELECT reason FROM anomalies"
    )


class Alarm(BaseModel):
    rung: int = 0
    at: datetime | None = None


def ringing(delay):
    def step(row, event):
        rung = row.rung + 1 if isinstance(event, Timeout) else 0
        return Alarm(rung=rung, at=event.event_time + delay)

    return folding_by(step, Alarm, due="at")


def test_a_due_time_that_is_not_after_its_event_is_an_anomaly():
    found = ringing(timedelta(0)).replay([event(kind="hold")])
    assert found["folded"] == []
    assert [a["reason"] for a in found["anomalies"]] == ["at is not after the event that set it"]


def test_timeouts_that_never_end_are_cut_short_however_the_ticks_fall(make_direct, monkeypatch):
    monkeypatch.setattr(folding, "MOST_TIMEOUTS", 50)
    stream = ringing(timedelta(microseconds=1))
    direct = make_direct(stream)
    direct.apply(stream, [event(kind="hold")])
    for microseconds in (20, 40, 10**9, 10**10):
        direct.tick(START + timedelta(microseconds=microseconds))
    assert direct.value("SELECT rung FROM folded") == 50
    assert direct.value("SELECT reason FROM anomalies") == "more than 50 timeouts in a row"
    assert direct.differences() == []


@pytest.mark.parametrize(("paid_after", "result"), [(900, "paid"), (900.000001, "expired")])
def test_a_timeout_counts_from_entering_the_status_and_follows_events_of_its_instant(
    paid_after, result
):
    sent = [event(0, kind="hold"), event(600, kind="hold"), event(paid_after, kind="pay")]
    assert [row["status"] for row in seats.replay(sent)["holds"]] == [result]


def test_a_payment_in_time_but_delivered_late_repairs_an_expired_hold(make_direct):
    direct = make_direct(seats)
    direct.apply(seats, [event(0, kind="hold")])
    direct.tick(START + 15 * MINUTE)
    assert status(direct) == "held"
    direct.tick(START + 16 * MINUTE)
    direct.tick(START)  # a watermark can fall, and a key's clock cannot
    assert (status(direct), direct.differences()) == ("expired", [])
    direct.apply(seats, [event(1, kind="free")], [event(60, kind="pay")])
    assert changes(direct) == [
        (None, "held", False),
        ("held", "expired", False),
        ("expired", "paid", True),
    ]


def test_a_sink_that_meets_a_tick_waits_for_it_and_then_repairs(make_direct):
    direct = make_direct(seats)
    direct.apply(seats, [event(0, kind="hold")])
    with Database(direct.settings) as db, ThreadPoolExecutor() as threads:
        with db.transaction():
            tick(db, direct.streams, "holds", START + 16 * MINUTE)
            late = [[event(-60, kind="hold")]]
            sink = threads.submit(write_all, direct.settings, direct.streams["seats"], late)
            eventually(lambda: waiting(direct))
        sink.result()
    expired = direct.query("SELECT status, event_time FROM holds")
    assert expired == [{"status": "expired", "event_time": START + 14 * MINUTE}]


def test_a_tick_takes_a_bounded_batch(make_direct, monkeypatch):
    monkeypatch.setattr(fold, "TIMEOUTS_AT_ONCE", 4)
    direct = make_direct(seats)
    direct.apply(seats, [event(0, seat=str(n), kind="hold") for n in range(10)])
    assert direct.db.transact(lambda: tick(direct.db, direct.streams, "holds"))
    assert direct.value("SELECT count(*) FROM holds WHERE status = 'expired'") == 4


def test_a_folds_streams_are_pruned_together_and_its_timeouts_stay(make_direct):
    one, other = (Stream(name, Seat) for name in ("one", "other"))
    step = ringing(MINUTE).tables["folded"].step
    direct = make_direct(
        one,
        other,
        Table("folded", Fold(step, row=Alarm, due="at", inputs={one: "seat", other: "seat"})),
    )
    direct.apply(one, [event(0, kind="hold")])
    direct.apply(other, [event(1, kind="hold")])
    pruned = prune(direct.db, direct.streams["other"], START + 10 * MINUTE)
    assert (pruned.streams, pruned.events) == (("one", "other"), 2)
    assert (direct.value("SELECT rung FROM folded"), direct.differences()) == (9, [])


DECLARATION = """
from tests.tables.test_folds import seats
"""


def test_a_timeout_needs_no_traffic(make_pipeline, tmp_path):
    (tmp_path / "seats.py").write_text(DECLARATION)
    pipeline = make_pipeline(streams=str(tmp_path / "seats.py")).migrate()
    pipeline.publish("seats", [event(0, kind="hold")])
    with pipeline.running():
        eventually(lambda: pipeline.query("SELECT 1 FROM holds WHERE status = 'expired'"))
    assert changes(pipeline) == [(None, "held", False), ("held", "expired", False)]


def test_a_row_that_is_too_long_for_an_index_is_an_anomaly():
    def step(row, event):
        return Stamp(at=event.event_time, note="é" * event.price)

    sent = [event(0, kind="hold", price=1000), event(1, kind="hold", price=1001)]
    found = folding_by(step, Stamp, indexes=["note"]).replay(sent)
    assert [len(row["note"]) for row in found["folded"]] == [1000]
    assert "note is too long for an index" in found["anomalies"][0]["reason"]
