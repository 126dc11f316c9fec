"""Random state machines, and a naive run of one that shares no code with the product."""

from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Literal

from inorder.schemas import Count, Event, If, Latest, Mean, State, Stream, Sum, Totals
from tests.support import oracle
from tests.support.events import event

STATES, KINDS = ["new", "a", "b", "c"], ["x", "y", "z"]


class Step(Event):
    key: int
    kind: Literal["x", "y", "z"]
    group: str | None = None
    sequence: int
    amount: Decimal
    weight: float | None = None


def grows(event, row):
    return row is None or event.amount >= row.amount


def step(seconds, kind, key=1):
    return event(seconds, key=key, kind=kind, group=None, sequence=0, amount="1", weight=None)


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
        status, _, amount, group = rows.get(e["key"], ("new", None, None, None))
        then, otherwise = moves[status].get(e["kind"], (None, None))
        if to := then if amount is None or Decimal(e["amount"]) >= amount else otherwise:
            group = group if e["group"] is None else e["group"]
            rows[e["key"]] = to, e["event_id"], Decimal(e["amount"]), group
        else:
            refused.add(e["event_id"])
    return rows, refused


def machine_stream(moves, feed):
    transitions = {
        state: {kind: a if a == b else If(grows, a, b) for kind, (a, b) in row.items()}
        for state, row in moves.items()
    }
    columns = {"keys": Count(), "amount": Sum("amount"), "ids": Sum("key"), "mean": Mean("key")}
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
    assert sum(r["ids"] for r in tables("by_status")) == sum(rows)
    assert all(round(r["mean"] * r["keys"]) == r["ids"] for r in tables("by_status"))
    last, _ = run_machine({"new": {"x": ("new", "new")}}, events)
    assert {r["key"]: r["amount"] for r in tables("last_x")} == {k: r[2] for k, r in last.items()}
