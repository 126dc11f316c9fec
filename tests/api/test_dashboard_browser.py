"""The dashboard in Chromium, over a pipeline on real services."""

import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from inorder.api.access import Access
from inorder.api.app import create_app
from tests.api.test_dashboard import READ, WRITE, order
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


@contextmanager
def serving(settings, access=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(settings, access), log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join(30)


@pytest.fixture
def open_page(browser):
    """Fails the test if a page throws, or asks any other host for anything."""
    faults = []

    def opened(url, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.clock.install()
        page.goto(url)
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
        expect(page.locator("#totals .bars")).to_contain_text(MARKUP)
        expect(page.locator("#totals .legend")).to_contain_text(MARKUP)
        expect(page.locator("#dead pre")).to_have_text(MARKUP)
        expect(page.locator("#anomalies li")).to_contain_text("b: paid while new")

        repaired = page.locator("#arrivals .trace").last.locator(".point")
        repaired.hover(force=True)
        expect(page.locator("#arrivals .hovertext")).to_contain_text(f"order {MARKUP}")
        assert page.locator("main img, main svg a").count() == 0
        repaired.click(force=True)
        arrived, applied, ordered = (page.locator("#timeline .events").nth(n) for n in range(3))
        expect(arrived.locator(".rank")).to_have_text(["2", "1"])
        expect(applied.locator("li").last).to_contain_text("repaired")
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
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")

        give("wrong", "A read token is needed")
        give(READ, "That token was refused")
        expect(page.locator("html")).to_have_class("dark")
        page.locator("#anomalies a").click()
        expect(page.locator("#timeline .tag")).to_have_text("no transition")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        shop.query("UPDATE dead_letters SET payload = %s", as_record(order(5, "b")))
        page.get_by_role("button", name="Retry", exact=True).click()
        give(WRITE, "A write token is needed")
        expect(page.locator("#retried")).to_have_text("1 accepted, 0 still dead")
        expect(page.locator("#anomalies")).to_contain_text("No anomalies")
    assert shop.value("SELECT status FROM orders WHERE \"order\" = 'b'") == "paid"
