"""Reading tables over HTTP."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from itertools import product
from urllib.parse import quote

import pytest
from psycopg.conninfo import make_conninfo

from inorder.api import listings, pages
from inorder.schemas.catalog import load_streams
from tests.support.api import DECLARATIONS, client_for, every
from tests.support.direct import Direct
from tests.support.events import START, booking, call, event, traffic
from tests.support.oracle import expected, in_order, moment
from tests.support.pipeline import fresh_settings

SENT = traffic(seed=11, count=120)
ODD_KEYS = ["a/b", "a/history", "100%", "%2F", "a b?c#d", "x'; DROP TABLE reservations;--", "é\n"]


@pytest.fixture(scope="module")
def tables(services):
    streams = load_streams()
    with Direct(fresh_settings(services), *streams.values()) as direct:
        for name, events in SENT.items():
            direct.apply(streams[name.replace("_", "-")], events[:60])
        direct.roll_up()  # so that a view has both a summary and deltas
        for name, events in SENT.items():
            direct.apply(streams[name.replace("_", "-")], events[60:])
        yield direct


@pytest.fixture(scope="module")
def api(tables):
    with client_for(tables.settings) as client:
        yield client


def windows(rows):
    return [
        (r["friend"], moment(r["window_start"]), moment(r["window_end"]), r["calls"]) for r in rows
    ]


def test_pages_hold_every_row_once_in_either_order(api):
    want = expected(**SENT)
    states = every(api, "reservations")
    assert [
        (r["reservation_id"], r["user_id"], r["status"], moment(r["event_time"])) for r in states
    ] == sorted(want["reservations"])
    assert every(api, "reservations", order="desc") == states[::-1]
    assert windows(every(api, "friend_calls_5m")) == sorted(want["friend_calls_5m"])
    ids = [row["event_id"] for row in every(api, "friend_calls_history", limit=40)]
    assert ids == sorted({call["event_id"] for call in SENT["friend_calls"]})


def test_filters_combine_and_a_time_range_includes_only_its_start(api):
    since, until = START + timedelta(minutes=2), START + timedelta(minutes=5)
    query = {"friend": ["f1", "f2"], "since": since.isoformat(), "until": until.isoformat()}
    want = sorted(
        row
        for row in expected(**SENT)["friend_calls_1m"]
        if row[0] in ("f1", "f2") and since <= row[1] < until
    )
    assert want[0][1] == since
    assert windows(every(api, "friend_calls_1m", **query)) == want
    assert {row["status"] for row in every(api, "reservations", status="cancelled")} == {
        "cancelled"
    }


def test_key_gives_its_row_its_windows_and_its_events_in_order(api):
    calls = [call for call in in_order(SENT["friend_calls"]) if call["friend"] == "f1"]
    assert api.get("/tables/friend_call_counts/f1").json() == {"friend": "f1", "calls": len(calls)}
    assert sum(row["calls"] for row in every(api, "friend_calls_1m/f1")) == len(calls)
    found = every(api, "friend_call_counts/f1/history")
    assert [row["event_id"] for row in found] == [call["event_id"] for call in calls]
    assert every(api, "friend_call_counts/f1/history", order="desc") == found[::-1]
    assert api.get(f"/tables/friend_calls_history/{found[0]['event_id']}").json() == found[0]


def test_any_text_is_a_key(make_direct):
    direct = make_direct(stream := load_streams()["reservations"])
    direct.apply(stream, [booking(0, key) for key in [*ODD_KEYS, "a"]])
    with client_for(direct.settings) as api:
        for key in ODD_KEYS:
            path = f"reservations/{quote(key, safe='')}"
            assert api.get(f"/tables/{path}").json()["reservation_id"] == key
            assert [row["reservation_id"] for row in every(api, f"{path}/history")] == [key]
        assert len(every(api, "reservations", limit=1)) == len(ODD_KEYS) + 1


def test_paging_crosses_nulls_and_filters_know_each_type(make_direct, tmp_path):
    (file := tmp_path / "declared.py").write_text(DECLARATIONS)
    direct = make_direct(stream := load_streams(str(file))["payments"])
    rng, regions, days = (
        random.Random(3),
        [None, "", "eu", "us"],
        [None, "2024-01-01", "2024-01-02"],
    )
    sent = [
        event(n, account=n, order=f"o{n}", region=rng.choice(regions), day=rng.choice(days))
        | {"amount": f"{n}.50", "rate": n / 10, "gift": n == 3, "extra": {"n": [n]}}
        for n in range(60)
    ]
    direct.apply(stream, sent)
    counts = Counter((payment["region"], payment["day"]) for payment in sent)
    want = sorted(counts.items(), key=lambda item: [(v is None, v or "") for v in item[0]])
    with client_for(replace(direct.settings, streams=str(file))) as api:
        for order, step in (("asc", 1), ("desc", -1)):
            rows = every(api, "sales", limit=1, order=order)
            assert [((r["region"], r["day"]), r["payments"]) for r in rows] == want[::step]
        assert [row["account"] for row in every(api, "accounts")] == [str(n) for n in range(60)]
        assert every(api, "grand_total")[0]["payments"] == 60
        filters = {"order.eq": "o3", "amount": "3.5", "rate": 0.3, "gift": True, "account": 3}
        for name, value in filters.items():
            for values in ([value], [value, value]):
                assert [r["extra"] for r in every(api, "payments_history", **{name: values})] == [
                    {"n": [3]}
                ]


@pytest.mark.parametrize(
    ("path", "status", "field"),
    [
        ("reservations/nobody", 404, None),
        ("dead_letters", 404, None),
        ("_streams", 404, None),
        ("reservations?stauts=cancelled", 422, "stauts"),
        ("reservations?limit=1001", 422, "limit"),
        ("reservations?after=nonsense", 422, "after"),
        ("reservations_history?after=W1sieCJdLDBd", 422, "after"),  # [["x"],0]
        ("reservations?since=2024-03-01T00:00:00", 422, "since"),
        ("friend_call_counts?since=2024-03-01T00:00:00Z", 422, "since"),
        ("friend_call_counts?calls=9223372036854775808", 422, "calls"),
        ("reservations?user_id=%00", 422, "user_id"),
        ("reservations/%00", 422, "key"),
        ("reservations/%ff", 422, "key"),
        ("reservations_history/7", 422, "key"),
    ],
)
def test_bad_read_is_refused(api, path, status, field):
    answer = api.get(f"/tables/{path}")
    assert (answer.status_code, answer.json().get("field")) == (status, field)


def test_a_page_of_totals_reads_little_of_them_wherever_it_starts(make_direct):
    direct = make_direct(stream := load_streams()["friend-calls"])
    direct.apply(stream, [call(60 * n, f"f{n % 3}") for n in range(6_000)])
    direct.roll_up()
    direct.query("ANALYZE friend_calls_1m_summary")
    db = direct.db
    fetched = (
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
        "WHERE relid = $1::regclass"
    )
    with db.transaction():
        listing = listings.of_engine(db, stream.pipeline, stream.pipeline.tables["friend_calls_1m"])
        middle = ["f1", *[(START + timedelta(minutes=3_000)).isoformat()] * 2]
        for descending, after, equal in product(
            (False, True), (None, middle), ({}, {"friend": ["f1"]})
        ):
            ((before,),) = db.execute(fetched, listing.summary)
            selection = pages.Selection(limit=10, descending=descending, after=after, equal=equal)
            assert len(pages.read_page(db, listing, selection).rows) == 10
            ((now,),) = db.execute(fetched, listing.summary)
            assert 10 < now - before < 200, selection
        rare = pages.Selection(limit=10, equal={"calls": [2]})
        assert pages.read_page(db, listing, rare) == ([], None)


def test_slow_read_is_given_up(api, tables, monkeypatch):
    monkeypatch.setattr(pages, "READ_TIMEOUT_S", 0.1)
    with tables.connect() as blocker:
        blocker.execute("LOCK users")
        answer = api.get("/tables/users")
    assert (answer.status_code, "took over" in answer.text) == (503, True)


def test_lost_connection_is_replaced_unnoticed(tables):
    name = f"api of {tables.settings.namespace}"
    database = make_conninfo(tables.settings.database, application_name=name)
    with client_for(replace(tables.settings, database=database)) as api:
        before = api.get("/tables/users").json()
        ours = "pg_stat_activity WHERE application_name = %s"
        assert tables.value(f"SELECT pg_terminate_backend(pid, 5000) FROM {ours}", name)
        assert api.get("/tables/users").json() == before
