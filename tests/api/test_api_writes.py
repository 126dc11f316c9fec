"""Publishing over HTTP: what is acknowledged counts once, and what is refused is not sent."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

import pytest
from confluent_kafka import Producer

from inorder.api import backend, bodies, writes
from inorder.api.intake import MAX_BODY_BYTES, MAX_EVENTS
from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations.audit import audit
from inorder.postgres.database import Database
from inorder.schemas.bundled import reservations
from inorder.sinks import registry
from tests.support.api import (
    APPLIED,
    BOOK,
    CALL,
    DECLARATIONS,
    book,
    client_for,
    dead_port,
    lasting_pipeline,
    serving,
)
from tests.support.events import START, booking, traffic
from tests.support.oracle import wrong_rows

pytestmark = pytest.mark.real_kafka
JSON = {"Content-Type": "application/json"}


shared, declared = lasting_pipeline(), lasting_pipeline(DECLARATIONS)


@pytest.fixture(scope="module")
def api(shared):
    with client_for(shared.settings) as client:
        yield client


@pytest.fixture(scope="module")
def own(declared):
    with client_for(declared.settings) as client:
        yield client


@pytest.fixture(scope="module")
def published(shared):
    """Gives the number of reservation records in Kafka."""
    topics = Topics(Cluster(shared.settings))
    return lambda: sum(topics.ends(topics.find(shared.topic("reservations"))).values())


def history(pipeline, key):
    query = "SELECT * FROM reservations_history WHERE reservation_id = %s ORDER BY event_time"
    return pipeline.query(query, key)


def test_tables_equal_the_oracle_whichever_way_events_came(pipeline):
    sent = traffic(seed=5, count=240)
    with client_for(pipeline.settings) as api, pipeline.running():
        for name, events in sent.items():
            for number, start in enumerate(range(0, len(events), 20)):
                part, wait = events[start : start + 20], number % 3 == 0
                path = f"/streams/{name.replace('_', '-')}/events"
                answer = api.post(path, json=part, params=APPLIED if wait else None)
                assert answer.status_code == (200 if wait else 202)
                assert answer.json()["ids"] == [event["event_id"] for event in part]
        pipeline.wait()
    assert wrong_rows(pipeline, **sent) == {}
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0


def test_retries_count_once_on_any_replica_and_conflicts_are_kept(pipeline):
    single, array = book("single"), [book("array"), book("array", "cancel")]
    own_id = book("own", event_id=str(UUID(int=7)))
    with client_for(pipeline.settings) as one, client_for(pipeline.settings) as other:
        for body, key in ((single, "a"), (array, "b"), (own_id, None)):
            headers = {"Idempotency-Key": key} if key else {}
            tries = [(one, None), (other, None), (other, APPLIED), (one, APPLIED), (one, None)]
            answers = [api.post(BOOK, json=body, headers=headers, params=p) for api, p in tries]
            assert [answer.status_code for answer in answers] == [202, 202, 200, 200, 202]
            assert len({tuple(answer.json()["ids"]) for answer in answers}) == 1
        (made,) = one.post(BOOK, json=book("made")).json()["ids"]
        other.post(BOOK, json=book("made", event_id=made), params=APPLIED).raise_for_status()
        for api in (one, other):
            api.post(BOOK, json=book("queued"), headers={"Idempotency-Key": "c"})

        changed = [book("array"), book("array", "register"), book("third")]
        answer = one.post(BOOK, json=changed, headers={"Idempotency-Key": "b"}, params=APPLIED)
    assert answer.status_code == 409
    assert answer.json()["detail"].startswith("[1] event_id: a stored event has this ID but")
    assert (answer.json()["refused"], len(answer.json()["ids"])) == ([1], 3)
    pipeline.drain()
    counts = pipeline.query("SELECT reservation_id, count(*) FROM reservations_history GROUP BY 1")
    assert dict(map(dict.values, counts)) == (
        dict.fromkeys(["single", "own", "made", "queued", "third"], 1) | {"array": 2}
    )
    assert [event["action"] for event in history(pipeline, "array")] == ["register", "cancel"]
    assert pipeline.value("SELECT kind FROM dead_letters") == "conflict"
    with Database(pipeline.settings) as db:
        assert audit(db, reservations).differences == []


def test_callers_and_sinks_may_race_on_one_key_under_every_strategy(make_pipeline, tmp_path):
    strategies = ["deltas", "trigger", "materialized", "group-by"]
    (file := tmp_path / "raced.py").write_text(
        "from inorder.schemas import *\nfrom inorder.schemas.bundled import ReservationEvent\n"
        "moves = {'new': {'register': 'held'}, 'held': {'cancel': 'new'}}\n"
        "tables = {s.replace('-', '_'): Totals(by='user_id', columns={'n': Count()}, strategy=s)"
        f" for s in {strategies}}}\n"
        "tables['seats'] = State(on='action', initial='new', transitions=moves)\n"
        "stream = Stream('reservations', ReservationEvent, key='reservation_id', tables=tables)"
    )
    pipeline = make_pipeline(streams=str(file)).migrate()
    sent = [booking(n * 7 % 48, "seat", ["register", "cancel"][n % 2]) for n in range(48)]
    with client_for(pipeline.settings) as api, pipeline.running(), ThreadPoolExecutor(6) as pool:
        for answer in pool.map(lambda event: api.post(BOOK, json=event, params=APPLIED), sent):
            assert answer.json()["state"].keys() == {"seats", "deltas", "trigger", "materialized"}
        pipeline.wait()
    for strategy in strategies:
        assert pipeline.value(f'SELECT n FROM "{strategy.replace("-", "_")}"') == 48
    # In order of time the actions alternate, so each is legal and the last is a cancel.
    assert pipeline.query("SELECT status, event_time FROM seats") == [
        {"status": "new", "event_time": START + timedelta(seconds=47)}
    ]
    assert pipeline.query("SELECT * FROM anomalies") == []


def test_missing_id_and_time_are_filled_in_and_an_array_keeps_its_order(shared, api):
    before = datetime.now(UTC)
    ids = api.post(BOOK, json=[book("filled")] * 50, params=APPLIED).json()["ids"]
    stored = history(shared, "filled")
    assert [str(event["event_id"]) for event in stored] == ids
    assert {UUID(made).version for made in ids} == {7}
    assert len({event["event_time"] for event in stored}) == 50
    assert abs(stored[0]["event_time"] - before) < timedelta(minutes=1)


def test_applied_answers_with_the_new_state_which_an_earlier_event_does_not_undo(api):
    answer = api.post(BOOK, json=booking(9, "state", "cancel"), params=APPLIED)
    assert answer.json()["state"] == {
        "reservations": [api.get("/tables/reservations/state").json()]
    }
    answer = api.post(BOOK, json=booking(1, "state"), params=APPLIED)
    assert answer.json()["state"]["reservations"][0]["status"] == "cancelled"
    answer = api.post(CALL, json=[{"friend": "ステンノ", "caller_id": 1}] * 3, params=APPLIED)
    assert answer.json()["state"] == {"friend_call_counts": [{"friend": "ステンノ", "calls": 3}]}


def test_calls_apply_in_their_order_however_the_replicas_clocks_differ(shared, api, monkeypatch):
    actions = ["register", "cancel"] * 3
    for action, skew_h in zip(actions, [3, -3, 0.5, -0.5, 0, -24], strict=True):

        class Skewed(datetime):
            skew = timedelta(hours=skew_h)

            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + cls.skew

        monkeypatch.setattr(writes, "datetime", Skewed)
        (row,) = api.post(BOOK, json=book("skew", action), params=APPLIED).json()["state"][
            "reservations"
        ]
        assert row["status"].startswith(action)
    assert [event["action"] for event in history(shared, "skew")] == actions


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"action": "resell"}, "action"),
        ({"user_id": None}, "user_id"),
        ({"user_id": "a\0b"}, "user_id"),
        ({"reservation_id": "r" * 3000}, "reservation_id"),
        ({"event_id": None}, "event_id"),
        ({"event_time": "2024-03-01T00:00:00"}, "event_time"),
        ({"event_time": "2024-02-30T00:00:00Z"}, "event_time"),
        ({"event_time": "2999-01-01T00:00:00Z"}, "event_time"),
    ],
)
def test_one_invalid_event_is_named_and_none_of_its_array_is_sent(api, published, change, field):
    before = published()
    answer = api.post(BOOK, json=[book(1), book(2) | change, book(3)])
    assert answer.status_code == 422
    assert (answer.json()["field"], answer.json()["index"]) == (field, 1)
    assert answer.json()["detail"].startswith(f"[1] {field}: ")
    assert published() == before


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (422, {"content": b""}),
        (422, {"content": b"\xff"}),
        (422, {"content": b"[" * 100_000}),
        (422, {"content": b"[[]]"}),
        (422, {"content": b'{"reservation_id": "\\ud800", "user_id": 1, "action": "cancel"}'}),
        (422, {"json": book(1), "params": {"wait": "yes"}}),
        (422, {"json": book(1), "params": {"wiat": "applied"}}),
        (422, {"json": book(1), "headers": {"Idempotency-Key": ""}}),
        (415, {"json": book(1), "headers": {"Content-Type": "text/plain"}}),
        (413, {"json": [book(1)] * (MAX_EVENTS + 1)}),
        (413, {"content": b" " * (MAX_BODY_BYTES + 1)}),
        (413, {"content": iter([b" " * MAX_BODY_BYTES, b"{}"])}),
    ],
)
def test_bad_request_is_refused_in_one_line(api, published, status, request_):
    before = published()
    answer = api.post(BOOK, **{"headers": JSON} | request_)
    assert answer.status_code == status
    assert answer.json()["detail"].isprintable()
    assert published() == before


def test_limits_themselves_are_accepted(api, published):
    before = published()
    body = json.dumps([book(n) for n in range(MAX_EVENTS)]).ljust(MAX_BODY_BYTES)
    assert len(set(api.post(BOOK, content=body, headers=JSON).json()["ids"])) == MAX_EVENTS
    assert published() == before + MAX_EVENTS
    assert api.post(BOOK, json=[]).json() == {"ids": []}
    assert api.post(BOOK, json=[], params=APPLIED).json()["state"] == {"reservations": []}


def test_no_success_without_kafka(shared, monkeypatch):
    monkeypatch.setattr(backend, "KAFKA_TIMEOUT_S", 1)
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    host.list_topics(shared.topic("reservations"), timeout=10)  # which creates it
    with client_for(replace(shared.settings, kafka=f"{broker.host}:{broker.port}")) as api:
        assert api.post(BOOK, json=book(1)).status_code == 202
        del host  # and its broker with it
        answer = api.post(BOOK, json=book(1))
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")
        assert "Kafka" in answer.json()["detail"]


def test_without_postgresql_only_what_needs_its_clock_is_refused(shared, published):
    with dead_port() as port:
        settings = replace(shared.settings, database=f"postgresql://u:secret@127.0.0.1:{port}/x")
        with client_for(settings) as api:
            before = published()
            assert api.post(BOOK, json=book(1), params=APPLIED).status_code == 503
            assert api.post(BOOK, json=book(1, "resell"), params=APPLIED).status_code == 422
            assert published() == before
            assert api.post(BOOK, json=book(1)).status_code == 202
            timed = api.post(BOOK, json=booking(0, 1), params=APPLIED)
            assert (timed.status_code, published()) == (202, before + 2)
            assert timed.json()["detail"].startswith("Published, but not applied yet: PostgreSQL")
            read = api.get("/tables/reservations")
            assert (read.status_code, "secret" in read.text) == (503, False)
            ready = api.get("/readyz")
            assert (ready.status_code, ready.json()) == (200, {"kafka": True, "database": False})


def test_event_that_cannot_be_applied_in_time_is_accepted_and_applied_later(pipeline, monkeypatch):
    monkeypatch.setattr(writes, "APPLY_TIMEOUT_S", 0.5)
    with client_for(pipeline.settings) as api, Database(pipeline.settings) as db, db.transaction():
        registry.pause_writers(db, "reservations")
        assert api.post(BOOK, json=book("held"), params=APPLIED).status_code == 202
        assert api.get("/tables/reservations/held").status_code == 404
    pipeline.drain()
    assert len(history(pipeline, "held")) == 1


def test_unmigrated_pipeline_is_not_ready(make_pipeline):
    with client_for(make_pipeline().settings) as api:
        assert (api.get("/healthz").status_code, api.get("/readyz").status_code) == (200, 503)
        for answer in (api.post(BOOK, json=book(1)), api.get("/tables/users")):
            assert answer.status_code == 503
            assert "inorder migrate" in answer.json()["detail"]


def test_numbers_keep_every_digit_and_ids_leave_as_strings(declared, own):
    body = '{"account": %d, "order": "o", "amount": 0.12345678901234567890123, "units": %d}'
    for account, units, spelled in ((2**63 - 1, 2**53, str(2**53)), (7, 2**53 - 1, 2**53 - 1)):
        path, content = "/streams/payments/events", body % (account, units)
        state = own.post(path, content=content, headers=JSON, params=APPLIED).json()["state"]
        (row,) = state["accounts"]
        assert (row["account"], row["units"]) == (str(account), spelled)
        assert row["amount"] == "0.12345678901234567890123"
    assert declared.value("SELECT total FROM sales") == Decimal("0.24691357802469135780246")


def test_ids_that_are_nested_aliased_integers_or_positions(declared, own):
    def post(stream, body, key=None, **options):
        headers = {"Idempotency-Key": key} if key else {}
        return own.post(f"/streams/{stream}/events", json=body, headers=headers, **options).json()

    assert post("edits", {"meta": {"ref": "given"}, "page": "p"}, "k")["ids"] == ["given"]
    (made,) = post("edits", {"meta": {}, "page": "p"})["ids"]
    assert post("edits", {"page": "p"})["field"] == "meta"
    for _ in range(2):
        assert post("ticks", {"number": 2**62}, "k")["ids"] == [str(2**62)]
    assert post("ticks", {})["field"] == post("ticks", {}, "k")["field"] == "number"
    clicks = [post("clicks", {"page": "p"}, params=wait)["ids"][0] for wait in (None, APPLIED)]
    assert post("clicks", {"page": "p"}, "k")["field"] == "Idempotency-Key"
    declared.drain()
    stored = {
        name: {row["event_id"] for row in own.get(f"/tables/{name}_history").json()["rows"]}
        for name in ("edits", "ticks", "clicks")
    }
    assert stored == {"edits": {"given", made}, "ticks": {str(2**62)}, "clicks": set(clicks)}
    assert declared.value("SELECT count(*) FROM dead_letters") == 0


def test_a_body_that_stops_half_way_is_given_up(shared, monkeypatch):
    monkeypatch.setattr(bodies, "BODY_TIMEOUT_S", 0.1)
    with serving(shared.settings) as url:
        for path in (BOOK, "/dashboard/streams/reservations/retry"):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as client:
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n"
                client.sendall(f"{head}Content-Type: application/json\r\n\r\n[".encode())
                assert client.makefile().read().startswith("HTTP/1.1 408")  # and it is closed
