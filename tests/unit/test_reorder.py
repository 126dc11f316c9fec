"""When held events leave, as small timelines. Time is an argument, so nothing here waits."""

import os
import random
import subprocess
import sys
from datetime import timedelta

import polars as pl
import pytest

from inorder.monitoring.metrics import AGGREGATED
from inorder.processors import batches, packing, reorder
from inorder.processors.core import Fetch, Processor
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.processors.reorder import ReorderBuffer
from inorder.processors.repeats import RecentEvents
from inorder.schemas import Hopping, InorderError, Tumbling
from inorder.schemas.bundled import friend_calls
from tests.support.events import START, call
from tests.support.pipeline import as_record

SECOND = timedelta(seconds=1)
TUMBLING = Tumbling(5 * SECOND)


class Timeline:
    """A processor whose clock starts at second 1,000."""

    def __init__(self, window=TUMBLING, grace=SECOND):
        self.processor = Processor(
            friend_calls, Decoder(friend_calls), (window, grace), "t", {0: 0, 1: 0}
        )
        self.ends, self.batches, self.values = {0: 0, 1: 0}, [], []

    def feed(self, *events, at=1000, partition=0, behind=(), waited=0):
        """Events as dicts, bytes or just their times. Returns the times of those that left."""
        values = [as_record(call(e, "f") if isinstance(e, int | float) else e) for e in events]
        now, first = int((START.timestamp() + at) * 1e6), self.ends[partition]
        self.ends[partition] += len(values)
        records = Records.of(
            "t",
            values,
            partitions=[partition] * len(values),
            offsets=range(first, first + len(values)),
            timestamps_ms=[now // 1000 - waited * 1000] * len(values),
        )
        fetch = Fetch(now, records if values else None, dict(self.ends), behind)
        self.values = [output.value for output in self.processor.step(fetch)]
        self.batches = list(map(batches.decode, self.values))
        return [
            (time - START) / SECOND
            for frame in self.frames(batches.EVENTS)
            for time in frame["event_time"]
        ]

    def frames(self, name):
        return [batch.frames[name] for batch in self.batches if name in batch.frames]

    def position(self):
        return [batch.header.position for batch in self.batches if batch.header.partition == 0][-1]


def test_a_window_closes_when_time_passes_its_end_plus_the_grace():
    timeline = Timeline()
    assert timeline.feed(3, 1, 5.999, 2) == []
    assert timeline.feed(6) == [1, 2, 3]


def test_event_at_window_end_belongs_to_the_next_window():
    timeline = Timeline()
    assert timeline.feed(4.999999, 5, 6) == [4.999999]
    assert timeline.feed(11) == [5, 6]


def test_under_a_hopping_window_an_event_leaves_when_its_last_window_closes():
    timeline = Timeline(Hopping(300 * SECOND, 60 * SECOND))
    assert timeline.feed(59, 60, 10, 300.9) == []
    assert timeline.feed(301) == [10, 59]
    assert timeline.feed(361) == [60]


def test_a_late_event_leaves_with_the_next_batch_and_is_marked():
    timeline = Timeline()
    timeline.feed(1, 6)
    assert timeline.feed(2) == []
    assert timeline.feed(11, at=1000.1) == [2, 6]
    assert timeline.frames(batches.EVENTS)[0]["released_late"].to_list() == [True, False]


def test_a_late_event_waits_for_one_window_at_most_and_holds_the_position():
    timeline = Timeline()
    timeline.feed(1, 6)
    assert timeline.feed(at=1006) == [6]
    assert timeline.feed(2, b"bad", at=1010) == []
    assert timeline.position() == 2
    assert timeline.feed(at=1014.999) == []
    assert timeline.feed(at=1015) == [2]
    assert timeline.position() == 4


def test_a_large_window_leaves_in_sorted_slices_at_four_times_the_pace_it_came(monkeypatch):
    monkeypatch.setattr(reorder, "SLICE", 1)
    timeline = Timeline(Tumbling(10 * SECOND), 4 * SECOND)
    for second in range(10):
        timeline.feed(second, at=1000 + second)
    assert timeline.feed(14, at=1010) == [0]
    assert timeline.position() == 1
    assert timeline.batches[0].header.watermark == (START + SECOND).timestamp() * 1e6
    assert timeline.feed(1.5, 8.5, at=1010.5) == [1, 1.5, 2]  # late ones overtake nothing
    assert timeline.feed(at=1011.75) == [3, 4, 5, 6, 7]
    assert timeline.processor.buffer.next_due() == (START.timestamp() + 1011.85) * 1e6
    assert timeline.feed(at=1011.76) == [8]  # no slice is smaller than `SLICE`
    assert timeline.feed(at=1011.77) == [8.5, 9]
    assert timeline.processor.buffer.next_due() == (START.timestamp() + 1024) * 1e6


def test_a_long_window_has_left_two_seconds_after_it_closed(monkeypatch):
    monkeypatch.setattr(reorder, "SLICE", 1)
    timeline = Timeline(Tumbling(600 * SECOND))
    for second in range(0, 600, 60):
        timeline.feed(second, at=1000 + second)
    assert timeline.feed(601, at=1600) == [0]
    assert timeline.feed(at=1601.9) == [60]
    assert timeline.feed(at=1602) == list(range(120, 600, 60))


def test_many_late_events_leave_at_once(monkeypatch):
    monkeypatch.setattr(reorder, "SLICE", 3)
    timeline = Timeline()
    timeline.feed(6)
    assert timeline.feed(2, 1) == []
    assert timeline.feed(3) == [1, 2, 3]


def test_time_between_fetches_counts_as_held_but_never_more_than_two_seconds():
    timeline = Timeline()
    timeline.feed(2, waited=30)
    assert timeline.feed(at=1003.999) == []
    assert timeline.feed(at=1004) == [2]


def test_only_partitions_that_have_been_silent_or_hold_nothing_get_a_heartbeat():
    timeline = Timeline(Tumbling(900 * SECOND))
    timeline.feed(at=1000)
    assert timeline.feed(1, 1001, at=1001) == [1]
    for at, partitions in [(1005, [1]), (1009, []), (1010, [0, 1])]:
        timeline.feed(at=at)
        assert [batch.header.partition for batch in timeline.batches] == partitions


@pytest.mark.parametrize(("window", "aggregated"), [(5, 6), (0.1, 0)])
def test_a_release_of_any_size_is_aggregated_unless_the_window_is_short(window, aggregated):
    timeline, counter = Timeline(Tumbling(window * SECOND)), AGGREGATED.labels("friend-calls")
    counted = lambda: counter.collect()[0].samples[0].value  # noqa: E731
    before = counted()
    timeline.feed(*(call(0, friend) for friend in "aaab"), partition=0)
    timeline.feed(*(call(0, friend) for friend in "ac"), partition=1)
    assert len(timeline.feed(at=1006)) == 6
    assert counted() - before == aggregated
    partials = [dict(f["friend", "calls"].rows()) for f in timeline.frames("friend_call_counts")]
    assert partials == ([{"a": 3, "b": 1}, {"a": 1, "c": 1}] if aggregated else [])


def test_each_partition_has_its_own_clock():
    timeline = Timeline()
    timeline.feed(2, partition=1)
    assert timeline.feed(1, 100) == [1]


def test_a_quiet_partition_flushes_a_sorted_prefix_after_window_plus_grace():
    timeline = Timeline()
    timeline.feed(2)
    timeline.feed(1, 3, at=1003)
    assert timeline.feed(at=1005.9) == []
    assert timeline.feed(at=1006) == [1, 2]
    assert timeline.feed(at=1009) == [3]


def test_the_wall_clock_waits_for_a_partition_that_has_unread_records():
    timeline = Timeline()
    timeline.feed(2)
    assert timeline.feed(at=1100, behind={0}) == []
    assert timeline.feed(1, at=1100) == [1, 2]


def test_records_that_were_waiting_at_a_takeover_are_not_held_over_again():
    timeline = Timeline()
    timeline.processor.buffer.credit_backlog({0: 2})
    assert timeline.feed(2, 1, 3, waited=4) == []
    assert timeline.feed(at=1002) == [1, 2]
    assert timeline.feed(at=1006) == [3]


def test_a_time_ahead_of_the_clock_neither_closes_windows_nor_drags_others_out():
    timeline = Timeline()
    assert timeline.feed(1000, 2000) == []
    assert timeline.feed(1005.5, at=1005.9) == []
    assert timeline.feed(at=1006) == [1000, 2000]
    assert timeline.feed(1005.2, at=1006) == []


def test_the_position_is_the_lowest_offset_still_held():
    timeline = Timeline()
    timeline.feed(1, 7, b"bad", 2)
    assert timeline.position() == 1
    timeline.feed(at=1006)
    assert timeline.position() == 4


def test_a_full_buffer_releases_its_oldest_events():
    timeline = Timeline(Tumbling(900 * SECOND))
    timeline.processor.buffer = ReorderBuffer(
        Tumbling(900 * SECOND), SECOND, ["event_time"], limit=20_000
    )
    times = random.Random(0).sample(range(800), 200)
    left = timeline.feed(*times)
    assert left
    assert left == sorted(times)[: len(left)]
    for _ in range(50):
        timeline.feed(*(call(850, "same time") for _ in range(40)))
        assert timeline.processor.buffer.size <= 20_000


def test_steady_traffic_leaves_no_trail_of_empty_chunks():
    timeline = Timeline()
    for second in range(300):
        timeline.feed(second, at=1000 + second)
    assert sum(frame.n_chunks() for frame in timeline.processor.buffer._held) < 50


def test_recent_exact_repeats_are_dropped_and_counted_but_bad_records_never_are():
    timeline, event = Timeline(), call(1, "f")
    assert timeline.feed(event, event, b"bad", b"bad", event, 6) == [1]
    assert sum(batch.header.repeats for batch in timeline.batches) == 2
    assert pl.concat(timeline.frames(batches.REJECTS))["kafka_offset"].to_list() == [2, 3]
    timeline.feed(event, event | {"friend": "another"})
    assert timeline.feed(at=1005) == [1]
    assert timeline.frames(batches.EVENTS)[0]["friend"].to_list() == ["another"]


def test_the_memory_of_repeats_is_bounded():
    recent = RecentEvents(["event_id", "event_time"], limit=500)

    def admitted(*ids):
        late = pl.DataFrame({"event_id": ids, "event_time": ids, "released_late": True})
        return recent.admit(late)["event_id"].to_list()

    assert [admitted(number) for number in range(100)] == [[number] for number in range(100)]
    assert admitted(0, 99) == [0]


def test_batches_fit_a_message_and_only_the_last_moves_the_position():
    timeline = Timeline()
    events = [call(n / 1000, f"f{n % 7}", os.urandom(900).hex()) for n in range(2000)]
    events.append(call(3, "big", os.urandom(440_000).hex()))
    assert len(timeline.feed(*events, 6)) == 2001
    ours = [batch.header.position for batch in timeline.batches if batch.header.partition == 0]
    assert ours[:-1] == [0] * (len(ours) - 1) != []
    assert max(map(len, timeline.values)) < 1_000_000 > packing.MAX_BYTES
    assert sum(frame["calls"].sum() for frame in timeline.frames("friend_call_counts")) == 2001


def test_a_batch_of_a_later_format_is_refused_and_a_strangers_record_is_not_a_batch():
    timeline = Timeline()
    timeline.feed()
    with pytest.raises(InorderError, match="upgrade the sinks"):
        batches.decode(timeline.values[0].replace(b"inorder\x02", b"inorder\x03"))
    first_format = timeline.values[0].replace(b"inorder\x02", b"inorder\x01")
    assert batches.decode(first_format.replace(b'"skipped": 0,', b" " * 13)) == timeline.batches[0]
    assert batches.decode(b'{"hello": 1}') is None


def test_polars_is_linked_to_numpy_before_any_thread_needs_it():
    imports = "import polars._dependencies as lazy, inorder.schemas.frames, numpy"
    subprocess.run(
        [sys.executable, "-P", "-c", f"{imports}; assert lazy.numpy is numpy"], check=True
    )
