"""The whole job: Kafka, the Faust agent, sinks and PostgreSQL."""

import csv
import gzip
import random
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import oracle
from tests.support.events import START, activity, booking, call, publish_traffic, traffic
from tests.support.pipeline import eventually

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the outside data is not here")


def statuses(pipeline):
    rows = pipeline.query("SELECT * FROM reservations")
    minutes = lambda row: (row["event_time"] - START) // timedelta(minutes=1)  # noqa: E731
    return {row["reservation_id"]: (row["user_id"], row["status"], minutes(row)) for row in rows}


def counts(pipeline):
    return {r["friend"]: r["calls"] for r in pipeline.query("SELECT * FROM friend_call_counts")}


def test_worked_examples_in_both_readings(pipeline):
    pipeline.publish(
        "reservations",
        [
            booking(120, 1, "cancel", "Shiro"),
            booking(60, 1, "register", "Shiro"),
            booking(120, 2, "register", "Emiya"),
            booking(180, 3, "cancel", "Emiya"),
            booking(300, 4, "register", "Bob"),
        ],
        key="reservation_id",
    )
    friends = ["ステンノ"] * 3 + ["エウリュアレ"] * 5 + ["メデューサ"]
    pipeline.publish("friend-calls", [call(n, friend) for n, friend in enumerate(friends)])
    pipeline.publish(
        "user-activity",
        [activity(0, "1", "named", name="koduki")]
        + [activity(n, "1", "friend_added") for n in range(30)]
        + [activity(n, "1", "servant_acquired") for n in range(90)],
    )
    with pipeline.running():
        pipeline.wait()
        assert statuses(pipeline) == {
            "1": ("Shiro", "cancelled", 2),
            "2": ("Emiya", "registered", 2),
            "3": ("Emiya", "cancelled", 3),
            "4": ("Bob", "registered", 5),
        }
        assert counts(pipeline) == {"ステンノ": 3, "エウリュアレ": 5, "メデューサ": 1}
        assert pipeline.query(
            "SELECT user_id, name, friends, servants "
            "FROM users JOIN friend_counts USING (user_id) JOIN servant_counts USING (user_id)"
        ) == [{"user_id": "1", "name": "koduki", "friends": 30, "servants": 90}]

        pipeline.publish("reservations", [booking(180, 2, "cancel", "Emiya")], key="reservation_id")
        pipeline.publish("friend-calls", [call(9, "エウリュアレ")])
        pipeline.wait()
        assert statuses(pipeline)["2"] == ("Emiya", "cancelled", 3)
        assert counts(pipeline)["エウリュアレ"] == 6
        eventually(
            lambda: pipeline.value("SELECT sum(calls) FROM friend_call_counts_summary") == 10
        )


def test_disordered_traffic_and_a_full_replay_give_the_oracles_tables(pipeline):
    sent = traffic(seed=1, count=3000)
    with pipeline.running("processor", "sink", "sink"):
        for _ in range(2):
            publish_traffic(pipeline, sent)
            pipeline.wait()
            assert oracle.wrong_rows(pipeline, **sent) == {}
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0


@pytest.mark.parametrize("kind", ["processor", "sink"])
def test_a_worker_killed_mid_run_loses_and_doubles_nothing(pipeline, kind):
    sent = traffic(seed=2, count=6000)
    halves = [{name: events[half::2] for name, events in sent.items()} for half in (0, 1)]
    victim = pipeline.spawn(f"{kind} --window 3s" if kind == "processor" else kind)
    with pipeline.running("sink" if kind == "processor" else "processor"):
        publish_traffic(pipeline, halves[0])
        eventually(lambda: pipeline.value("SELECT count(*) FROM reservations_history"))
        victim.kill()
        publish_traffic(pipeline, halves[1])
        assert oracle.wrong_rows(pipeline, **sent)
        with pipeline.running(kind):
            pipeline.wait()
    assert oracle.wrong_rows(pipeline, **sent) == {}


@pytest.mark.parametrize(("seconds", "calm"), [(2, True), (0.1, False)])
def test_history_fills_in_event_order_only_while_the_window_covers_the_delay(
    make_pipeline, seconds, calm
):
    """Each pair is swapped in arrival, 0.4 s apart. The shortest window reorders nothing."""
    pipeline = make_pipeline(window=timedelta(seconds=0.1), grace=timedelta(seconds=seconds - 0.1))
    with pipeline.migrate(partitions=1).running():
        pipeline.publish("reservations", [booking(-100, "warm-up")], partition=0)
        pipeline.wait()
        for second in (0.4, 0, 1.2, 0.8):
            began = datetime.now(UTC)
            pipeline.publish("reservations", [booking(second, 1)], partition=0)
            eventually(lambda: datetime.now(UTC) > began + timedelta(seconds=0.4))  # noqa: B023
        pipeline.wait()
    filled = pipeline.query(
        "SELECT event_time, released_late FROM reservations_history ORDER BY applied_at, ctid"
    )
    times = [row["event_time"] for row in filled]
    assert len(times) == 5
    assert (times == sorted(times)) == calm
    assert any(row["released_late"] for row in filled) != calm


def rows_of(name):
    with gzip.open(DATA / name, "rt") as file:
        return list(csv.DictReader(file))


@needs_data
def test_real_hotel_bookings(pipeline):
    events = []
    for row in rows_of("resort-hotel.csv.gz"):
        steps = [("register", f"{row['booked_on']}T00:00:00Z")]
        steps += [("cancel", f"{row['status_on']}T12:00:00Z")] * (row["status"] == "Canceled")
        events += [booking(0, row["booking"], action) | {"event_time": at} for action, at in steps]
    random.Random(3).shuffle(events)
    pipeline.publish("reservations", events, key="reservation_id")
    pipeline.drain()
    assert pipeline.value("SELECT count(*) FROM reservations") == 40_060
    assert pipeline.value("SELECT count(*) FROM reservations WHERE status = 'cancelled'") == 10_831
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


@needs_data
def test_real_phone_messages(pipeline):
    events = [
        {
            "event_id": str(uuid.UUID(int=n)),
            "event_time": int(row["event_ms"]),
            "friend": row["device"],
            "caller_id": "one",
        }
        for n, row in enumerate(rows_of("phones-1.csv.gz"))
    ]
    pipeline.publish("friend-calls", events, key="caller_id")
    pipeline.drain()
    behind = pipeline.query(
        "SELECT count(*) AS events, count(*) FILTER (WHERE behind > '0') AS late, "
        "max(behind) FROM ("
        "SELECT max(event_time) OVER (ORDER BY kafka_offset) - event_time AS behind "
        "FROM friend_calls_history) AS arrivals"
    )
    assert behind == [{"events": 9_600, "late": 1_544, "max": timedelta(milliseconds=4_544)}]
    assert oracle.wrong_rows(pipeline, friend_calls=events) == {}


@needs_data
def test_published_window_assignments(make_pipeline, tmp_path):
    with (DATA / "window-assignment.csv").open() as file:
        cases = list(csv.DictReader(file))
    shapes = [[int(case[name]) for name in ("size_ms", "hop_ms", "offset_ms")] for case in cases]
    (declared := tmp_path / "windows.py").write_text(
        "from datetime import timedelta\n"
        "from inorder.schemas import *\n"
        "ms = timedelta(milliseconds=1)\n"
        "class Tick(Event):\n"
        "    case: int\n"
        "ticks = Stream('ticks', Tick, tables={\n"
        "    f'case_{n}': Totals(where={'case': n}, columns={'ticks': Count()},\n"
        "        window=Hopping(size * ms, hop * ms, offset=offset * ms))\n"
        f"    for n, (size, hop, offset) in enumerate({shapes})}})\n"
    )
    pipeline = make_pipeline(streams=str(declared)).migrate()
    times = [oracle.moment(int(case["timestamp_ms"])) for case in cases]
    pipeline.publish(
        "ticks", [call(0, "") | {"case": n, "event_time": t} for n, t in enumerate(times)]
    )
    pipeline.drain()
    for n, case in enumerate(cases):
        starts = [
            row["window_start"] for row in pipeline.query(f"SELECT * FROM case_{n} ORDER BY 1")
        ]
        assert starts == [oracle.moment(int(ms)) for ms in case["window_starts_ms"].split()]
