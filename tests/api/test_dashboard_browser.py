"""The dashboard in Chromium, over a pipeline on real services."""

from contextlib import ExitStack
from dataclasses import replace

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from inorder.api.access import Access
from tests.api.test_dashboard import READ, WRITE, order
from tests.support.api import APPLIED, nginx, serving
from tests.support.pipeline import Pipeline, as_record, fresh_settings
from tests.workers.test_metrics import program

pytestmark = pytest.mark.real_kafka

MARKUP = '<a href="/x">k</a><img src=x onerror=a()>&lt;%{x}'


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def shop(services, tmp_path_factory):
    settings = fresh_settings(services, streams="tests.api.test_dashboard")
    with Pipeline(settings, tmp_path_factory.mktemp("shop")) as pipeline:
        with pipeline.migrate(partitions=1).running():
            for events in (
                [order(70, MARKUP, "paid", MARKUP), order(71, "b", "paid"), MARKUP.encode()],
                [order(10, MARKUP, shop=MARKUP)],
            ):
                pipeline.publish("orders", events)
                pipeline.wait()
        yield pipeline


@pytest.fixture
def open_page(browser):
    """Fails the test if a page throws, breaks its policy, or asks any other host for anything."""
    faults = []

    def opened(url, path="/", **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.clock.install()
        page.goto(url + path)
        return page

    with ExitStack() as stack:
        yield opened
    assert faults == []


def test_an_operator_follows_a_repaired_key_whose_text_stays_text(shop, open_page):
    with ExitStack() as api:
        page = open_page(api.enter_context(serving(shop.settings)))
        expect(page.locator("#pace strong")).to_have_text("Stopped")
        expect(page.locator("#fit strong")).to_have_text("66.7% in time")
        expect(page.locator("#lateness .advice")).to_contain_text("To order 99%: window 100ms")
        expect(page.locator("#table-sales .bars")).to_contain_text(MARKUP)
        expect(page.locator("#table-sales_1m .legend")).to_contain_text(MARKUP)
        expect(page.locator("#dead pre")).to_have_text(MARKUP)
        expect(page.locator("#anomalies li")).to_contain_text("b: paid while new")

        repaired = page.locator("#arrivals .trace").last.locator(".point")
        repaired.hover(force=True)
        expect(page.locator("#arrivals .hovertext")).to_contain_text(f"order {MARKUP}")
        assert page.locator("main img, main svg a").count() == 0
        repaired.click(force=True)
        arrived, applied, ordered = (page.locator("#timeline .events").nth(n) for n in range(3))
        expect(arrived.locator(".rank")).to_have_text(["2", "1"])
        expect(applied.locator("li").last).to_contain_text("out of order")
        expect(ordered.locator("b")).to_have_text(["open", "paid"])
        expect(page.locator("#timeline .row")).to_contain_text("statuspaid")

        page.get_by_role("link", name="clicks").click()
        expect(page.locator("#arrivals")).to_contain_text("No events yet")
        expect(page.locator("#dead")).to_contain_text("No dead letters")
        expect(page.locator("#throughput")).to_contain_text("No records in the last 15 min")

        # Headless Chromium never hides a tab, so the page is told that it is hidden.
        hide = """(hidden) => {
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            window.fetches = 0;
            const fetch = (window.plainFetch ??= window.fetch);
            window.fetch = (...given) => (window.fetches++, fetch(...given));
            document.dispatchEvent(new Event("visibilitychange"));
        }"""
        page.evaluate(hide, True)
        page.clock.fast_forward(600_000)
        api.close()
    page.clock.fast_forward(600_000)
    assert page.evaluate("fetches") == 0
    page.evaluate(hide, False)
    expect(page.locator("#alerts")).to_contain_text("The API does not answer")
    expect(page.locator("#pace strong")).to_have_text("Not known")
    expect(page.locator("#dead .failure")).to_be_visible()


def test_on_a_dark_phone_tokens_are_asked_for_and_a_letter_is_retried(shop, open_page):
    with serving(shop.settings, Access(read_token=READ, write_token=WRITE)) as url:
        page = open_page(url, viewport={"width": 360, "height": 740}, color_scheme="dark")

        def give(token, when):
            expect(page.locator("dialog[open]")).to_contain_text(when)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")

        give("wrong", "A read token is needed")
        give(WRITE, "That token was refused")
        give(READ, "That is the write token")
        expect(page.locator("html")).to_have_class("dark")
        page.locator("#anomalies a").click()
        expect(page.locator("#timeline .tag")).to_have_text("no transition")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        shop.query("UPDATE dead_letters SET payload = %s", as_record(order(5, "b")))
        page.get_by_role("button", name="Retry", exact=True).click()
        give(WRITE, "A write token is needed")
        expect(page.locator("#retried")).to_have_text("1 accepted, 0 still dead")
        expect(page.locator("#anomalies")).to_contain_text("No anomalies")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("dialog[open]")).to_contain_text("A read token is needed")
        assert page.evaluate("sessionStorage.length") == 0
    assert shop.value("SELECT status FROM orders WHERE \"order\" = 'b'") == "paid"


def test_the_page_for_the_api_needs_no_other_host(shop, open_page):
    with serving(shop.settings, Access(read_token=READ)) as url:
        page = open_page(url, "/docs")
        page.get_by_label("Token", exact=True).fill(READ)
        page.keyboard.press("Enter")
        page.locator("#operations-tables-list_sales").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"shop": "north"')


SEATS = """
from datetime import timedelta
from inorder.schemas import *

class Booking(Event):
    hall: str | None
    flight: str
    seat: int
    action: str
    price: int = 1

moves = {"free": {"book": "booked"}, "booked": {"cancel": "cancelled"}}
day = Tumbling(timedelta(days=1), zone="Europe/Paris")
bookings = Stream("bookings", Booking, key=["flight", "seat"], tables={
    "seats": State(on="action", initial="free", transitions=moves),
    "daily": Totals(by="hall", window=day, columns={"n": Count(), "paid": Sum("price")}),
})
"""


def test_behind_nginx_a_shared_link_stays_true_while_replicas_change(
    make_pipeline, tmp_path, open_page
):
    (file := tmp_path / "seats.py").write_text(SEATS)
    pipeline = make_pipeline(streams=str(file)).migrate(partitions=1)
    with ExitStack() as first, ExitStack() as second, ExitStack() as stack:
        replicas = [each.enter_context(serving(pipeline.settings)) for each in (first, second)]
        url = stack.enter_context(nginx(tmp_path, replicas))

        def book(*events):
            path = f"{url}/streams/bookings/events"
            httpx2.post(path, json=events, params=APPLIED, trust_env=False).raise_for_status()

        seat = {"flight": "A/1", "action": "book", "price": 7, "event_time": "2024-05-31T22:30:00Z"}
        halls = ["", None, "null", *"abcdefg"]
        book(*(seat | {"hall": hall, "seat": n, "price": 20 - n} for n, hall in enumerate(halls)))
        link = "/#field=flight&field=seat&key=A%2F1&key=0&column=daily.paid"
        page = open_page(url, link, timezone_id="America/Vancouver")
        expect(page.locator("#timeline .row")).to_contain_text("statusbooked")
        expect(page.locator("#timeline h2")).to_be_in_viewport()
        daily = page.locator("#table-daily")
        expect(daily.locator("th")).to_contain_text(["Europe/Paris", '""', "null", '"null"'])
        expect(daily.locator("td")).to_have_text(["2024-06-01", *map(str, range(20, 12, -1))])
        expect(daily).to_contain_text("The 8 largest of 10 groups")

        first.close()
        book({"flight": "A/1", "seat": 0, "hall": "", "action": "cancel"})
        expect(page.locator("#timeline .row")).to_contain_text("statuscancelled")

        # To the page, a frozen server is one whose answers are held back.
        held = []
        page.route("**/status?*", lambda route: held.append(route))
        expect(page.locator("#alerts")).to_contain_text("No answer since")
        expect(page.locator("#pace strong")).to_have_text("Not known")
        expect(page.locator("#timeline .columns")).to_have_css("opacity", "0.4")
        page.unroute_all(behavior="ignoreErrors")

        second.close()
        (file := tmp_path / "more.py").write_text(
            SEATS + 'top = Table("top", View("SELECT 42 AS n"))'
        )
        pipeline.settings = replace(pipeline.settings, streams=str(file))
        port = int(replicas[0].rpartition(":")[2])
        stack.enter_context(serving(pipeline.migrate(partitions=1).settings, port=port))
        page.clock.fast_forward(10_000)
        expect(page.locator("#table-top td")).to_have_text("42")
        expect(page.locator("#timeline .columns")).to_have_css("opacity", "1")
        expect(daily.locator("select")).to_have_value("paid")
