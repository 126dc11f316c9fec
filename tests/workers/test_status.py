"""`inorder status` on real services."""

import json
import socket
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, TopicPartition

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.cli.status import status as command
from inorder.operations.status.members import MembersApart
from tests.support.events import booking
from tests.support.pipeline import eventually

pytestmark = pytest.mark.real_kafka


def run(pipeline, *arguments):
    arguments = ["--stream", "reservations", *arguments]
    return CliRunner().invoke(
        command, arguments, env=pipeline.settings.variables(), catch_exceptions=False
    )


def status(pipeline, *arguments):
    result = run(pipeline, "--json", *arguments)
    report = json.loads(result.stdout)
    found = report["streams"]["reservations"]
    assert result.exit_code == (not report["ok"]) == bool(found["problems"])
    return found


def once(pipeline, check, *arguments):
    return eventually(lambda: check(found := status(pipeline, *arguments)) and found)


def frozen_member(pipeline, group, topic):
    """Keeps its place in the group, as a hung worker's client does, and does nothing."""
    properties = {"bootstrap.servers": pipeline.settings.kafka, "group.id": pipeline.topic(group)}
    consumer = Consumer(properties | {"enable.auto.commit": False})
    consumer.subscribe([pipeline.topic(topic)])
    eventually(lambda: consumer.poll(0.05) or consumer.assignment())
    return consumer


def test_status_follows_records_through_both_stages(pipeline):
    assert "stopped, with nothing waiting" in run(pipeline).stdout
    assert status(pipeline)["complete_through"] is None
    first = [booking(seconds, seconds) for seconds in range(100, 110)]
    pipeline.publish("reservations", [*first, first[-1], b"not json"], partition=0)
    found = status(pipeline)
    assert found["lag"] == {"processor": 12, "sink": 0}
    assert found["problems"] == [
        "No processor runs and 12 records wait; start `inorder processor`.",
        "No sink runs and 12 records wait; start `inorder sink`.",
    ]
    assert (found["reorder_from"], found["reorder"]["grace_s"]) == ("settings", 0.05)
    with frozen_member(pipeline, "reservations.processors", "reservations"):
        assert "processor has published nothing for partition 0" in "".join(
            status(pipeline, "--stuck-after", "1ms")["problems"]
        )
        assert len(status(pipeline, "--stuck-after", "1h")["problems"]) == 1

    with pipeline.running("processor", grace=timedelta(milliseconds=70)):
        found = once(pipeline, lambda found: found["lag"] == {"processor": 0, "sink": 12})
        assert (found["processors"], found["sinks"], len(found["problems"])) == (1, 0, 1)
        assert (found["reorder_from"], found["reorder"]["grace_s"]) == ("processors", 0.07)
        with frozen_member(pipeline, "sinks", "reservations.ordered"):
            (problem,) = status(pipeline, "--stuck-after", "1ms")["problems"]
            assert problem.startswith("A sink has applied nothing from partition 0")
            assert status(pipeline, "--stuck-after", "1h")["problems"] == []
        pipeline.publish("reservations", [booking(107, "late")], partition=0)
        with pipeline.running("sink"):
            pipeline.wait()
            found = once(pipeline, lambda found: found["complete_through"])
            text = run(pipeline)

    assert found["lag"] == {"processor": 0, "sink": 0}
    assert found["counts"] == dict(applied=11, late=1, repeated=1, repaired=0, dead=1, skipped=0)  # noqa: C408
    assert (found["sinks"], found["dead_letters"], found["problems"]) == (1, 1, [])
    assert found["out_of_order"] == 1
    assert found["advice"][0] == {"share": 0.99, "window_s": 0.1, "grace_s": 2.1}
    assert 11 / 40 - 0.01 <= found["events_per_s"] <= 11 / 30 + 0.01
    assert datetime.fromisoformat(found["complete_through"]) < datetime.now(UTC)
    assert "11 applied (1 late), 1 repeated, 1 dead" in text.stdout
    assert "window 100ms, grace 2.1s" in text.stdout

    pipeline.query("UPDATE _activity SET at = at - interval '2 hours'")
    pipeline.query("DELETE FROM _reservation_actions_1m_deltas")
    pipeline.query("INSERT INTO _reservation_actions_1m_deltas (action) VALUES ('a'), ('b')")
    found = status(pipeline, "--since", "1h")
    assert (found["counts"]["applied"], found["advice"], found["unrolled_deltas"]) == (0, [], 2)


def test_lost_records_and_a_lost_topic_are_named(pipeline):
    topic, admin = pipeline.topic("reservations"), pipeline.admin()
    pipeline.publish("reservations", [booking(n, n) for n in range(3)], partition=1)
    for deleted in admin.delete_records([TopicPartition(topic, 1, 2)]).values():
        deleted.result()
    assert "deleted unread records in partition 1" in status(pipeline)["problems"][0]
    pipeline.query("UPDATE _positions SET topic_id = 'former'")
    assert "created anew" in status(pipeline)["problems"][0]
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in admin.list_topics(timeout=5).topics)
    found = status(pipeline)
    assert found["lag"] is None
    assert "does not exist" in found["problems"][0]
    assert run(pipeline, "--since", "2d").exit_code == 2


def test_members_are_still_found_after_the_child_that_asks_has_died(pipeline):
    topics, apart = Topics(Cluster(pipeline.settings)), MembersApart()
    assert apart(topics, pipeline.topic("readers")) == []
    apart.child.kill()
    apart.child.wait()
    with frozen_member(pipeline, "readers", "reservations"):
        assert apart(topics, pipeline.topic("readers")) == [[pipeline.topic("reservations")]]


def test_an_outage_ends_status_but_not_watching(make_pipeline, monkeypatch):
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 2:
            raise KeyboardInterrupt

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        pipeline = make_pipeline(database=f"postgresql://127.0.0.1:{deaf.getsockname()[1]}/x")
        assert pipeline.cli("status").returncode == 3
        with monkeypatch.context() as patch:
            patch.setattr("inorder.cli.status.sleep", pause)
            watched = run(pipeline, "--watch", "--json")
    reports = [json.loads(line) for line in watched.stdout.splitlines()]
    assert [report["ok"] for report in reports] == [False, False]
    assert "PostgreSQL does not answer" in reports[0]["error"]
