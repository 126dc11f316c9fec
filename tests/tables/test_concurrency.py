"""Sinks that hold the same keys and events at once, beside readers and maintenance."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import BaseModel

from inorder.operations.audit import audit
from inorder.operations.prune import prune
from inorder.operations.rebuild import rebuild
from inorder.postgres.database import Database
from inorder.schemas import Count, Fold, Stream, Totals, bundled
from tests.support.direct import tick, waiting, write, write_all
from tests.support.events import START, call
from tests.support.machines import assert_machine, machine_stream, random_moves, random_steps, step
from tests.support.pipeline import eventually

PLACE_THEN_PAY = {"new": {"x": ("a", "a")}, "a": {"y": ("b", "b")}, "b": {}}


@pytest.mark.parametrize("first", ["x", "y"])
def test_two_sinks_with_one_key_that_has_no_row_yet(make_direct, first):
    direct = make_direct(stream := machine_stream(PLACE_THEN_PAY, feed=False))
    events = {"x": step(0, "x"), "y": step(1, "y")}
    (second,) = events.keys() - {first}
    with ThreadPoolExecutor() as threads:
        with direct.db.transaction():
            write(direct.db, stream, [events[first]])
            other = threads.submit(write_all, direct.settings, stream, [[events[second]]])
            eventually(lambda: waiting(direct))
            assert direct.query("TABLE states") == []
        other.result()
    assert direct.value("SELECT status FROM states") == "b"
    assert direct.query("TABLE anomalies") == []


def test_a_careful_sink_waits_for_a_new_key_rather_than_fail_on_it(make_direct):
    class Caller(BaseModel):
        friends: str

    def add(row, event):
        return Caller(friends=(row.friends if row else "") + event.friend)

    callers = Fold(add, row=Caller, key="caller_id")
    direct = make_direct(stream := replace(bundled.friend_calls, tables={"callers": callers}))
    first, second = call(0, "a"), call(1, "b")

    def write_once():
        with Database(direct.settings, "sink") as db, db.transaction():
            write(db, stream, [first])

    with ThreadPoolExecutor() as threads:
        with direct.db.transaction():
            write(direct.db, stream, [second])
            other = threads.submit(write_once)
            eventually(lambda: waiting(direct))
        other.result()
    assert direct.value("SELECT array_agg(friends) FROM callers") == ["ab"]


def test_sinks_that_deadlock_on_the_history_both_finish(make_direct):
    direct, (a, b) = make_direct(stream := bundled.friend_calls), (call(0, "a"), call(0, "b"))
    both_began, attempts = threading.Barrier(2), []

    def crosswise(first, second):
        def work():
            attempts.append(first)
            write(db, stream, [first])
            if attempts.count(first) == 1:
                both_began.wait()
            write(db, stream, [second])

        with Database(direct.settings, "sink") as db:
            db.transact(work)

    with ThreadPoolExecutor() as threads:
        list(threads.map(crosswise, [a, b], [b, a]))
    assert len(attempts) > 2
    assert direct.value("SELECT array_agg(calls) FROM friend_call_counts") == [1, 1]


def test_no_sink_waits_for_another_on_a_counter(make_direct):
    direct = make_direct(stream := bundled.friend_calls)
    direct.apply(stream, [call(0, "popular")])
    with direct.db.transaction(), Database(direct.settings, "sink") as other:
        write(direct.db, stream, [call(0, "popular")])
        assert not tick(direct.db, stream.pipeline, "friend_call_counts")
        with other.transaction():  # a wait would end in a lock timeout, which is not retried here
            write(other, stream, [call(0, "popular")])
            assert tick(other, stream.pipeline, "friend_call_counts")  # all is left to do
    assert direct.value("SELECT calls FROM friend_call_counts") == 3


def test_many_sinks_on_the_same_keys_with_audits_and_rebuilds_running(make_direct):
    rng = random.Random(5)
    moves, events = random_moves(rng), random_steps(rng, 240, 100)
    direct = make_direct(stream := machine_stream(moves, feed=True))

    def sink(seed):
        mine = random.Random(seed).sample(events, len(events))
        write_all(direct.settings, stream, [mine[at : at + 12] for at in range(0, len(mine), 12)])

    with ThreadPoolExecutor() as threads:
        sinks = [threads.submit(sink, seed) for seed in range(3)]
        while not all(done.done() for done in sinks):
            assert audit(direct.db, stream).differences == []
            rebuild(direct.db, stream, "states")
        for done in sinks:
            done.result()
    assert_machine(lambda name: direct.query(f"TABLE {name}"), moves, events)


@pytest.mark.parametrize("strategy", ["deltas", "trigger", "materialized"])
def test_a_view_equals_its_history_in_every_statement(make_direct, strategy):
    table = Totals(by="friend", columns={"calls": Count()}, strategy=strategy)
    direct = make_direct(stream := Stream("calls", bundled.FriendCall, tables={"counts": table}))
    direct.apply(stream, [call(-1000, "pruned")])
    prune(direct.db, stream, START - timedelta(seconds=1))
    batches = lambda: [[call(n, f"f{n % 3}") for n in range(5)] for _ in range(40)]  # noqa: E731
    reads = 0

    def maintain():
        with Database(direct.settings) as db:
            while not all(done.done() for done in sinks):
                db.transact(lambda: tick(db, stream.pipeline, "counts"))
                rebuild(db, stream, "counts")

    with ThreadPoolExecutor() as threads, direct.connect(autocommit=True) as reader:
        sinks = [threads.submit(write_all, direct.settings, stream, batches()) for _ in range(2)]
        upkeep = threads.submit(maintain)
        while not upkeep.done():
            both = (
                "SELECT (SELECT sum(calls) FROM counts), (SELECT count(*) + 1 FROM calls_history)"
            )
            in_view, in_history = reader.execute(both).fetchone()
            assert in_view == in_history
            reads += 1
        for done in (*sinks, upkeep):
            done.result()
    assert reads > 10
    assert direct.value("SELECT sum(calls) FROM counts") == 401


def test_a_rebuild_leaves_an_older_snapshot_exact(make_direct):
    direct = make_direct(stream := bundled.friend_calls)
    direct.apply(stream, [call(0, "f")])
    direct.roll_up()
    with direct.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        direct.apply(stream, [call(1, "f")])
        rebuild(direct.db, stream, "friend_call_counts")
        assert reader.execute("SELECT calls FROM friend_call_counts").fetchall() == [(1,)]
    assert direct.value("SELECT calls FROM friend_call_counts") == 2
