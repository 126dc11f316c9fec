"""`audit` finds what is wrong and nothing else; `rebuild` mends it."""

import pytest

from inorder.operations.audit import audit
from inorder.operations.rebuild import rebuild
from inorder.schemas import bundled
from tests.support import oracle
from tests.support.events import booking, publish_traffic, traffic
from tests.support.machines import assert_machine, machine_stream, step


def test_audit_names_wrong_rows_and_repair_mends_them(make_direct):
    sent = traffic(seed=4, count=200)
    sent["reservations"].append(booking(0, "never-registered", "cancel"))
    direct = make_direct(*(getattr(bundled, name) for name in sent))
    for name, events in sent.items():
        direct.apply(getattr(bundled, name), events[:150])
    direct.roll_up()
    for name, events in sent.items():
        direct.apply(getattr(bundled, name), events[150:])
    clean = direct.cli("audit")
    assert clean.returncode == 0
    assert "keys never got their register" in clean.stdout

    direct.query(
        "UPDATE reservations SET status = 'tampered' WHERE reservation_id = 'never-registered'; "
        "DELETE FROM users WHERE user_id = (SELECT min(user_id) FROM users); "
        "INSERT INTO reservations VALUES ('ghost', 'registered', 'u', now(), gen_random_uuid()); "
        "UPDATE friend_calls_5m_summary SET calls = calls + 1 WHERE friend = 'f2'; "
        "DELETE FROM _friend_call_counts_deltas"
    )
    found = direct.cli("audit")
    assert found.returncode == 1
    for evidence in (
        "reservations: 3 rows",
        "users: 1 row",
        "friend_calls_5m:",
        "friend_call_counts:",
        "tampered",
        "ghost",
    ):
        assert evidence in found.stdout
    assert "friend_calls_1m" not in found.stdout

    assert direct.cli("rebuild", "users").returncode == 0
    assert "users" not in oracle.wrong_rows(direct, **sent)
    assert direct.cli("audit", "--repair").returncode == 0
    assert oracle.wrong_rows(direct, **sent) == {}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE states SET status = 'a'",
        "DELETE FROM states",
        "DELETE FROM anomalies",
        "INSERT INTO anomalies SELECT * FROM anomalies",
    ],
)
def test_a_machines_rows_anomalies_and_totals_are_mended(make_direct, damage):
    moves = {"new": {"x": ("a", "a")}, "a": {"y": ("b", "b")}, "b": {}}
    direct = make_direct(stream := machine_stream(moves, feed=False))
    events = [step(0, "x"), step(1, "y"), step(2, "z"), step(0, "y", key=2)]
    direct.apply(stream, events)
    report = audit(direct.db, stream)
    assert report.differences == []
    assert [(remark.what, remark.total) for remark in report.remarks] == [
        ("events were not accepted", 2)
    ]
    direct.query(damage)
    found = [difference.table for difference in direct.differences()]
    assert found == (["states", "by_status"] if "states" in damage else ["states"])
    rebuild(direct.db, stream, "states")
    assert_machine(lambda name: direct.query(f"TABLE {name}"), moves, events)


@pytest.mark.real_kafka
def test_audit_of_the_source_finds_records_that_left_no_trace(pipeline):
    sent = traffic(seed=5, count=300)
    publish_traffic(pipeline, sent)
    pipeline.publish(
        "friend-calls", [b"bad", sent["friend_calls"][0] | {"friend": "other"}], partition=0
    )
    pipeline.drain()
    assert pipeline.cli("forget", "--key", "user_id=u1").returncode == 0
    assert pipeline.cli("audit", "--source").returncode == 0

    place = pipeline.value(
        "DELETE FROM friend_calls_history WHERE event_id = %s "
        "RETURNING kafka_partition || ':' || kafka_offset",
        sent["friend_calls"][7]["event_id"],
    )
    found = pipeline.cli("audit", "--source", "--repair")
    assert found.returncode == 1
    assert f"partition:offset {place}" in found.stdout
    assert pipeline.cli("recover", "friend-calls", "--from-start").returncode == 0
    pipeline.drain()
    assert pipeline.cli("audit", "--source").returncode == 0
