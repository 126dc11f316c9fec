"""What the released version stored is whole after `inorder migrate`, and goes on being right.

Today's version is used only through its commands, its documented tables and `follow`.
"""

import json
import os
import random
import subprocess
import sys
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner

from inorder.cli.main import inorder
from inorder.sinks.changes import follow
from tests.migration import oracle
from tests.support.pipeline import as_record

HERE = Path(__file__).parent
START = datetime(2024, 3, 28, tzinfo=UTC)  # Paris changes its clocks 73 hours later
HORIZON = START + timedelta(hours=61)
HANDLED = 40
USERS_VIEWS = [*oracle.QUERIES, "sales_summary", "changes", "dead_letters", "progress"]


class Story:
    """Publishes events, and remembers those that must count."""

    def __init__(self, pipeline):
        self.pipeline, self.random = pipeline, random.Random(10)
        self.orders, self.readings, self.horizon = [], [], HORIZON

    def order(self, hours, order_id, kind, amount, customer="ann", coupon=None):
        return {
            "event_id": str(uuid.UUID(int=self.random.getrandbits(128), version=4)),
            "event_time": START + timedelta(hours=hours),
            "order_id": order_id,
            "customer": customer,
            "kind": kind,
            "amount": Decimal(amount),
            "coupon": coupon,
        }

    def send(self, *orders, counted=True):
        self.pipeline.publish("orders", orders, key="order_id")
        self.orders += orders if counted else []

    def traffic(self, count, first_hour):
        """Shuffled events on one partition, which stays in one batch, some of them repeated."""
        rng, hour = self.random, lambda: self.random.uniform(first_hour, 120)
        orders = [
            self.order(
                hour(),
                f"o{(number := rng.randrange(60))}",
                rng.choice(["placed", "paid", "cancelled"]),
                Decimal(rng.randrange(1, 9999)) / 100,
                f"c{rng.randrange(7)}",
                f"save-{rng.randrange(9)}" if number % 2 else None,
            )
            for _ in range(count)
        ]
        readings = [
            {
                "event_id": len(self.readings) + number,
                "event_time": START + timedelta(hours=hour()),
                "meter": rng.randrange(40),
                "level": rng.random(),
            }
            for number in range(50)
        ]
        self.pipeline.publish("orders", orders + orders[:5], partition=0)
        self.pipeline.publish("readings", readings + readings[:5], key="meter")
        self.orders += orders
        self.readings += readings

    def wrong_rows(self):
        return oracle.wrong_rows(self.pipeline, self.orders, self.readings, self.horizon)


@contextmanager
def released_version(path, settings):
    """Gives a function that calls those of `remote.py`."""
    with subprocess.Popen(
        [sys.executable, "-P", HERE / "remote.py"],
        env=os.environ | settings.variables() | {"PYTHONPATH": str(path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def call(*arguments):
            print(json.dumps(arguments, default=str), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, f"{arguments} failed; see stderr"
            return json.loads(answer)

        try:
            yield call
        finally:
            process.kill()


def run(pipeline, *arguments):
    result = CliRunner().invoke(inorder, arguments, env=pipeline.settings.variables())
    assert result.exit_code == 0, f"{result.output}{result.exception!r}"
    return result.output


def dead_letters(pipeline):
    columns = "id, stream, topic, partition, kafka_offset, kind, reason, payload"
    return pipeline.query(f"SELECT {columns} FROM dead_letters ORDER BY id")


def summary(change):
    """A reader may have given the ID to a payment provider, so that must not change either."""
    return [str(change[name]) for name in ("id", "key", "old_status", "new_status", "event_id")]


def add_users_objects(pipeline):
    for name in USERS_VIEWS:
        pipeline.query(
            f"CREATE VIEW my_{name} AS SELECT * FROM {name}; GRANT SELECT ON {name} TO pg_monitor"
        )
    pipeline.query("CREATE INDEX my_index ON orders (coupon)")


def check_and_drop_users_objects(pipeline):
    for name in USERS_VIEWS:
        assert pipeline.value("SELECT has_table_privilege('pg_monitor', %s, 'SELECT')", name)
        mine, rows = (pipeline.value(f"SELECT count(*) FROM {n}") for n in (f"my_{name}", name))
        assert mine == rows > 0, name
        pipeline.query(f"DROP VIEW my_{name}")
    pipeline.query("DROP INDEX my_index")


@pytest.mark.real_kafka
def test_what_the_released_version_stored_is_whole_after_an_upgrade(make_pipeline, released_path):
    pipeline = make_pipeline(streams=str(HERE / "streams.py"))
    story = Story(pipeline)
    order = story.order

    with released_version(released_path, pipeline.settings) as released:
        released("command", "migrate", "--partitions", "2")
        add_users_objects(pipeline)
        story.traffic(300, first_hour=0)
        story.send(
            order(1, "all-pruned", "placed", 5, "dormant", coupon="old"),
            order(2, "pinned", "placed", 100, coupon="kept"),
            order(90, "pinned", "paid", 60, coupon="kept"),
            order(80, "early-payment", "paid", 7),
        )
        erased = [order(3, "e1", "placed", 9, "koduki"), order(70, "o1", "paid", 999, "koduki")]
        retracted = order(71, "o2", "cancelled", 1)
        story.send(*erased, retracted, counted=False)
        released("drain")

        story.send(order(72, "in-flight", "placed", 1, "koduki"), counted=False)
        released("command", "forget", "--key", "customer=koduki")
        released("command", "forget", "--stream", "orders", "--event-id", retracted["event_id"])
        released("prune", HORIZON)
        pipeline.publish("orders", [b"{broken", as_record(order(75, "bad", "lost", 1))])
        story.send(order(4, "too-late", "placed", 1), counted=False)
        story.send(story.orders[-1] | {"amount": 8}, counted=False)
        released("drain")
        assert story.wrong_rows() == {}

        letters = dead_letters(pipeline)
        assert {letter["kind"] for letter in letters} == {"invalid", "conflict", "pruned"}
        old_changes = released("changes", None, None)
        assert released("changes", "refunds", HANDLED + 1) == old_changes[: HANDLED + 1]

        story.traffic(2200, first_hour=100)  # enough for the processor to aggregate
        released("process")
        story.traffic(20, first_hour=62)
        story.send(order(73, "never-read", "placed", 1, "unread"), counted=False)
        released("command", "forget", "--key", "customer=unread")

    run(pipeline, "migrate", "--dry-run")
    run(pipeline, "migrate")
    assert "up to date" in run(pipeline, "migrate")
    assert dead_letters(pipeline) == letters
    pipeline.drain()
    assert story.wrong_rows() == {}
    check_and_drop_users_objects(pipeline)

    # Only the pruned checkpoint knows that 50 is too little, after which 60 is enough.
    story.send(order(65, "pinned", "paid", 50, coupon="kept"))
    story.send(order(66, "all-pruned", "paid", 5, coupon="new"))
    story.send(order(79, "early-payment", "placed", 7))
    story.send(order(74, "welcome-back", "placed", 2, "koduki"))
    story.send(*erased, retracted, counted=False)
    story.traffic(50, first_hour=62)
    pipeline.drain()
    assert story.wrong_rows() == {}
    assert pipeline.value("SELECT status FROM orders WHERE order_id = 'pinned'") == "paid"

    feed = follow("orders", reader="refunds", idle_timeout=0.1, settings=pipeline.settings)
    changes = old_changes[:HANDLED] + [vars(change) for change in feed]
    assert list(map(summary, changes[: len(old_changes)])) == list(map(summary, old_changes))
    assert len({str(change["id"]) for change in changes}) == len(changes)
    statuses = {}
    for change in changes:
        assert change["old_status"] == statuses.get(change["key"], change["old_status"])
        statuses[change["key"]] = change["new_status"]
    rows = pipeline.query("SELECT order_id, status FROM orders")
    assert {row["order_id"]: row["status"] for row in rows} == {
        key: status for key, status in statuses.items() if status
    }

    run(pipeline, "dead-letters", "retry")
    for stream in ("orders", "readings"):
        run(pipeline, "recover", stream, "--from-start")
    pipeline.drain()
    assert story.wrong_rows() == {}
    kept = [letter for letter in dead_letters(pipeline) if letter["kind"] != "pruned"]
    assert kept == [letter for letter in letters if letter["kind"] != "pruned"]
    run(pipeline, "audit", "--source")
    run(pipeline, "rebuild")
    assert story.wrong_rows() == {}

    story.horizon = START + timedelta(days=30)
    run(pipeline, "prune", "--older-than", "1d")
    assert story.wrong_rows() == {}
    run(pipeline, "audit")


@pytest.mark.real_kafka
def test_an_upgrade_brings_back_kept_fields_and_settles_ties(make_pipeline, released_path):
    pipeline = make_pipeline(streams=str(HERE / "streams.py"))
    story = Story(pipeline)
    tied = [story.order(70, "tied", kind, 5) for kind in ("placed", "paid", "cancelled")]
    for event, event_id in zip(tied, sorted(e["event_id"] for e in tied)[::-1], strict=True):
        event["event_id"] = event_id
    with released_version(released_path, pipeline.settings) as released:
        released("command", "migrate", "--partitions", "1")
        story.send(story.order(1, "kept", "placed", 5, coupon="spring"), *tied)
        story.send(story.order(2, "kept", "paid", 5))
        released("drain")
    rows = "SELECT status, coupon FROM orders ORDER BY order_id"
    assert [tuple(row.values()) for row in pipeline.query(rows)] == [("paid", None), ("open", None)]

    run(pipeline, "migrate")
    assert pipeline.query(rows) == [
        {"status": "paid", "coupon": "spring"},
        {"status": "cancelled", "coupon": None},
    ]
    run(pipeline, "audit")
