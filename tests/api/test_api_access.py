"""Tokens, web pages on other origins, and the command that serves."""

import socket
import sys

import click
import httpx2
import pytest

from inorder.api.access import Access
from inorder.api.server import listen
from inorder.cli.up import open_in_browser
from inorder.schemas import InorderError
from inorder.stack.workers import run_api
from tests.support.api import BOOK, READ, WRITE, bearer, book, client_for, lasting_pipeline

pytestmark = pytest.mark.real_kafka
PROBES = {"/healthz", "/readyz"}


shared = lasting_pipeline()


@pytest.fixture(scope="module")
def open_api(shared):
    with client_for(shared.settings) as client:
        yield client


@pytest.fixture(scope="module")
def guarded(shared):
    with client_for(shared.settings, read_token=READ, write_token=WRITE) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "statuses"),
    [
        ({}, (401, 401, 401)),
        (bearer(READ), (200, 403, 200)),
        (bearer(WRITE), (403, 202, 200)),
        (bearer(READ[:-1]), (401, 401, 401)),
        ({"Authorization": "Bearer"}, (401, 401, 401)),
        ({"Authorization": f"Basic {READ}"}, (401, 401, 401)),
        ({"Authorization": "Bearer é".encode()}, (401, 401, 401)),
    ],
)
def test_each_token_does_its_own_job_only(guarded, headers, statuses):
    answers = (
        guarded.get("/tables/users", headers=headers),
        guarded.post(BOOK, json=book(1), headers=headers),
        guarded.get("/openapi.json", headers=headers),
    )
    assert tuple(answer.status_code for answer in answers) == statuses
    assert all(("WWW-Authenticate" in a.headers) == (a.status_code == 401) for a in answers)


def test_every_stream_and_table_needs_a_token_and_the_probes_do_not(guarded):
    paths = guarded.get("/openapi.json", headers=bearer(READ)).json()["paths"]
    assert {BOOK, "/tables/users/{key}/history"} < paths.keys()
    for path, methods in paths.items():
        assert {guarded.request(method, path).status_code for method in methods} == {401}
    assert [guarded.get(path).status_code for path in PROBES] == [200, 200]


def test_with_one_token_the_other_side_is_closed(shared):
    with client_for(shared.settings, read_token=READ) as api:
        assert api.post(BOOK, json=book(1)).status_code == 401
        assert api.post(BOOK, json=book(1), headers={"Authorization": "Bearer "}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, True),
        ({"Host": "[::1]:8000"}, True),
        ({"Origin": "https://shop.example"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"Host": "shop.example:8000", "Origin": "http://shop.example:8000"}, False),
        ({"Host": "localhost.shop.example"}, False),
        ({"Host": "127.0.0.1.shop.example"}, False),
    ],
)
def test_foreign_page_can_neither_write_nor_read(open_api, headers, allowed):
    written = open_api.post(BOOK, json=book(1), headers=headers)
    read = open_api.get("/tables/users", headers=headers)
    assert (written.status_code, read.status_code) == ((202, 200) if allowed else (403, 403))
    assert "Access-Control-Allow-Origin" not in open_api.options(BOOK, headers=headers).headers


@pytest.mark.parametrize(
    "tokens", [("short", WRITE), (READ, READ), (READ, "with some spaces in it")]
)
def test_weak_tokens_are_refused_without_being_shown(tokens):
    with pytest.raises(InorderError, match=r"INORDER_\w+_TOKEN") as refusal:
        Access(read_token=tokens[0], write_token=tokens[1])
    assert not any(token in str(refusal.value) for token in tokens)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_other_addresses_need_a_token(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)
    with pytest.raises(InorderError, match="set INORDER_READ_TOKEN"):
        listen(host, 8000, Access())
    assert listen(host, 8000, Access(write_token=WRITE))[1] == 8000


def test_taken_port_is_one_line():
    with listen("localhost", 0, Access()) as taken, pytest.raises(InorderError, match="in use"):
        listen("localhost", taken.getsockname()[1], Access())


def test_command_serves_on_loopback_quietly_and_stops_cleanly(shared, tmp_path):
    with run_api(shared.settings.variables(), tmp_path, tmp_path) as api:
        assert httpx2.post(api.url + BOOK, json=book(1), trust_env=False).status_code == 202
    assert api.process.returncode == 0
    (line,) = api.process.tail().splitlines()
    assert line.endswith(f"Listening on {api.url}")
    assert api.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(("terminal", "opened"), [(True, ["URL"]), (False, [])])
def test_browser_opens_only_for_a_terminal(monkeypatch, terminal, opened):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.setattr(click, "launch", (launched := []).append)
    open_in_browser("URL")
    assert launched == opened
