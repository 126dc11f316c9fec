"""Window advice, against exact quantiles and against what the reorder buffer then does."""

import csv
import gzip
import math
from datetime import timedelta
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inorder.monitoring.reports import Reorder
from inorder.operations.status.advice import Lateness
from inorder.processors.lateness import added, histogram
from inorder.processors.reorder import ReorderBuffer
from inorder.schemas import Tumbling
from inorder.schemas.frames import LATE, OFFSET, PARTITION, RECEIVED, TIME

PHONES = Path(__file__).parents[3] / "shared/data/phones-1.csv.gz"
MS = timedelta(milliseconds=1)


def lateness_of(behind_ms):
    return Lateness(histogram(pl.Series(behind_ms, dtype=pl.Int64).to_numpy() * 1000))


def quantile(values, share):
    return sorted(values)[math.ceil(Fraction(str(share)) * len(values)) - 1]


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=50), st.integers(0, 3000))
def test_the_advised_grace_is_enough_and_at_most_a_fifth_too_long(behind_ms, punctual):
    behind_ms += [0] * punctual
    advice = lateness_of(behind_ms).advice()
    assert [each.share for each in advice] == [0.99, 0.999]
    for each in advice:
        exact = quantile(behind_ms, each.share)
        assert exact <= each.grace / MS <= exact * 1.2 + 1


def test_one_straggler_in_a_hundred_is_allowed_and_two_are_not():
    assert lateness_of([0] * 99 + [1024]).advice()[0].grace == timedelta(0)
    assert lateness_of([0] * 98 + [1024] * 2).advice()[0].grace == 1100 * MS


def test_there_is_no_advice_without_events_and_no_grace_past_a_day():
    assert Lateness([]).advice() == []
    assert [each.grace for each in lateness_of([2 * 86_400_000]).advice()] == [None, None]


def test_a_hopping_window_tolerates_its_overlap():
    reorder = Reorder(5000 * MS, 1000 * MS, 250 * MS)
    assert (reorder.tolerated, reorder.longest_hold) == (4250 * MS, 5250 * MS)


def reordered(arrivals, cuts, window, grace):
    """The histogram and the number of late events, with a release just before each of `cuts`."""
    buffer, found, late = ReorderBuffer(Tumbling(window), grace, ["event_time"]), [], 0
    events = pl.DataFrame(arrivals, ["event_time", RECEIVED], orient="row") * 1000
    events = events.cast(TIME).with_columns(**{PARTITION: 0, OFFSET: 0})
    for first, end in pairwise(sorted({0, *cuts, len(arrivals)})):
        now = 1000 * arrivals[end - 1][1]
        found = added(found, buffer.add(events[first:end], now))
        if (released := buffer.release(now)) is not None:
            late += released[LATE].sum()
    return Lateness(found), late


@pytest.mark.skipif(not PHONES.exists(), reason="needs ../shared/data")
def test_advice_for_real_phones_orders_the_share_that_it_names():
    with gzip.open(PHONES, "rt") as file:
        arrivals = [(int(row["event_ms"]), int(row["arrival_ms"])) for row in csv.DictReader(file)]
    times = [happened for happened, _ in arrivals]
    behind_ms = [newest - time for newest, time in zip(accumulate(times, max), times, strict=True)]
    worst = sorted(range(9600), key=behind_ms.__getitem__, reverse=True)
    lateness, late_without_grace = reordered(arrivals, worst[:40], 100 * MS, timedelta(0))
    assert (lateness.events, lateness.out_of_order) == (9600, 1544)
    assert late_without_grace > 9
    for advice, allowed in zip(lateness.advice(), (96, 9), strict=True):
        exact = quantile(behind_ms, advice.share)
        assert exact <= advice.grace / MS <= exact * 1.2
        _, late = reordered(arrivals, worst[: allowed + 20], advice.window, advice.grace)
        assert late <= allowed
