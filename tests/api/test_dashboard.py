"""The dashboard's data, on real PostgreSQL."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import pytest
from fastapi.testclient import TestClient

from inorder.api.access import Access
from inorder.api.app import create_app
from inorder.api.dashboard import arrivals, tables, timeline
from inorder.api.dashboard.readings import Readings
from inorder.schemas import Count, Event, Latest, Max, State, Stream, Sum, Totals, Tumbling
from inorder.schemas.errors import InorderError, UnreachableError
from inorder.sinks import samples
from tests.support.direct import write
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
        "sales_daily": Totals(
            window=Tumbling(timedelta(days=1), zone="Europe/Paris"), columns={"n": Count()}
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
        (time - START_MS, key, outcome) for _, time, (key,), outcome in sample["events"]
    ) == [
        (10_000, "a", "repaired"),
        (11_000, "c", "late"),
        (70_000, "a", "in time"),
        (71_000, "b", "in time"),
    ]
    assert (sample["applied"], sum(series["repaired"])) == (4, 1)

    found = read(api, "orders/timeline", field="order", key="a")
    placed, then_paid = found["events"]
    assert (placed["status"], placed["late"], then_paid["status"]) == ("open", True, "paid")
    assert placed["offset"] > then_paid["offset"]
    assert placed["applied"] > then_paid["applied"]
    assert found["tables"][0]["rows"][0]["status"] == "paid"
    found = read(api, "orders/timeline", field="order", key="b")
    assert (found["events"][0]["anomalies"], found["tables"][0]["rows"]) == (["no transition"], [])

    sales = read(api, "orders/table", table="sales", measure="revenue")
    assert sales["rows"] == [[["south"], huge], [["north"], "3"]]
    assert not read(api, "orders/table", table="sales", measure="last")["is_number"]
    minutes = read(api, "orders/table", table="sales_1m", measure="n")
    first, second = (str(start) for start, _ in minutes["windows"])
    assert (int(first), int(second)) == (START_MS, START_MS + 60_000)
    assert minutes["series"] == [[["north"], {first: "2", second: "1"}], [["south"], {second: "1"}]]
    states = read(api, "orders/table", table="orders")
    assert [row[:2] for row in states["rows"]] == [["a", "paid"], ["c", "open"]]
    rejects = read(api, "orders/rejects")
    assert [letter["payload"] for letter in rejects["dead_letters"]] == ["\\xff{"]
    assert [(each["key"], each["event"]) for each in rejects["anomalies"]] == [("b", "paid")]


def test_a_late_event_is_marked_as_a_repair_only_where_one_was_counted(make_direct):
    stream = Stream("orders", Order, key="order", tables={"newest": Latest(keep="kind")})
    direct = make_direct(stream)
    direct.apply(stream, [order(70, "a", "paid")], [order(10, "a")])
    with direct.db.transaction():
        sample = arrivals.sample(direct.db, stream)
    assert sorted(outcome for *_, outcome in sample["events"]) == ["in time", "late"]
    assert direct.value("SELECT sum(repaired) FROM _activity") == 0


def test_windows_are_the_newest_and_bear_their_zones_dates(direct, connect):
    def at(*day):
        return (datetime(*day, 22, 30, tzinfo=UTC) - START).total_seconds()

    days = (2020, 1, 1), (2024, 10, 25), (2024, 10, 26), (2024, 10, 27)
    direct.apply(orders, [order(at(*day), f"o{day}") for day in days])
    found = read(connect(), "orders/table", table="sales_daily", measure="n")
    assert [wall for _, wall in found["windows"]] == ["2024-10-26 00:00:00", "2024-10-27 00:00:00"]
    ((_, values),) = found["series"]
    assert (
        [values[str(start)] for start, _ in found["windows"]],
        found["older"],
        found["zone"],
    ) == (
        ["1", "2"],
        True,
        "Europe/Paris",
    )


def test_a_long_timeline_keeps_its_anomalies(direct, connect):
    direct.apply(orders, [order(n // 200, "a") for n in range(250)])
    found = read(connect(), "orders/timeline", field="order", key="a")
    assert [each["anomalies"] for each in found["events"]] == [["no transition"]] * 100
    assert (found["more"], found["tables"][0]["other_anomalies"]) == (True, 149)


def test_what_would_cost_too_much_is_cut_and_says_so(direct, connect, monkeypatch):
    monkeypatch.setattr(tables, "MOST_READ", 5)
    monkeypatch.setattr(samples, "KEPT", 2)
    monkeypatch.setattr(samples, "TRIM_CHANCE", 1)
    sent = [event(n, visitor=n // 150) for n in range(1500)]
    for start in range(0, 1500, 500):
        direct.db.transact(lambda start=start: write(direct.db, clicks, sent[start : start + 500]))
    direct.apply(orders, [order(60 * (n // 2), f"o{n}", shop=f"s{n}") for n in range(8)])
    direct.roll_up()
    api = connect()

    sample = read(api, "clicks/arrivals")
    assert (len(sample["events"]), sample["applied"]) == (200, 1000)
    assert {key for _, _, (key,), _ in sample["events"]} == set("3456789")
    found = read(api, "clicks/timeline", field="visitor", key="0")
    assert (len(found["events"]), found["more"], found["searched"]) == (100, True, None)
    monkeypatch.setattr(timeline, "SEARCHED", 1)
    found = read(api, "clicks/timeline", field="visitor", key="5")
    assert (len(found["events"]) in (30, 31), found["searched"]) == (True, 1)  # those sampled

    assert read(api, "clicks/table", table="click_count", measure="n")["shape"] == "query"
    sales = read(api, "orders/table", table="sales", measure="revenue")
    assert len(direct.query(sales["query"])) == 8
    windows = read(api, "orders/table", table="sales_1m", measure="n")
    assert [shop for (shop,), _ in windows["series"]] == ["s4", "s5", "s6", "s7"]
    assert windows["older"]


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
    for path in ("x/rejects", "orders/timeline?field=x&key=1", "orders/table?table=x&measure=n"):
        assert api.get(f"/dashboard/streams/{path}").status_code == 404
    retry = "/dashboard/streams/orders/retry"
    assert api.post(retry, content="{}", headers={"content-type": "text/plain"}).is_client_error

    api = connect(Access(read_token=READ, write_token=WRITE))
    panels = ["status", "activity", "lateness", "arrivals", "table", "rejects", "timeline"]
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
