"""However events are shuffled, repeated, delayed and batched, the tables equal the oracle's."""

import random
import uuid
from collections import Counter, defaultdict
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Literal
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from inorder.schemas import (
    Count,
    Event,
    Hopping,
    If,
    Latest,
    Max,
    Mean,
    Min,
    State,
    Stream,
    Sum,
    Totals,
    Tumbling,
    bundled,
)
from inorder.sinks import keyed, transfer
from inorder.sinks.changes import follow
from inorder.sinks.forget import forget
from inorder.sinks.prune import prune
from tests import oracle
from tests.direct import PARTITIONS, Direct
from tests.events import START, event, traffic
from tests.pipeline import fresh_settings

seeds = st.integers(0, 2**32)
STATES, KINDS = ["new", "a", "b", "c"], ["x", "y", "z"]
MS = timedelta(milliseconds=1)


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


class Step(Event):
    key: int
    kind: Literal["x", "y", "z"]
    group: str | None = None
    sequence: int
    amount: Decimal
    weight: float | None = None


def grows(event, row):
    return row is None or event.amount >= row.amount


def random_steps(rng, count, span):
    return [
        event(
            rng.randrange(span) / 2,
            key=rng.randrange(5),
            kind=rng.choice(KINDS),
            group=rng.choice(["g", "", None]),
            sequence=rng.randrange(3),
            amount=str(Decimal(rng.randrange(-(10**25), 10**25)).scaleb(-rng.randrange(20))),
            weight=rng.choice([None, 0.1, 1e15, -2.5e-9]),
        )
        for _ in range(count)
    ]


def random_moves(rng):
    """For each state and kind, (state if the amount grows, state if not); None for no move."""
    if rng.random() < 0.2:  # a machine in which the last event decides
        return {state: {"x": ("a", "a"), "y": ("b", "b"), "z": ("c", "c")} for state in STATES}
    moves = {state: {} for state in STATES}
    for state in STATES:
        for kind in rng.sample(KINDS, rng.randrange(4)):
            then = rng.choice(STATES)
            moves[state][kind] = then, rng.choice([then, then, None, rng.choice(STATES)])
    for state, then in pairwise(STATES):
        moves[state][rng.choice(KINDS)] = then, then
    return moves


def run_machine(moves, events):
    """Each key's (status, event ID, amount, group), and the IDs of the events not accepted."""
    rows, refused = {}, set()
    for e in sorted(oracle.in_order(events), key=lambda e: (e["event_time"], e["sequence"])):
        status, _, amount, _ = rows.get(e["key"], ("new", None, None, None))
        then, otherwise = moves[status].get(e["kind"], (None, None))
        if to := then if amount is None or Decimal(e["amount"]) >= amount else otherwise:
            rows[e["key"]] = to, e["event_id"], Decimal(e["amount"]), e["group"]
        else:
            refused.add(e["event_id"])
    return rows, refused


def machine_stream(moves, feed):
    transitions = {
        state: {kind: a if a == b else If(grows, a, b) for kind, (a, b) in row.items()}
        for state, row in moves.items()
    }
    columns = {"keys": Count(), "amount": Sum("amount")}
    tables = {
        "states": State(
            on="kind", initial="new", transitions=transitions, keep=["amount", "group"], feed=feed
        ),
        "by_status": Totals(over="states", by=["status", "group"], columns=columns),
        "last_x": Latest(keep="amount", where={"kind": "x"}),
    }
    return Stream("steps", Step, key="key", tie_break="sequence", tables=tables)


def assert_machine(tables, moves, events, since=oracle.EPOCH):
    """`tables` gives a relation's rows by name."""
    rows, refused = run_machine(moves, events)
    assert {
        r["key"]: (r["status"], str(r["event_id"]), r["amount"], r["group"])
        for r in tables("states")
    } == rows
    recent = {e["event_id"] for e in events if oracle.moment(e["event_time"]) >= since}
    assert sorted(r["event_id"] for r in tables("anomalies")) == sorted(refused & recent)
    totals = defaultdict(lambda: (0, 0))
    for status, _, amount, group in rows.values():
        keys, total = totals[status, group]
        totals[status, group] = keys + 1, total + Fraction(amount)
    assert {
        (r["status"], r["group"]): (r["keys"], Fraction(r["amount"])) for r in tables("by_status")
    } == totals
    last, _ = run_machine({"new": {"x": ("new", "new")}}, events)
    assert {r["key"]: r["amount"] for r in tables("last_x")} == {k: r[2] for k, r in last.items()}


@settings(max_examples=16)
@given(seed=seeds, count=st.integers(1, 80), span=st.sampled_from([2, 200]), feed=st.booleans())
def test_random_machines_through_repair_prune_and_forget(
    services, monkeypatch, seed, count, span, feed
):
    monkeypatch.setattr(keyed, "CHECKPOINT_EVERY", 2)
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
        is_recent = lambda e: oracle.moment(e["event_time"]) >= cut  # noqa: E731
        more = list(filter(is_recent, random_steps(rng, count // 2, span)))
        scatter(rng, direct, stream, more + events)
        events += more
        check(cut)
        gone = [e["event_id"] for e in filter(is_recent, events) if rng.random() < 0.3]
        forget(direct.db, stream, stream.columns["event_id"], gone or [str(uuid.UUID(int=0))])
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
