"""`migrate` applies a changed declaration without loss, or refuses it."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import create_model

from inorder.operations import reshaping
from inorder.operations.prune import prune
from inorder.schemas import (
    Count,
    Event,
    InorderError,
    Latest,
    Max,
    State,
    Stream,
    Sum,
    Totals,
    Tumbling,
)
from inorder.sinks.registry import OutdatedError
from tests.support.direct import write_all
from tests.support.events import START, event
from tests.support.pipeline import eventually

N = {"n": Count()}
MOVES = {"new": {"placed": "open"}, "open": {"paid": "paid"}}
TABLES = {
    "orders": State(on="kind", initial="new", transitions=MOVES),
    "by_status": Totals(over="orders", by="status", columns=N),
    "by_kind": Totals(by="kind", columns=N),
}
FIELDS = {"order_id": str, "kind": Literal["placed", "paid"], "amount": Decimal}


def orders(tables=None, fields=None, **options):
    fields = {name: kind for name, kind in (FIELDS | (fields or {})).items() if kind}
    tables = {name: table for name, table in (TABLES | (tables or {})).items() if table}
    model = create_model("Order", __base__=Event, **fields)
    return Stream("orders", model, key="order_id", tables=tables, **options)


def order(second, key, kind, **more):
    return event(second, order_id=key, kind=kind, amount="2.5", **more)


@pytest.fixture
def direct(make_direct):
    made = make_direct(stream := orders())
    made.apply(stream, [order(0, "a", "placed"), order(1, "a", "paid"), order(2, "b", "paid")])
    return made


def rows(direct, relation):
    return [tuple(row.values()) for row in direct.query(f"SELECT * FROM {relation} ORDER BY 1")]


def test_a_new_optional_field_and_new_tables_are_filled_from_history(direct):
    tables = {
        "coupons": Totals(by="coupon", columns={"sum": Sum("amount")}),
        "last": Latest(keep="coupon"),
    }
    direct.declare(stream := orders(tables, {"coupon": (str | None, None)}))
    direct.apply(stream, [order(3, "c", "placed", coupon="TEN")])
    assert rows(direct, "coupons") == [("TEN", Decimal("2.5")), (None, Decimal("7.5"))]
    assert [row[:2] for row in rows(direct, "last")] == [("a", None), ("b", None), ("c", "TEN")]
    assert direct.differences() == []


def test_a_record_read_again_under_a_newer_model_is_a_repeat(make_direct):
    direct, events = make_direct(orders()), [order(0, "a", "placed", coupon="TEN")]
    write_all(direct.settings, orders(), [events])
    direct.declare(newer := orders(fields={"coupon": (str | None, None)}))
    write_all(direct.settings, newer, [events])
    assert direct.query("TABLE dead_letters") == []


def test_a_changed_machine_is_folded_again_with_the_totals_over_it(direct):
    assert direct.value("SELECT key FROM anomalies") == "b"
    moves = MOVES | {"new": {"placed": "open", "paid": "prepaid"}}
    direct.declare(
        orders({"orders": State(on="kind", initial="new", transitions=moves, keep="amount")})
    )
    assert rows(direct, "by_status") == [("paid", 1), ("prepaid", 1)]
    assert direct.value("SELECT sum(amount) FROM orders") == 5
    assert direct.query("TABLE anomalies") == direct.differences() == []


def test_totals_can_change_strategy_back_and_forth(direct):
    for n, strategy in enumerate(["trigger", "materialized", "group-by", "trigger", "deltas"], 2):
        direct.declare(
            stream := orders({"by_kind": Totals(by="kind", columns=N, strategy=strategy)})
        )
        direct.apply(stream, [order(n, str(n), "placed")])
        assert rows(direct, "by_kind") == [("paid", 2), ("placed", n)]


def test_readers_grants_and_views_survive(direct):
    role = f"reader_{secrets.token_hex(4)}"
    direct.query(
        f"CREATE ROLE {role}; GRANT SELECT ON orders, by_kind, by_kind_summary TO {role}; "
        "CREATE VIEW report AS SELECT kind, n, (SELECT count(status) FROM orders) FROM by_kind"
    )
    readable = "SELECT bool_and(has_table_privilege(%s, t, 'SELECT')) FROM unnest(%s::text[]) AS t"
    grown = {"by_kind": Totals(by="kind", columns={"top": Max("amount"), **N})}
    direct.declare(
        orders(
            grown | {"orders": State(on="kind", initial="new", transitions=MOVES, keep="amount")}
        )
    )
    assert rows(direct, "report") == [("paid", 2, 1), ("placed", 1, 1)]

    regrouped = orders({"by_kind": Totals(window=Tumbling(timedelta(days=1)), columns=N)})
    with pytest.raises(InorderError, match=r"view report depends on .*drop or change that first"):
        direct.declare(regrouped)
    direct.query("DROP VIEW report")
    direct.declare(regrouped)
    assert rows(direct, "by_kind") == [(START, START + timedelta(days=1), 3)]
    assert direct.value(readable, role, ["orders", "by_kind", "by_kind_summary"])
    direct.query(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_readers_go_on_while_a_table_is_backfilled(direct, monkeypatch):
    staged, read = threading.Event(), threading.Event()
    backfill = reshaping._backfill

    def slow_backfill(*arguments):
        backfill(*arguments)
        staged.set()
        assert read.wait(30)

    monkeypatch.setattr(reshaping, "_backfill", slow_backfill)
    changed = orders({"by_kind": Totals(by="coupon", columns=N)}, {"coupon": (str | None, None)})
    with ThreadPoolExecutor() as threads:
        migrating = threads.submit(direct.declare, changed)
        assert staged.wait(30)
        assert rows(direct, "by_kind") == [("paid", 2), ("placed", 1)]
        assert direct.value("SELECT count(*) FROM orders_history") == 3
        read.set()
        migrating.result()
    assert rows(direct, "by_kind") == [(None, 3)]


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (orders(fields={"amount": int}), "stored as numeric and cannot become bigint"),
        (
            orders(fields={"coupon": str}),
            "past events have no coupon; make it optional or give it a default",
        ),
        (orders(topic="elsewhere"), "its topic cannot change"),
        (orders({"mine": Totals(columns=N)}), "already has a relation mine"),
    ],
)
def test_what_cannot_be_done_is_refused(direct, changed, reason):
    direct.query("CREATE TABLE mine ()")
    with pytest.raises(InorderError, match=reason):
        direct.declare(changed, accept_loss=True)
    assert direct.value("SELECT fingerprint FROM _streams") == orders().fingerprint


def test_a_backfill_that_would_miss_pruned_events_is_refused(direct):
    prune(direct.db, orders(), START + timedelta(seconds=1))
    with pytest.raises(InorderError, match="would lack the events that were pruned"):
        direct.declare(orders({"all": Totals(columns=N)}))
    direct.declare(orders({"all": Totals(over="orders", columns=N)}))
    assert rows(direct, '"all"') == [(1,)]


def test_a_sink_under_an_old_declaration_writes_nothing(direct):
    old = direct.streams["orders"]
    direct.declare(orders({"all": Totals(columns=N)}))
    with pytest.raises(OutdatedError, match="run `inorder migrate`"):
        write_all(direct.settings, old, [[b"bad", order(5, "c", "placed")]])
    assert direct.value("SELECT count(*) FROM orders_history") == 3


DECLARATION = """
from typing import Literal
from inorder.schemas import *
class Parcel(Event):
    kind: Literal[{kinds}]
    {field}
parcels = Stream("parcels", Parcel, tables={{"counts": Totals(by={by}, columns={{"n": Count()}})}})
"""


def test_an_old_processor_cannot_drop_a_new_field_or_refuse_a_new_value(
    make_pipeline, tmp_path, caplog
):
    old, new = tmp_path / "old.py", tmp_path / "new.py"
    old.write_text(DECLARATION.format(kinds="'sent'", field="", by=["kind"]))
    new.write_text(
        DECLARATION.format(
            kinds="'sent', 'lost'", field="city: str | None = None", by=["kind", "city"]
        )
    )
    pipeline = make_pipeline(streams=str(old)).migrate()
    with pipeline.running():
        pipeline.publish("parcels", [event(kind="sent")])
        pipeline.wait()
        planned = pipeline.cli("migrate", "--streams", new, "--dry-run").stdout
        assert planned.splitlines() == [
            "parcels: add the field city, null for past events",
            "parcels: rebuild counts from the history",
        ]
        assert (
            "restart the processors and sinks" in pipeline.cli("migrate", "--streams", new).stdout
        )
        pipeline.publish("parcels", [event(kind="sent", city="Oslo"), event(kind="lost"), b"bad"])
        assert isinstance(eventually(lambda: pipeline.failures).pop(), OutdatedError)
        with pipeline.running("sink", streams=str(new)):
            assert pipeline.cli("wait", "--streams", new, "--timeout", 60).returncode == 0
    assert set(rows(pipeline, "counts")) == {
        ("lost", 1, None),
        ("sent", 1, None),
        ("sent", 1, "Oslo"),
    }
    assert pipeline.value("SELECT payload FROM dead_letters") == b"bad"
    assert "Restart the processors" in caplog.text
