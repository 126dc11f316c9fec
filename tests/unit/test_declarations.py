"""A mistake in a declaration fails when it is built, and the message holds the cure."""

import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from inorder.schemas import (
    Count,
    DeclarationError,
    Event,
    Hopping,
    If,
    InorderError,
    Latest,
    Record,
    Settings,
    State,
    Stream,
    Sum,
    Totals,
    Tumbling,
)
from inorder.schemas.catalog import load_streams
from tests.support.events import event

HOUR = timedelta(hours=1)
N = {"n": Count()}


class Order(Event):
    order_id: str
    kind: Literal["placed", "paid"]
    amount: Decimal
    status: str = ""
    note: str | None = None


def state(**changes):
    return State(
        **{"on": "kind", "initial": "new", "transitions": {"new": {"placed": "open"}}} | changes
    )


def declare(table=None, name="t", model=Order, **options):
    tables = {"s": state(keep="amount")} | ({name: table} if table else {})
    return Stream("orders", model, **{"key": "order_id", "tables": tables} | options)


class Reserved(Event):
    received_at: str


class Bare(BaseModel):
    order_id: str


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: declare(key="order"), "'order', which is no field; did you mean 'order_id'"),
        (lambda: declare(key=None), "table 's': it needs a key"),
        (lambda: declare(key="event_id"), "use a field that they share"),
        (lambda: declare(key="amount"), "key cannot use 'amount', which is numeric"),
        (lambda: declare(Totals(by="knid", columns=N)), "did you mean 'kind'"),
        (
            lambda: declare(Totals(columns={"x": Sum("note")})),
            "Sum cannot use 'note', which is text",
        ),
        (lambda: declare(Totals(columns={"x": Count})), r"use Count\(\)"),
        (lambda: declare(Totals(by="kind", columns={"kind": Count()})), "two columns are called"),
        (lambda: declare(Totals(where={"kind": "piad"}, columns=N)), "did you mean 'paid'"),
        (lambda: declare(Totals(where={"note": 3}, columns=N)), "give a value of type text"),
        (lambda: declare(Totals(over="z", columns=N)), "no history or table of this stream"),
        (lambda: declare(Totals(over="s", by="note", columns=N)), "'note', which is no field"),
        (lambda: declare(Totals(columns=N, strategy="delta")), "did you mean 'deltas'"),
        (lambda: declare(state(initial="fresh")), "no transition leaves the initial state"),
        (lambda: declare(state(transitions={"new": {"plcaed": "a"}})), "did you mean 'placed'"),
        (
            lambda: declare(state(transitions={"new": {"placed": "a"}, "refunded": {}})),
            "no transition reaches 'refunded'; add one or remove the state",
        ),
        (lambda: declare(state(transitions={"new": {"placed": If("a", "b")}})), "If.guard, then."),
        (lambda: declare(state(keep="status")), "'status' clashes"),
        (lambda: declare(Latest(keep="note"), "orders_history"), "Two relations would be called"),
        (lambda: declare(Latest(keep="note"), "dead_letters"), "Two relations would be called"),
        (lambda: declare(Latest(keep="note"), "x" * 49), "too long; use 48 at most"),
        (lambda: declare(Latest(keep="note"), "My Table"), "must start with a letter"),
        (lambda: declare(model=Reserved), "alias='received_at'"),
        (lambda: declare(model=Bare), "id names 'event_id', which is no field"),
        (lambda: declare(id=Record.POSITION), "BaseModel rather than Event"),
        (lambda: declare(tie_break="note"), "require 'note'"),
        (lambda: declare(zone="Paris"), "use an IANA name"),
        (lambda: declare(reorder=Tumbling(48 * HOUR)), "from 100 ms to a day"),
        (lambda: Hopping(HOUR, 2 * HOUR), "no longer than the window"),
        (lambda: Tumbling(60), "takes timedeltas"),
        (lambda: Tumbling(HOUR, zone="Europe/Paris"), "whole days"),
    ],
)
def test_mistakes(mistake, cure):
    with pytest.raises(DeclarationError, match=cure):
        mistake()


def test_a_guard_sees_typed_values_and_its_bug_is_an_anomaly():
    covers = If(lambda event, order: event.amount / order.amount >= 1, "paid", "short")
    stream = declare(
        state(keep="amount", transitions={"new": {"placed": "open"}, "open": {"paid": covers}})
    )
    tables = stream.replay(
        event(second, order_id=key, kind=kind, amount=amount)
        for key, amounts in {"a": ("5", "5.00"), "b": ("5", "4"), "c": ("0", "1")}.items()
        for second, kind, amount in zip((0, 1), ("placed", "paid"), amounts, strict=True)
    )
    assert [row["status"] for row in tables["t"]] == ["paid", "short", "open"]
    (anomaly,) = (row for row in tables["anomalies"] if row["table_name"] == "t")
    assert (anomaly["key"], anomaly["event"], anomaly["status"]) == ("c", "paid", "open")
    assert "DivisionByZero" in anomaly["reason"]


def test_the_fingerprint_follows_what_decides_the_tables_and_nothing_else():
    def guarded(limit):
        return declare(
            state(transitions={"new": {"placed": If(lambda e, _: e.amount < limit, "a")}})
        )

    assert guarded(5).fingerprint == guarded(5).fingerprint != guarded(6).fingerprint
    assert declare().fingerprint == declare(reorder=Tumbling(HOUR), start="latest").fingerprint
    assert declare().fingerprint != declare(tie_break="kind").fingerprint


def test_streams_that_share_a_table_name_or_a_missing_file_are_refused(tmp_path):
    (file := tmp_path / "twice.py").write_text(
        "from inorder.schemas import *\n"
        "a, b = (Stream(n, Event, tables={'all': Totals(columns={'n': Count()})}) for n in 'ab')\n"
    )
    with pytest.raises(DeclarationError, match="Two relations would be called 'all'"):
        load_streams(str(file))
    with pytest.raises(DeclarationError, match="does not exist"):
        load_streams("absent.py")


def test_flags_win_over_the_environment_and_that_over_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(
        "INORDER_WINDOW=1m\nINORDER_HOP=10s\nINORDER_GRACE=0\nINORDER_KAFKA_SASL_PASSWORD=s3$cret"
    )
    monkeypatch.setenv("INORDER_HOP", "20s")
    settings = Settings.load(window="2m", database="postgresql://u:s3cret@h/d")
    assert settings.reorder == Hopping(timedelta(minutes=2), timedelta(seconds=20))
    assert (settings.grace, settings.kafka_properties) == (
        timedelta(0),
        {"sasl.password": "s3$cret"},
    )
    assert Settings.from_variables({k: v for k, v in settings.variables().items() if v}) == settings
    assert "cret" not in repr(settings)
    with pytest.raises(InorderError, match="write a duration such as"):
        Settings.load(window="soon")


def test_declaring_loads_no_heavy_library():
    code = "import sys, inorder.schemas.bundled; print({'faust', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"
