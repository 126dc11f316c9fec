"""The feed of a state table's changes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from inorder.schemas import InorderError
from inorder.sinks import changes
from inorder.sinks.changes import follow
from tests.support.direct import waiting, write, write_all
from tests.support.machines import machine_stream, step
from tests.support.pipeline import eventually

MOVES = {"new": {"x": ("a", "a")}, "a": {"y": ("b", "b"), "z": ("c", "c")}, "b": {}, "c": {}}
STREAM = machine_stream(MOVES, feed=True)


def read(direct, **options):
    found = follow("states", settings=direct.settings, idle_timeout=0.01, **options)
    return [(change.key, change.old_status, change.new_status, change.repair) for change in found]


def test_each_step_is_a_change_and_a_late_event_is_a_repair(make_direct):
    direct, first = make_direct(STREAM), [step(0, "x"), step(2, "y")]
    direct.apply(STREAM, first, first, [step(1, "z")], [step(3, "z")])
    assert read(direct) == [("1", None, "a", False), ("1", "a", "b", False), ("1", "b", "c", True)]


def test_a_named_reader_resumes_with_the_change_that_it_had_in_hand(make_direct):
    direct = make_direct(STREAM)
    direct.apply(STREAM, [step(0, "x", key) for key in (1, 2, 3)])
    for change in follow("states", reader="mail", settings=direct.settings):
        if change.key == "2":
            break
    assert [key for key, *_ in read(direct, reader="mail")] == ["2", "3"]
    assert read(direct, reader="mail") == []
    assert len(read(direct, reader="refunds")) == 3


def test_a_cursor_cannot_pass_a_change_that_commits_late(make_direct):
    direct = make_direct(STREAM)
    with ThreadPoolExecutor() as threads:
        with direct.db.transaction():
            write(direct.db, STREAM, [step(0, "x", key=1)])
            later = threads.submit(write_all, direct.settings, STREAM, [[step(0, "x", key=2)]])
            eventually(lambda: waiting(direct) or later.done())
            assert read(direct) == []
        later.result()
    assert [key for key, *_ in read(direct)] == ["1", "2"]


def test_notify_wakes_a_reader_that_would_not_poll(make_direct, monkeypatch):
    monkeypatch.setattr(changes, "POLL_S", 100)
    direct = make_direct(STREAM)
    asked = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'listener'"
    monkeypatch.setenv("PGAPPNAME", "listener")
    with ThreadPoolExecutor() as threads:
        woken = threads.submit(next, follow("states", settings=direct.settings))
        eventually(lambda: direct.value(asked))
        direct.apply(STREAM, [step(0, "x")])
        assert woken.result(timeout=50).new_status == "a"


def test_a_table_without_a_feed_says_how_to_get_one(make_direct):
    with pytest.raises(InorderError, match="feed=True"):
        read(make_direct(machine_stream(MOVES, feed=False)))
