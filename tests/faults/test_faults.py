"""A short run of the fault runner, and proof that it can fail."""

from collections import Counter
from datetime import timedelta
from itertools import cycle, islice

import polars as pl
import pytest

from tests.faults import menu, oracle
from tests.faults.kit import private_services
from tests.faults.load import STREAMS, Traffic
from tests.faults.operations import Operator
from tests.faults.run import Stage, rounds_from, run
from tests.support import oracle as naive
from tests.support.pipeline import Pipeline, fresh_settings

TOUR = [
    {"sink": menu.scale, "kafka": menu.add_partition, "operator": Operator.prune},
    {
        "processor": menu.freeze,
        "sink": menu.freeze_in_copy,
        "kafka": menu.abort_transaction,
        "operator": Operator.post,
    },
    {"processor": menu.terminate, "sink": menu.scale, "postgres": menu.restore_postgres},
    {"operator": Operator.migrate, "postgres": menu.make_read_only},
    {"sink": menu.lose_commit_answer, "operator": Operator.forget},
    {"processor": menu.kill, "sink": menu.kill_in_copy, "kafka": menu.crash_broker},
]
WINDOW = timedelta(seconds=1)  # so many tables would keep the machine busy with tiny batches


@pytest.mark.timeout(480)
def test_tables_stay_right_through_faults_of_workers_brokers_and_database(tmp_path):
    faults = sum(map(len, TOUR))
    with private_services(tmp_path / "stack") as services:
        settings = fresh_settings(services, streams=STREAMS, window=WINDOW)
        stage = Stage(services, Pipeline(settings, tmp_path).migrate(partitions=3))
        report = run(stage, cycle(TOUR), seed=1, faults=faults, events=10_000)
    assert report.problems == {}
    assert report.struck.total() >= faults


@pytest.mark.parametrize(
    ("sabotage", "strikes", "spoilt"),
    [
        ("duplicate_gate", [{"processor": menu.terminate}], "friend_call_counts"),
        ("commit_order", [{"sink": menu.lose_commit}] * 4, "_history"),
        ("repair", [], "orders"),
    ],
)
def test_the_runner_catches_a_broken_safeguard(services, make_pipeline, sabotage, strikes, spoilt):
    stage = Stage(services, make_pipeline(streams=STREAMS, window=WINDOW).migrate())
    report = run(stage, cycle(strikes), seed=2, faults=len(strikes), events=4000, sabotage=sabotage)
    assert any(name.endswith(spoilt) for name in report.problems), report.problems


def test_a_seed_decides_the_events_and_the_faults():
    assert Traffic(1, 300, 60).records.equals(Traffic(1, 300, 60).records)
    assert not Traffic(1, 300, 60).records.equals(Traffic(2, 300, 60).records)
    assert list(islice(rounds_from(1), 20)) == list(islice(rounds_from(1), 20))


def test_the_runners_oracle_agrees_with_the_naive_one():
    traffic = Traffic(seed=3, size=3000, span_s=400)
    events = {name.replace("-", "_"): rows.to_dicts() for name, rows in traffic.events.items()}
    del events["orders"], events["payments"]
    fast = dict(oracle.expected(traffic.events, traffic.broken))
    for name, rows in naive.expected(**events).items():
        columns = naive.QUERIES[name].replace("::text", "").split(", ")
        times = pl.col("^(event_time|window_.*)$").cast(pl.Datetime("ms", "UTC"))
        found = fast[name].with_columns(times).to_dicts()
        assert Counter(tuple(map(row.get, columns)) for row in found) == rows, name
