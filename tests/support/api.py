"""The HTTP API, in this process or as a command."""

import re
import socket
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from inorder.api.access import Access
from inorder.api.app import create_app
from tests.support.pipeline import Pipeline, fresh_settings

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
