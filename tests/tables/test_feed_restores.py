"""A feed is safe to pay from, through restores, failovers and replays in other batches."""

import logging
from datetime import timedelta
from itertools import islice, permutations

import pytest
from pydantic import BaseModel

from inorder.schemas import After, Fold, InorderError, Latest, State
from inorder.sinks import changes
from inorder.sinks.changes import follow
from tests.operations.kit import relations, stream_of
from tests.support.direct import write_all
from tests.support.events import START, event


class Tally(BaseModel):
    events: int


def tally(row, _):
    return Tally(events=1 + (row.events if row else 0))


MOVES = {
    "new": {"held": "held", "paid": "paid"},
    "held": {"paid": "paid"},
    "paid": {"cancelled": "refund_due"},
    "refund_due": {"cancelled": "refund_due"},
}
EXPIRY = {"held": After(timedelta(seconds=10), "expired")}
TABLES = {
    "orders": State(on="kind", initial="new", transitions=MOVES, timeouts=EXPIRY, feed=True),
    "last": Latest(keep="kind", feed=True),
    "tallies": Fold(tally, row=Tally, feed=True),
}
ORDERS = stream_of({"order_id": str, "kind": str}, TABLES, key="order_id")


def order(second, key, kind):
    return event(second, order_id=key, kind=kind)


def back_up(direct):
    """Returns what restores it."""
    names = relations(direct)
    direct.query(";".join(f"CREATE TABLE copy_{name} AS TABLE {name}" for name in names))
    restoring = "DELETE FROM {0}; INSERT INTO {0} OVERRIDING SYSTEM VALUE TABLE copy_{0}"
    return lambda: direct.query(";".join(map(restoring.format, names)))


def read(direct, table="orders", **options):
    return list(follow(table, settings=direct.settings, idle_timeout=0.01, **options))


def write(direct, *batches):
    write_all(direct.settings, ORDERS, batches)


@pytest.mark.parametrize("reader", [None, "refunds"])
def test_a_running_reader_skips_nothing_after_a_failover_to_a_slow_clock(make_direct, reader):
    direct, lost = make_direct(ORDERS), [order(1, key, "paid") for key in "de"]
    running = follow("orders", reader=reader, settings=direct.settings, idle_timeout=0.2)
    write(direct, [order(0, "a", "paid")])
    assert next(running).key == "a"
    restore = back_up(direct)
    direct.query("INSERT INTO _cursors VALUES ('orders', 'a fast clock', 4e15)")
    write(direct, lost)
    before = list(islice(running, 2))
    restore()
    write(direct, [order(2, "b", "paid")], lost)
    after = [change for change in running if change.key != "a"]
    assert [change.key for change in after] == ["b", "d", "e"]
    assert after[-1].cursor < before[0].cursor
    assert [change.id for change in after[1:]] == [change.id for change in before]


def test_a_replay_in_other_batches_names_every_change_alike(make_direct):
    direct = make_direct(ORDERS)
    kinds = enumerate(["held", "paid", "cancelled"])
    events = [order(second, key, kind) for second, kind in kinds for key in "ab"]
    restore = back_up(direct)
    write(direct, *([each] for each in events))
    first = {table: {c.id: (c.old, c.new) for c in read(direct, table)} for table in TABLES}
    assert [len(found) for found in first.values()] == [6, 6, 6]
    restore()
    write(direct, events)
    assert {table: {c.id: (c.old, c.new) for c in read(direct, table)} for table in TABLES} == first


def test_the_documented_loop_pays_once_under_one_key_in_whatever_order_events_came(make_direct):
    direct = make_direct(ORDERS)
    arrivals = list(permutations(enumerate(["held", "paid", "cancelled", "cancelled"])))
    for step in range(4):
        write(
            direct, [order(each[step][0], str(n), each[step][1]) for n, each in enumerate(arrivals)]
        )
    found = read(direct)
    assert any(change.repair for change in found)
    refunds = [f"refund {change.key}" for change in found if change.new_status == "refund_due"]
    assert sorted(refunds) == sorted(f"refund {n}" for n in range(len(arrivals)))


def test_a_repair_retracts_a_timeout(make_direct):
    direct = make_direct(ORDERS)
    write(direct, [order(0, "a", "held")])
    direct.tick(START + timedelta(minutes=1))
    write(direct, [order(5, "a", "paid")])
    assert [(c.old_status, c.new_status, c.repair) for c in read(direct)] == [
        (None, "held", False),
        ("held", "expired", False),
        ("expired", "paid", True),
    ]


def test_a_reader_that_cannot_go_on_says_why(make_direct, monkeypatch, caplog):
    monkeypatch.setattr(changes, "POLL_S", 0.01)
    direct = make_direct(ORDERS)
    write(direct, [order(0, "a", "paid")])
    running = follow("orders", reader="refunds", settings=direct.settings, idle_timeout=0.1)
    next(running)
    direct.query("ALTER TABLE changes RENAME TO being_restored")
    with caplog.at_level(logging.WARNING):
        assert list(running) == []
    assert "The feed of orders waits. The database lacks" in caplog.text
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    with pytest.raises(InorderError, match="names a primary"):
        read(direct, reader="refunds")
