"""The dashboard's data, on real PostgreSQL."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import pytest
from fastapi.testclient import TestClient

from inorder.api.access import Access
from inorder.api.app import create_app
from inorder.api.dashboard import arrivals, timeline, totals
from inorder.api.dashboard.readings import Readings
from inorder.schemas import Count, Event, Max, State, Stream, Sum, Totals, Tumbling
from inorder.schemas.errors import InorderError, UnreachableError
from tests.support.events import START, event

READ, WRITE = "r" * 16, "w" * 16
START_MS = START.timestamp() * 1000


class Order(Event):
    order: str
    shop: str
    kind: Literal["placed", "paid"]
    amount: Decimal


class Click(Event):
    visitor: int


orders = Stream(
    "orders",
    Order,
    key="order",
    tables={
        "orders": State(
            on="kind",
            initial="new",
            transitions={"new": {"placed": "open"}, "open": {"paid": "paid"}},
        ),
        "sales": Totals(by="shop", columns={"revenue": Sum("amount"), "last": Max("event_time")}),
        "sales_1m": Totals(
            by="shop", window=Tumbling(timedelta(minutes=1)), columns={"n": Count()}
        ),
    },
)
clicks = Stream(
    "clicks",
    Click,
    key="visitor",
    history_partitions=3,
    tables={"click_count": Totals(columns={"n": Count()}, strategy="group-by")},
)


def order(seconds, key, kind="placed", shop="north", amount="1"):
    return event(seconds, order=key, kind=kind, shop=shop, amount=amount)


@pytest.fixture
def direct(make_direct):
    return make_direct(orders, clicks)


@pytest.fixture
def connect(direct):
    settings = replace(direct.settings, streams=__name__)
    with ExitStack() as stack:
        yield lambda access=None: stack.enter_context(
            TestClient(create_app(settings, access), "http://localhost")
        )


def read(api, path, **query):
    response = api.get(f"/dashboard/streams/{path}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_late_and_repaired_events_show_in_every_panel(direct, connect):
    paid, huge = order(70, "a", "paid"), "12345678901234567890.01"
    direct.apply(orders, [paid, paid, order(71, "b", "paid", "south", huge), b"\xff{"])
    direct.apply(orders, [order(10, "a"), order(11, "c")])
    api = connect()

    series = read(api, "orders/activity", period="5m")
    sums = [sum(series[name]) for name in ("applied", "late", "repeated", "dead")]
    assert (sums, series["step_s"], len(series["at"])) == ([4, 2, 1, 1], 10, 31)
    assert sum(read(api, "orders/activity", period="1d")["applied"]) == 4
    (_, punctual), *behind = read(api, "orders/lateness")["buckets"]
    assert punctual == 3  # a repeat is measured too
    assert sum(count for _, count in behind) == 2
    assert all(60 <= end < 67 for end, _ in behind)

    sample = read(api, "orders/arrivals")
    assert sorted(
        (time - START_MS, key, outcome) for _, time, key, outcome in sample["events"]
    ) == [
        (10_000, "a", "repaired"),
        (11_000, "c", "late"),
        (70_000, "a", "in time"),
        (71_000, "b", "in time"),
    ]
    assert (sample["one_in"], sample["newest"]) == (1, True)

    found = read(api, "orders/timeline", field="order", key="a")
    placed, then_paid = found["events"]
    assert (placed["status"], placed["late"], then_paid["status"]) == ("open", True, "paid")
    assert placed["offset"] > then_paid["offset"]
    assert placed["applied"] > then_paid["applied"]
    assert found["rows"][0]["values"]["status"] == "paid"
    found = read(api, "orders/timeline", field="order", key="b")
    assert (found["events"][0]["anomaly"], found["rows"][0]["values"]) == ("no transition", None)

    sales = read(api, "orders/totals", table="sales", measure="revenue")
    assert sales["rows"] == [[["south"], huge], [["north"], "3"]]
    assert not read(api, "orders/totals", table="sales", measure="last")["is_number"]
    assert read(api, "orders/totals", table="sales_1m", measure="n")["rows"] == [
        [["north"], "2", START_MS],
        [["north"], "1", START_MS + 60_000],
        [["south"], "1", START_MS + 60_000],
    ]
    rejects = read(api, "orders/rejects")
    assert [letter["payload"] for letter in rejects["dead_letters"]] == ["\\xff{"]
    assert [(each["key"], each["event"]) for each in rejects["anomalies"]] == [("b", "paid")]


def test_what_would_cost_too_much_is_cut_and_says_so(direct, connect, monkeypatch):
    monkeypatch.setattr(arrivals, "MOST", 100)
    monkeypatch.setattr(totals, "MOST_READ", 5)
    direct.apply(clicks, [event(n, visitor=n // 150) for n in range(1500)])
    direct.apply(orders, [order(60 * (n // 2), f"o{n}", shop=f"s{n}") for n in range(8)])
    direct.roll_up()
    api = connect()

    sample = read(api, "clicks/arrivals")
    assert sample["one_in"] == 16
    assert 85 <= len(sample["events"]) <= 100
    assert {key for _, _, key, _ in sample["events"]} == set("0123456789")
    found = read(api, "clicks/timeline", field="visitor", key="0")
    assert (len(found["events"]), found["more"], found["searched_all"]) == (100, True, True)
    monkeypatch.setattr(timeline, "SEARCHED_PAGES", 6)
    found = read(api, "clicks/timeline", field="visitor", key="0")
    assert (found["events"], found["searched_all"]) == ([], False)

    assert read(api, "clicks/totals", table="click_count", measure="n")["rows"] is None
    sales = read(api, "orders/totals", table="sales", measure="revenue")
    assert (sales["rows"], len(direct.query(sales["query"]))) == (None, 8)
    windows = read(api, "orders/totals", table="sales_1m", measure="n")["rows"]
    assert [shop for (shop,), _, _ in windows] == ["s4", "s5", "s6", "s7"]

    direct.query("UPDATE orders_history SET applied_at = applied_at - interval '1 hour'")
    assert not read(api, "orders/arrivals")["newest"]


def test_odd_requests_find_nothing_and_tokens_guard_all_data(direct, connect):
    api = connect()
    for stream, field, key in (
        ("clicks", "visitor", "'; --"),
        ("clicks", "visitor", "9" * 30),
        ("orders", "order", "\0"),
        ("orders", "event_id", "x"),
    ):
        assert read(api, f"{stream}/timeline", field=field, key=key)["events"] == []
    assert read(api, "clicks/arrivals")["events"] == []
    for path in ("x/rejects", "orders/timeline?field=x&key=1", "orders/totals?table=x&measure=n"):
        assert api.get(f"/dashboard/streams/{path}").status_code == 404
    retry = "/dashboard/streams/orders/retry"
    assert api.post(retry, content="{}", headers={"content-type": "text/plain"}).is_client_error

    api = connect(Access(read_token=READ, write_token=WRITE))
    panels = ["status", "activity", "lateness", "arrivals", "totals", "rejects", "timeline"]
    for path in (
        "/metrics",
        "/dashboard/streams",
        *(f"/dashboard/streams/orders/{p}" for p in panels),
    ):
        assert api.get(path).status_code == 401
    for token, code in (("none", 401), (READ, 403), (WRITE, 200)):
        headers = {"Authorization": f"Bearer {token}"}
        assert api.post(retry, json={"ids": None}, headers=headers).status_code == code
    page = api.get("/")
    assert "unsafe" not in page.headers["content-security-policy"]
    assert api.get("/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304


def test_viewers_share_a_reading_which_is_kept_for_as_long_as_its_cost_demands():
    now, taken = 0.0, []

    async def run(work):
        await asyncio.sleep(0)
        return work(SimpleNamespace(connection=None))

    def take(_):
        nonlocal now
        taken.append(now)
        if len(taken) == 3:
            raise UnreachableError("down")
        now += 1
        if len(taken) == 4:
            raise InorderError("too slow")
        return len(taken)

    async def view():
        nonlocal now
        readings = Readings(SimpleNamespace(run=run), 0.01, 300, lambda: now)
        for now, expected in ((0, 1), (100, 1), (102, 2)):  # noqa: B007
            found = await asyncio.gather(*(readings.get("a", 5, take) for _ in range(10)))
            assert {reading.value for reading in found} == {expected}
        for key in "bc":
            with pytest.raises(UnreachableError):
                _ = (await readings.get(key, 5, take)).value

        for now in (110, 200):  # noqa: B007
            assert str((await readings.get("b", 5, take)).outcome) == "too slow"

    asyncio.run(view())
    assert taken == [0, 102, 103, 110]
