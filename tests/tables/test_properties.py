"""However events are shuffled, repeated, delayed and batched, the tables equal the oracle's."""

import random
import uuid
from collections import Counter, defaultdict
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.postgres import transfer
from inorder.schemas import (
    Count,
    Event,
    Hopping,
    Max,
    Mean,
    Min,
    Sessions,
    Stream,
    Sum,
    Totals,
    Tumbling,
    bundled,
)
from inorder.sinks.changes import follow
from inorder.sinks.engines import folding, newest, strategies
from tests.support import oracle
from tests.support.direct import PARTITIONS, Direct, tick
from tests.support.events import START, call, event, traffic
from tests.support.machines import (
    Step,
    assert_machine,
    machine_stream,
    random_moves,
    random_steps,
    run_machine,
)
from tests.support.pipeline import fresh_settings

seeds = st.integers(0, 2**32)
MS = timedelta(milliseconds=1)


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    """So that a few events take the paths of many."""
    monkeypatch.setattr(newest, "MANY_ROWS", 3)


def scatter(rng, direct, stream, events):
    """Send events in fetches of any size, to any partition, with ticks and roll-ups between."""
    events = events + rng.sample(events, len(events) // 4)
    if rng.random() < 0.5:
        rng.shuffle(events)
    while events:
        size = rng.choice([1, 3, 10, 40])
        direct.send(stream, events[:size], rng.randrange(PARTITIONS))
        events = events[size:]
        if rng.random() < 0.3:
            direct.flush()
        if rng.random() < 0.2:
            direct.roll_up()
        if rng.random() < 0.1:  # so that repeats reach the sink
            direct.flush()
            direct.declare(*direct.streams.values())
    direct.flush()


@settings(max_examples=12)
@given(seed=seeds, count=st.integers(1, 60), span=st.sampled_from([1, 30, 900]))
def test_bundled_streams(services, seed, count, span):
    rng, sent = random.Random(seed), traffic(seed, count, span)
    streams = {name: getattr(bundled, name) for name in sent}
    with Direct(fresh_settings(services), *streams.values()) as direct:
        for name, events in sent.items():
            scatter(rng, direct, streams[name], events)
        assert oracle.wrong_rows(direct, **sent) == {}
        assert direct.differences() == []


@settings(max_examples=16)
@given(seed=seeds, count=st.integers(1, 80), span=st.sampled_from([2, 200]), feed=st.booleans())
def test_random_machines_through_repair_prune_and_forget(
    services, monkeypatch, seed, count, span, feed
):
    monkeypatch.setattr(folding, "CHECKPOINT_EVERY", 2)
    monkeypatch.setattr(transfer, "CHUNK_ROWS", 7)
    rng = random.Random(seed)
    moves, events = random_moves(rng), random_steps(rng, count, span)
    stream = machine_stream(moves, feed)
    assert_machine(stream.replay(events).get, moves, events)
    with Direct(fresh_settings(services), stream) as direct:

        def check(since=oracle.EPOCH):
            assert_machine(lambda name: direct.query(f"TABLE {name}"), moves, events, since)
            assert direct.differences() == []

        scatter(rng, direct, stream, events)
        check()
        cut = START + timedelta(seconds=span / 5)
        prune(direct.db, stream, cut)
        direct.declare(stream)
        is_recent = lambda e: oracle.moment(e["event_time"]) >= cut  # noqa: E731
        more = list(filter(is_recent, random_steps(rng, count // 2, span)))
        scatter(rng, direct, stream, more + events)
        events += more
        check(cut)
        gone = [e["event_id"] for e in filter(is_recent, events) if rng.random() < 0.3]
        forget(direct.db, stream, stream.columns["event_id"], gone or [str(uuid.UUID(int=0))])
        direct.declare(stream)  # new processors, which remember no repeats
        direct.apply(stream, events)
        events = [e for e in events if e["event_id"] not in gone]
        check(cut)
        if feed:
            statuses = {}
            for change in follow("states", settings=direct.settings, idle_timeout=0.01):
                assert statuses.get(change.key) == change.old_status != change.new_status
                statuses[change.key] = change.new_status
            final = {str(key): row[0] for key, row in run_machine(moves, events)[0].items()}
            assert {key: status for key, status in statuses.items() if status} == final


def summed(events):
    amounts = [Decimal(e["amount"]) for e in events]
    weights = [Fraction(str(e["weight"])) for e in events if e["weight"] is not None]
    mean = round(float(sum(weights) / len(weights)), 1) if weights else None
    total = sum(map(Fraction, amounts))
    return (
        len(events),
        total,
        sum(weights),
        sum(e["sequence"] for e in events),
        min(amounts),
        max(amounts),
        mean,
    )


@settings(max_examples=25)
@given(
    seed=seeds,
    shape=st.none() | st.tuples(st.integers(1, 9000), st.integers(1, 60), st.integers(-9999, 9999)),
    by=st.sampled_from([[], ["group"], ["key", "group"]]),
    strategy=st.sampled_from(["deltas", "deltas", "trigger", "materialized", "group-by"]),
)
def test_random_windows_under_every_strategy(services, seed, shape, by, strategy):
    rng = random.Random(seed)
    events, window = random_steps(rng, 40, 60), None
    if shape:
        hop, tenths, offset = shape
        window = Hopping(max(hop, hop * tenths // 10) * MS, hop * MS, offset=offset * MS)
    columns = {
        "n": Count(),
        "total": Sum("amount"),
        "weights": Sum("weight"),
        "steps": Sum("sequence"),
    }
    columns |= {"least": Min("amount"), "most": Max("amount"), "mean": Mean("weight")}
    table = Totals(
        by=by, where={"kind": ["x", "y"]}, window=window, columns=columns, strategy=strategy
    )
    stream = Stream("steps", Step, tables={"totals": table}, history_partitions=rng.choice([1, 3]))
    groups = defaultdict(list)
    for e in (e for e in oracle.in_order(events) if e["kind"] != "z"):
        spans = (
            oracle.windows(e["event_time"], window.size, window.hop, window.offset)
            if window
            else [()]
        )
        for span in spans:
            groups[*(e[field] for field in by), *span].append(e)

    def check(rows):
        assert Counter(
            (
                *group,
                n,
                Fraction(total),
                Fraction(weights),
                steps,
                least,
                most,
                None if mean is None else round(float(mean), 1),
            )
            for *group, n, total, weights, steps, least, most, mean in map(dict.values, rows)
        ) == Counter((*group, *summed(members)) for group, members in groups.items())

    check(stream.replay(events)["totals"])
    with Direct(fresh_settings(services), stream) as direct:
        scatter(rng, direct, stream, events)
        check(direct.query("TABLE totals"))
        assert direct.differences() == []
        cut = START + timedelta(seconds=15)
        prune(direct.db, stream, cut)
        groups = {
            group: members for group, members in groups.items() if not window or group[-1] > cut
        }
        check(direct.query("TABLE totals"))
        assert direct.differences() == []


def test_local_days_have_23_and_25_hours(make_direct):
    paris = ZoneInfo("Europe/Paris")
    days = Totals(window=Tumbling(timedelta(days=1), zone="Europe/Paris"), columns={"n": Count()})
    direct = make_direct(stream := Stream("ticks", Event, tables={"days": days}))
    changes = datetime(2024, 3, 30, 23, tzinfo=UTC), datetime(2024, 10, 26, 22, tzinfo=UTC)
    times = [day + timedelta(hours=hour) for day in changes for hour in range(-24, 48)]
    events = [event() | {"event_time": moment} for moment in times]
    direct.apply(stream, events)
    hours = Counter(moment.astimezone(paris).date() for moment in times)
    midnight = lambda day: datetime.combine(day, time(), paris).astimezone(UTC)  # noqa: E731
    expected = [
        {"window_start": midnight(day), "window_end": midnight(day + timedelta(days=1)), "n": n}
        for day, n in sorted(hours.items())
    ]
    assert {23, 25} <= set(hours.values())
    assert direct.query("SELECT * FROM days ORDER BY 1") == expected
    assert stream.replay(events)["days"] == expected
    assert direct.differences() == []


def test_long_hopping_windows_are_rolled_up_a_few_groups_at_a_time(make_direct, monkeypatch):
    monkeypatch.setattr(strategies, "TURN_ROWS", 120)
    window = Hopping(timedelta(hours=1), timedelta(minutes=1))
    hours = Totals(by="friend", window=window, columns={"calls": Count()})
    direct = make_direct(stream := Stream("calls", bundled.FriendCall, tables={"hours": hours}))
    direct.apply(stream, *([call(second, f"f{n}") for n in range(5)] for second in (0, 1, 60)))
    before, turns = direct.query("SELECT * FROM hours ORDER BY 1, 2"), 1
    while not direct.db.transact(lambda: not tick(direct.db, stream.pipeline, "hours")):
        assert direct.query("SELECT * FROM hours ORDER BY 1, 2") == before
        turns += 1
    assert turns == 3
    assert direct.value("SELECT sum(calls) FROM hours_summary") == 15 * 60


@settings(max_examples=10)
@given(seed=seeds, gap=st.sampled_from([1, 2, 3, 40]), by=st.sampled_from([[], ["key", "group"]]))
def test_random_sessions(services, seed, gap, by):
    rng, gap = random.Random(seed), timedelta(seconds=gap)
    events = random_steps(rng, 80, 200)
    table = Totals(by=by, window=Sessions(gap), columns={"n": Count(), "sum": Sum("sequence")})
    stream, latest, expected = Stream("steps", Step, tables={"visits": table}), {}, []
    for e in oracle.in_order(events):
        group, at = tuple(e[field] for field in by), oracle.moment(e["event_time"])
        if group not in latest or at >= latest[group]["window_end"]:
            latest[group] = {field: e[field] for field in by}
            latest[group] |= {"window_start": at, "window_end": None, "n": 0, "sum": 0}
            expected.append(latest[group])
        session = latest[group]
        session |= {"window_end": at + gap, "n": session["n"] + 1}
        session["sum"] += e["sequence"]

    def bag(rows):
        return Counter(tuple(row.values()) for row in rows)

    assert bag(stream.replay(events)["visits"]) == bag(expected)
    with Direct(fresh_settings(services), stream) as direct:
        scatter(rng, direct, stream, events)
        assert bag(direct.query("TABLE visits")) == bag(expected)
        direct.roll_up()
        assert direct.value("SELECT count(*) FROM visits_summary") == len(expected)
        assert direct.differences() == []
