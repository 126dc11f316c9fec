"""A chain of tables is consistent in every snapshot, while sinks are killed."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from tests.faults.wire import COMMIT, Wire
from tests.queries import ledger

START = datetime(2026, 1, 1, tzinfo=UTC)
SNAPSHOT = """
    WITH standing AS (
        SELECT DISTINCT ON (transfer_id) * FROM transfers_history
        WHERE transfer_id NOT IN (SELECT transfer_id FROM reversals_history)
        ORDER BY transfer_id, event_time DESC, event_id DESC
    ), owed AS (
        SELECT account, sum(change) FROM (
            SELECT payer, -amount FROM standing UNION ALL SELECT payee, amount FROM standing
        ) AS sides (account, change) GROUP BY account
    )
    SELECT (SELECT count(*) FROM transfers_history),
        (SELECT coalesce(sum(change), 0) FROM entries),
        (SELECT coalesce(sum(balance), 0) FROM balances),
        (SELECT coalesce(sum, 0) FROM books),
        (SELECT accounts FROM books) - (SELECT count(*) FROM owed),
        (SELECT count(*) FROM owed FULL JOIN balances USING (account)
            WHERE sum IS DISTINCT FROM balance)
"""
# Each sink dies once between two tables of the chain, or as it commits.
DEATHS = [b'INSERT INTO "_balances_locks"'], [b'INSERT INTO "balances"', COMMIT]


def traffic(pipeline, sent, stop):
    rng, ids = random.Random(1), count()

    def event(**fields):
        at = START + timedelta(seconds=rng.randrange(10_000))
        return {
            "event_id": (n := next(ids)),
            "event_time": at,
            "transfer_id": rng.randint(0, n),
        } | fields

    while not stop.wait(0.15):
        new = {
            "transfers": [
                event(payer=rng.randrange(12), payee=rng.randrange(12), amount=rng.randrange(999))
                for _ in range(20)
            ],
            "reversals": [event(), event()],
        }
        for name, events in new.items():
            sent[name] += events
            pipeline.publish(name, events + rng.sample(sent[name], 2), key="event_id")


def watch(pipeline, stop):
    """The distinct snapshots that a reader sees."""
    seen = set()
    with pipeline.connect(autocommit=True) as connection:
        while not stop.wait(0.02):
            seen.add(connection.execute(SNAPSHOT).fetchone())
    return seen


@pytest.mark.real_kafka
def test_transfers_sum_to_zero_in_every_snapshot_while_two_sinks_are_killed(make_pipeline):
    pipeline = make_pipeline(streams=ledger.__file__).migrate(partitions=4)
    sent, stop_sending, stop = (
        {"transfers": [], "reversals": []},
        threading.Event(),
        threading.Event(),
    )

    def sink(death):
        wire = Wire(pipeline.settings.database)
        process = pipeline.spawn("sink", INORDER_DATABASE=wire.url)
        assert wire.at([b'INSERT INTO "balances"'], lambda *_: None, timeout=90)
        both_work.wait(90)
        time.sleep(1)
        assert wire.at(death, lambda *_: process.kill(), timeout=90)
        process.start()
        return wire

    both_work = threading.Barrier(2)
    with ThreadPoolExecutor(4) as threads, pipeline.running("processor"):
        try:
            watcher = threads.submit(watch, pipeline, stop)
            sender = threads.submit(traffic, pipeline, sent, stop_sending)
            wires = list(threads.map(sink, DEATHS))
            stop_sending.set()
            sender.result()
            pipeline.wait(90)
        finally:
            stop_sending.set()
            stop.set()
    for wire in wires:
        wire.close()

    snapshots = watcher.result()
    assert len(snapshots) > 2
    assert {tuple(sums) for _, *sums in snapshots} == {(0, 0, 0, 0, 0)}
    in_order = sorted(sent["transfers"], key=lambda e: (e["event_time"], e["event_id"]))
    standing, balances = {e["transfer_id"]: e for e in in_order}, Counter()
    for number in standing.keys() - {e["transfer_id"] for e in sent["reversals"]}:
        balances[standing[number]["payer"]] -= standing[number]["amount"]
        balances[standing[number]["payee"]] += standing[number]["amount"]
    assert {r["account"]: r["balance"] for r in pipeline.query("TABLE balances")} == balances
