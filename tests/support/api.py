"""The HTTP API, in this process or as a command."""

import os
import re
import shutil
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from fastapi.testclient import TestClient

from inorder.api.access import Access
from inorder.api.app import create_app
from inorder.stack.folder import is_listening, port_for
from inorder.stack.process import Process
from tests.support.pipeline import Pipeline, fresh_settings

NGINX_CONFIG = Path(__file__).parents[2] / "deploy" / "nginx.conf"
BOOK = "/streams/reservations/events"
CALL = "/streams/friend-calls/events"
APPLIED = {"wait": "applied"}
READ, WRITE = "read-token-of-the-tests", "write-token-of-the-tests"
TOKENS = {"INORDER_READ_TOKEN": READ, "INORDER_WRITE_TOKEN": WRITE}

# Streams that use what the bundled ones do not.
DECLARATIONS = """
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal
from pydantic import AliasChoices, BaseModel, Field
from inorder.schemas import *

class Payment(Event):
    account: int
    order: str
    kind: Literal["open", "pay"] = "open"
    amount: Decimal = Decimal(0)
    units: int = 0
    region: str | None = None
    day: date | None = None
    rate: float = 0
    gift: bool = False
    extra: dict[str, Any] = {}

payments = Stream("payments", Payment, key="account", tables={
    "accounts": State(on="kind", initial="new", keep=["units", "amount"], transitions={
        "new": {"open": "opened"}, "opened": {"pay": "paid"},
    }),
    "sales": Totals(by=["region", "day"], columns={"payments": Count(), "total": Sum("amount")}),
    "grand_total": Totals(columns={"payments": Count(), "mean": Mean("amount")}),
    "by_status": Totals(over="accounts", by="status", columns={"accounts": Count()}),
})

class Meta(BaseModel):
    id: str = Field(validation_alias=AliasChoices("id", "ref"))
    at: datetime

class Edit(BaseModel):
    meta: Meta
    page: str

edits = Stream("edits", Edit, key="page", id="meta.id", time="meta.at")

class Tick(BaseModel):
    number: int
    event_time: datetime

ticks = Stream("ticks", Tick, id="number")

class Click(BaseModel):
    page: str

clicks = Stream("clicks", Click, id=Record.POSITION, time=Record.TIMESTAMP)
"""


def book(reservation_id, action="register", **fields):
    return {"reservation_id": str(reservation_id), "user_id": "u", "action": action, **fields}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_for(settings, **tokens):
    return TestClient(create_app(settings, Access(**tokens)), base_url="http://localhost")


def every(api, path, **query):
    """The rows of all pages."""
    rows, query = [], {"limit": 7} | query
    while True:
        page = api.get(f"/tables/{path}", params=query).raise_for_status().json()
        assert page["rows"] or not rows
        assert len(page["rows"]) <= query["limit"]
        rows += page["rows"]
        if page["next"] is None:
            return rows
        query["after"] = page["next"]


def lasting_pipeline(declarations=""):
    """A fixture: one migrated pipeline for a whole module. No worker runs unless it is drained."""

    @pytest.fixture(scope="module")
    def fixture(services, tmp_path_factory):
        file = tmp_path_factory.mktemp("api") / "declared.py"
        file.write_text(declarations)
        settings = fresh_settings(services, streams=str(file) if declarations else "")
        with Pipeline(settings, file.parent) as pipeline:
            yield pipeline.migrate()

    return fixture


def address_of(process):
    """The URL of a starting `inorder api --port 0`."""
    found = lambda: re.search(r"Listening on (\S+)", process.tail())  # noqa: E731
    process.wait_until(found)
    return found()[1]


@contextmanager
def dead_port():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def serving(settings, access=None, port=0):
    """The URL of a replica that runs in a thread."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        config = uvicorn.Config(create_app(settings, access), log_config=None)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


@contextmanager
def nginx(folder, replicas):
    """The URL of the shipped file, with its addresses changed and its working files in `folder`."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program and not os.environ.get("CI"):
        pytest.skip("nginx is not installed")
    port = port_for(folder, "nginx")
    config = NGINX_CONFIG.read_text().replace("listen 8000", f"listen 127.0.0.1:{port}")
    for number, url in enumerate(replicas, 1):
        config = config.replace(f"api-{number}:8000", url.removeprefix("http://"))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ {temporary}\n{config} }}"
    )
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    balancer = Process("nginx", command, folder / "nginx.log")
    balancer.start()
    try:
        balancer.wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        balancer.stop()
