"""`prune` bounds what is stored, `forget` erases it, and a replay undoes neither."""

from datetime import UTC, datetime, timedelta

import pytest

from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.schemas import bundled
from tests.operations.kit import mentions
from tests.support import oracle
from tests.support.events import START, activity, booking, call, publish_traffic, traffic
from tests.support.pipeline import as_record


def test_after_a_prune_totals_and_state_stand_and_old_events_never_count_twice(make_direct):
    sent, cut = traffic(seed=6, count=300), START + timedelta(seconds=330)
    streams = {name: getattr(bundled, name) for name in sent}
    direct = make_direct(*streams.values())
    expected = oracle.expected(**sent)
    for name, rows in expected.items():
        if name.endswith(("_history", "_1m", "_5m")):
            kept = (lambda row: row[1] >= cut) if "history" in name else (lambda row: row[2] > cut)
            expected[name] = type(rows)(filter(kept, rows))
    for name, events in sent.items():
        direct.apply(streams[name], events)
        for horizon in START + timedelta(seconds=100), cut, START:
            prune(direct.db, streams[name], horizon)
        direct.declare(*streams.values())  # new processors, which remember no repeats
        direct.apply(streams[name], events)
    assert oracle.stored(direct) == expected
    assert direct.query("SELECT DISTINCT kind FROM dead_letters") == [{"kind": "pruned"}]
    assert direct.cli("rebuild").returncode == 0
    assert oracle.stored(direct) == expected
    assert direct.differences() == []


def test_the_prune_command_goes_by_age(make_direct):
    direct = make_direct(bundled.reservations)
    direct.now = int((datetime.now(UTC) - timedelta(days=40)).timestamp() * 1e6)
    direct.apply(bundled.reservations, [booking(0, "old"), b"bad"])
    assert "give a unit" in direct.cli("prune", "--older-than", "30").stderr
    pruned = direct.cli("prune", "--older-than", "30d", "--stream", "reservations")
    assert "pruned 1 events and 1 dead letters" in pruned.stdout
    assert direct.value("SELECT reservation_id FROM reservations") == "old"


@pytest.mark.real_kafka
def test_a_forgotten_customer_leaves_no_trace_even_after_a_replay(pipeline):
    sent = traffic(seed=7, count=200)
    theirs = {
        "reservations": [booking(900, 1, "cancel", "koduki"), booking(5, "own", user_id="koduki")],
        "friend_calls": [call(5, "f1", "koduki")],
        "user_activity": [
            activity(5, "koduki", kind, name="K") for kind in ("named", "friend_added")
        ],
    }
    bad = [booking(0, 2, "?", "koduki"), as_record(booking(0, 2, user_id="koduki"))[:-1]]
    others_bad = booking(0, "koduki-fan", "?")
    publish_traffic(pipeline, sent)
    publish_traffic(pipeline, theirs)
    pipeline.publish("reservations", [*bad, others_bad])
    pipeline.drain()
    pipeline.publish("reservations", [booking(6, "in-flight", user_id="koduki")])

    assert (
        pipeline.cli("forget", "--key", "user_id=koduki", "--key", "caller_id=koduki").returncode
        == 0
    )
    publish_traffic(pipeline, theirs)
    assert pipeline.cli("recover", "reservations", "--from-start").returncode == 0
    with pipeline.running():
        pipeline.wait()
        assert oracle.wrong_rows(pipeline, **sent) == {}
        assert pipeline.value("DELETE FROM dead_letters RETURNING payload") == as_record(others_bad)
        assert mentions(pipeline, "koduki") == []

        pipeline.publish("user-activity", [activity(9, "koduki", "named", name="Back")])
        pipeline.wait()
    assert pipeline.value("SELECT name FROM users WHERE user_id = 'koduki'") == "Back"


def test_forgetting_reaches_what_pruning_kept(make_direct):
    direct = make_direct(stream := bundled.user_activity)
    events = [
        activity(0, user, kind, name="N")
        for user in ("koduki", "stays")
        for kind in ("named", "friend_added")
    ]
    direct.apply(stream, events)
    prune(direct.db, stream, START + timedelta(days=1))
    forget(direct.db, stream, stream.columns["user_id"], ["koduki"])
    assert mentions(direct, "koduki") == direct.differences() == []
    assert direct.query("SELECT user_id, friends FROM users NATURAL JOIN friend_counts") == [
        {"user_id": "stays", "friends": 1}
    ]


def test_a_bad_deploys_events_are_retracted_by_id(make_direct, tmp_path):
    direct, good = make_direct(stream := bundled.reservations), booking(0, 1)
    wrong = [booking(1, 1, "cancel"), booking(1, 2)]
    direct.apply(stream, [good, *wrong])
    (ids := tmp_path / "ids.txt").write_text("".join(f"{e['event_id'].upper()}\r\n" for e in wrong))
    forgot = direct.cli("forget", "--event-ids", ids, "--stream", "reservations")
    assert "forgot 2 events" in forgot.stdout
    direct.declare(stream)
    direct.apply(stream, wrong)
    assert direct.query("SELECT reservation_id, status FROM reservations") == [
        {"reservation_id": "1", "status": "registered"}
    ]
    assert direct.value("SELECT events FROM reservation_actions_1m") == 1
    assert (
        "event_id is uuid"
        in direct.cli("forget", "--event-id", "x", "--stream", "reservations").stderr
    )
