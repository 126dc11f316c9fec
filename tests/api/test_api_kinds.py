"""Every kind of table, through the HTTP reads, OpenAPI, `wait=applied` and the dashboard."""

import json
from dataclasses import replace
from decimal import Decimal

import jsonschema
import pytest

from inorder.api import pages
from tests.support.api import APPLIED, client_for, dead_port, every, lasting_pipeline

DECLARATIONS = """
from datetime import timedelta
from pydantic import BaseModel
from inorder.schemas import *

class Order(Event):
    shop: str
    number: int
    units: int = 1
    note: str = ""

class Payment(Event):
    store: str
    order: int
    amount: int

orders = Stream("orders", Order, key=["shop", "number"], tables={
    "latest": Latest(keep=["units"]),
    "sizes": Totals(by={"size": "nullif(units % 3, 0)"}, columns={"shops": Distinct("shop")}),
    "monthly": Totals(by="shop", window=Calendar("month", zone="Asia/Tokyo"),
        columns={"n": Count()}),
    "visits": Totals(by="shop", window=Sessions(timedelta(minutes=1)), columns={"n": Count()}),
})
payments = Stream("payments", Payment, key="store")

class Balance(BaseModel):
    owed: int = 0

def step(row, event):
    if isinstance(event, Payment) and row is None:
        raise Refuse("no order")
    change = -event.amount if isinstance(event, Payment) else event.units
    return Balance(owed=(row.owed if row else 0) + change)

balances = Table("balances", Fold(step, row=Balance, inputs={
    orders: ["shop", "number"], payments: ["store", "order"],
}))
units = Table("units", Query(per={"orders_history": "shop"}, sql='''
    SELECT n / 2 AS half, 19.9::real AS price, ARRAY[n / 2] AS list, interval '1 day' AS wait,
        json_build_object('exact', 0.12345678901234567890) AS other, 'infinity'::timestamptz AS ends
    FROM orders_history, generate_series(1, units) AS n
'''))
top = Table("top", View("SELECT shop, sum(owed) AS owed FROM balances GROUP BY 1 ORDER BY 2 DESC"))
"""
ORDERS, PAYMENTS = "/streams/orders/events", "/streams/payments/events"
SHOPS = {"a/b": 24, "c": 2, "d": 3, "e": 1}

shared = lasting_pipeline(DECLARATIONS)
pytestmark = pytest.mark.real_kafka


@pytest.fixture(scope="module")
def api(shared):
    with client_for(shared.settings) as client:
        sent = [
            {"shop": shop, "number": 1, "units": units, "event_time": f"2024-0{n}-28T20:00:00Z"}
            for n, (shop, units) in enumerate(SHOPS.items(), 1)
        ]
        assert client.post(ORDERS, json=sent, params=APPLIED).status_code == 200
        yield client


def test_rows_that_repeat_come_once_each_in_pages_of_any_size(api):
    want = [(shop, n // 2) for shop, units in SHOPS.items() for n in range(1, units + 1)]
    for limit in (1, 2, 5, 100):
        for order, step in (("asc", 1), ("desc", -1)):
            rows = every(api, "units", limit=limit, order=order)
            assert [(row["shop"], row["half"]) for row in rows] == want[::step]
    assert [row["half"] for row in every(api, "units/a%2Fb", limit=1, half=[3, 4])] == [3, 3, 4, 4]
    page = api.get("/tables/units", params={"limit": 26}).json()
    assert [row["shop"] for row in page["rows"]] == ["a/b"] * 24 + ["c"] * 2
    page = api.get("/tables/units", params={"limit": 25}).json()
    assert len(page["rows"]) == 24  # rather than part of a key


def test_any_type_is_answered_exactly(api):
    (row,) = json.loads(api.get("/tables/units/e").text, parse_float=Decimal)["rows"]
    assert row == {
        **{"shop": "e", "half": 0, "price": Decimal("19.9"), "list": [0], "wait": "1 day"},
        **{"other": {"exact": Decimal("0.12345678901234567890")}, "ends": "infinity"},
    }


def test_a_view_keeps_its_own_order(api):
    assert [row["shop"] for row in every(api, "top", limit=1)] == ["a/b", "d", "c", "e"]
    assert every(api, "top", shop="d") == [{"shop": "d", "owed": "3"}]
    assert api.get("/tables/top/d").status_code == 404


def test_totals_in_sql_page_in_either_order(api, shared):
    shared.drain()  # which rolls up
    for order, step in (("asc", 1), ("desc", -1)):
        rows = every(api, "sizes", limit=1, order=order)
        assert [(r["size"], r["shops"]) for r in rows] == [(1, 1), (2, 1), (None, 2)][::step]
        for table in ("monthly", "visits"):
            assert [r["shop"] for r in every(api, table, limit=1, order=order)] == [*SHOPS][::step]
    assert every(api, "monthly/c")[0]["window_start"] == "2024-01-31T15:00:00Z"
    assert shared.query(
        "SELECT sum(applied) AS applied, sum(repeated) AS repeated FROM _activity"
    ) == [{"applied": len(SHOPS), "repeated": 0}]


def test_the_document_describes_every_answer(api):
    document = api.get("/openapi.json").json()
    values = {"key": "c", "key_1": "c", "key_2": 1}
    reads = {path: item["get"] for path, item in document["paths"].items() if "get" in item}
    assert {"/tables/top", "/tables/balances/{key_1}/{key_2}/history/payments"} <= reads.keys()
    for path, operation in reads.items():
        if "_history/" not in path and not path.startswith("/tables/sizes/"):
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            answer = api.get(path.format(**values)).raise_for_status().json()
            jsonschema.validate(answer, schema | {"components": document["components"]})


def test_the_dashboard_shows_every_table(api):
    shapes = {}
    for table in api.get("/dashboard/streams").json()["streams"][0]["tables"]:
        query = {"table": table["name"], "measure": table["measures"]}
        found = api.get("/dashboard/streams/orders/table", params=query).raise_for_status().json()
        shapes[table["name"]] = found["shape"], len(found.get("rows") or found["series"])
    assert shapes == {
        **{
            "latest": ("rows", 4),
            "balances": ("rows", 4),
            "units": ("rows", 10),
            "top": ("rows", 4),
        },
        **{"sizes": ("groups", 3), "monthly": ("windows", 4), "visits": ("groups", 4)},
    }


def test_a_write_is_answered_with_its_keys_rows_in_every_table(api):
    sent = [{"shop": "x", "number": 1}, {"shop": "y", "number": 2}, {"shop": "x", "number": 2}]
    api.post(ORDERS, json=sent[2], params=APPLIED)
    state = api.post(ORDERS, json=sent[:2], params=APPLIED).json()["state"]
    assert state.keys() == {"latest", "balances", "units"}
    assert [(row["shop"], row["number"]) for row in state["latest"]] == [("x", "1"), ("y", "2")]
    assert [row["shop"] for row in state["units"]] == ["x", "x", "y"]

    paid = [{"store": "x", "order": number, "amount": 5} for number in (2, 3)]
    (row,) = api.post(PAYMENTS, json=paid, params=APPLIED).json()["state"]["balances"]
    assert (row["owed"], row) == (-4, api.get("/tables/balances/x/2").json())
    assert [each["amount"] for each in every(api, "balances/x/2/history/payments")] == [5]
    assert len(every(api, "latest/x/2/history")) == 1

    (anomaly,) = api.get("/dashboard/streams/payments/rejects").json()["anomalies"]
    query = dict(zip(("field", "key"), anomaly["follow"], strict=True))
    (event,) = api.get("/dashboard/streams/payments/timeline", params=query).json()["events"]
    assert (query["key"], event["anomalies"]) == (["x", "3"], ["no order"])


def test_pages_and_states_stop_at_a_size(api, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE_BYTES", 2_500)
    sent = [{"shop": "big", "number": n, "note": "n" * 1_000} for n in range(7)]
    api.post(ORDERS, json=sent, params=APPLIED)
    assert len(api.get("/tables/orders_history?shop=big").json()["rows"]) == 3
    assert [row["number"] for row in every(api, "orders_history", shop="big")] == [*"0123456"]
    answer = api.post(ORDERS, json={"shop": "big", "number": 1, "units": 99}, params=APPLIED).json()
    assert (answer["cut"], len(answer["state"]["units"]) < 99) == (["units"], True)


def test_without_postgresql_it_starts_takes_writes_and_says_what_it_cannot_describe(shared):
    with dead_port() as port:
        database = f"postgresql://127.0.0.1:{port}/none"
        with client_for(replace(shared.settings, database=database)) as api:
            assert api.post(ORDERS, json={"shop": "z", "number": 1}).status_code == 202
            assert api.get("/tables/top").status_code == 503
            document = api.get("/openapi.json").json()
    assert "/tables/latest" in document["paths"]
    assert "`top`" in document["info"]["description"]


def test_tables_are_served_once_they_are_migrated(make_pipeline, shared):
    pipeline = make_pipeline(streams=shared.settings.streams)
    with client_for(pipeline.settings) as api:
        for table in ("top", "units"):
            assert "inorder migrate" in api.get(f"/tables/{table}").json()["detail"]
        pipeline.migrate(partitions=1)
        assert api.get("/tables/top").json() == {"rows": [], "next": None}
        assert "/tables/top" in api.get("/openapi.json").json()["paths"]
