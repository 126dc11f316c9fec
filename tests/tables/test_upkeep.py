"""When a sink rolls up, and what it leaves on disk."""

from types import SimpleNamespace

from inorder.schemas.bundled import friend_calls
from inorder.sinks import upkeep
from tests.support.direct import write_all
from tests.support.events import call
from tests.support.pipeline import eventually

DELTAS = "SELECT count(*) FROM _friend_call_counts_deltas"


def test_roll_ups_wait_half_a_minute_at_most_for_a_backlog(make_direct, monkeypatch):
    direct, clock = make_direct(friend_calls), SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(upkeep, "time", clock)
    keeper = upkeep.Upkeep(direct.db, friend_calls)
    write_all(direct.settings, friend_calls, [[call(0, f"f{n}") for n in range(15)]])
    left = {}
    for now in (0, 10, 30, 31):
        keeper.wake(behind=True)
        keeper.run()
        left[now] = direct.value(DELTAS)
    assert left == {0: 15, 10: 15, 30: 15, 31: 0}
    assert direct.value("SELECT sum(calls) FROM friend_call_counts") == 15


def test_a_long_transaction_does_not_end_a_backlog(make_direct, monkeypatch):
    direct, now = make_direct(friend_calls), 0
    monkeypatch.setattr(upkeep, "time", SimpleNamespace(monotonic=lambda: now))
    keeper = upkeep.Upkeep(direct.db, friend_calls, is_applying=lambda: now < 3)
    direct.apply(friend_calls, [call(0, "f")])
    keeper.wake(behind=True)
    left = []
    for now in (step / 4 for step in range(16)):  # noqa: B007
        keeper.run()
        left.append(direct.value(DELTAS))
    assert left == [1] * 13 + [0] * 3


def test_roll_ups_resume_once_the_backlog_is_gone(make_direct, monkeypatch):
    direct, now = make_direct(friend_calls), 0
    monkeypatch.setattr(upkeep, "time", SimpleNamespace(monotonic=lambda: now))
    keeper = upkeep.Upkeep(direct.db, friend_calls)
    direct.apply(friend_calls, [call(0, "f")])
    keeper.wake(behind=True)
    keeper.run()
    assert direct.value(DELTAS) == 1
    now = 1
    keeper.run()
    assert direct.value(DELTAS) == 0


def test_the_pages_that_a_backlog_left_are_given_back(make_direct):
    direct = make_direct(friend_calls)
    size = "SELECT pg_relation_size('_friend_call_counts_deltas')"
    direct.apply(friend_calls, [call(0, f"{n:0900}") for n in range(1500)])
    direct.roll_up()
    assert direct.value(size) > upkeep.SWOLLEN_BYTES
    # Other tests' snapshots can keep the drained rows for a while.
    eventually(
        lambda: upkeep.vacuum(direct.db, "_friend_call_counts_deltas") or direct.value(size) == 0
    )
