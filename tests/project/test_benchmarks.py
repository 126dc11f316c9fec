"""The benchmarks' checks catch wrong answers, and their traffic and timings are as described."""

import secrets
from dataclasses import replace
from datetime import timedelta

import polars as pl
import psycopg
import pytest

from benchmarks.check import check
from benchmarks.dataset import HORIZON, cached
from benchmarks.growth import Cost, outgrown
from benchmarks.live import delays
from benchmarks.peers import create_tables
from benchmarks.traffic import schedules
from benchmarks.workloads.bundled import BUNDLED
from benchmarks.workloads.model import Shape, in_order, sessions
from benchmarks.workloads.nexmark import NEXMARK, NEXMARK_SHAPE

# The other tables, from the histories, by other means than the oracle's.
DERIVE = """
    INSERT INTO reservations
    SELECT DISTINCT ON (reservation_id) reservation_id, user_id,
        CASE action WHEN 'register' THEN 'registered' ELSE 'cancelled' END, event_time
    FROM reservations_history ORDER BY reservation_id, event_time DESC, event_id DESC;
    INSERT INTO friend_call_counts SELECT friend, count(*) FROM friend_calls_history GROUP BY 1;
    INSERT INTO friend_calls_1m
    SELECT friend, start, start + '1 min', count(*)
    FROM friend_calls_history, date_trunc('minute', event_time) AS start GROUP BY 1, 2;
    INSERT INTO friend_calls_5m
    SELECT friend, start, start + '5 min', sum(calls)
    FROM friend_calls_1m, generate_series(window_start - interval '4 min', window_start, '1 min')
        AS start GROUP BY 1, 2;
    INSERT INTO reservation_actions_1m
    SELECT action, start, start + '1 min', count(*)
    FROM reservations_history, date_trunc('minute', event_time) AS start GROUP BY 1, 2;
"""


def records(dataset, topic):
    return dataset.arrivals(topic).drop("is_repeat").collect()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return cached(BUNDLED, Shape(events=2_000, friends=10), tmp_path_factory.mktemp("d"))


@pytest.fixture(scope="module")
def right_tables(services, dataset):
    schema = f"test_{secrets.token_hex(4)}"
    create_tables(services.database, schema, "bundled")
    with psycopg.connect(services.database, autocommit=True) as connection:
        connection.execute(f"SET search_path = {schema}")
        for topic in BUNDLED.topics:
            events = records(dataset, topic).unique()
            target = f"{topic.stream.replace('-', '_')}_history ({', '.join(events.columns)})"
            with connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(events.write_csv())
        connection.execute(DERIVE)
        yield connection, schema
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        ("reservations_history", "DELETE FROM {table} WHERE {one_row}"),
        ("friend_calls_history", "UPDATE {table} SET reservation_id = 'other' WHERE {one_row}"),
        ("reservations", "UPDATE {table} SET event_time = event_time + '1 us' WHERE {one_row}"),
        ("friend_call_counts", "INSERT INTO {table} VALUES ('stranger', 1)"),
        ("friend_calls_1m", "UPDATE {table} SET calls = calls - 1 WHERE {one_row}"),
        ("friend_calls_5m", "UPDATE {table} SET window_end = window_start WHERE {one_row}"),
        (
            "reservation_actions_1m",
            "ALTER TABLE {table} DROP CONSTRAINT {table}_pkey;"
            " INSERT INTO {table} SELECT * FROM {table} WHERE {one_row}",
        ),
    ],
)
def test_one_damaged_row_is_the_only_wrong_one(dataset, right_tables, table, damage):
    connection, schema = right_tables
    one_row = f"ctid = (SELECT min(ctid) FROM {table})"
    with connection.transaction(force_rollback=True):
        connection.execute(damage.format(table=table, one_row=one_row))
        verdicts = [check(connection, schema, expected) for expected in dataset.tables]
    assert {each.table: each.wrong_rows for each in verdicts if each.wrong_rows} == {table: 1}


def test_a_seed_gives_the_same_disordered_records_with_repeats(dataset, tmp_path):
    again = cached(BUNDLED, dataset.shape, tmp_path)
    for topic in BUNDLED.topics:
        arrived = records(dataset, topic)
        assert arrived.equals(records(again, topic))
        assert arrived["event_id"].n_unique() == 1_000 < arrived.height
        assert not arrived["event_time"].is_sorted()


def test_a_delay_runs_from_when_an_event_is_due_until_its_commit():
    sent = pl.DataFrame(
        [("early", 0.5, False), ("timed", 1.5, False), ("twice", 2.0, False), ("twice", 9.0, True)],
        schema=["event_id", "due", "is_repeat"],
        orient="row",
    )
    stored = pl.DataFrame({"event_id": ["twice", "timed", "early"], "committed": [110, 104, 101]})
    assert delays(sent, stored, start=100, after_s=1, seconds=2).to_list() == [2.5]


def test_live_traffic_is_at_its_rate_from_the_start_and_never_ahead_of_its_events():
    records = pl.concat(each.records.select("due", "happens") for each in schedules(500, 8))
    assert records.filter(pl.col("due") < 4).height / 4 == pytest.approx(500, rel=0.06)
    assert (records["happens"] <= records["due"]).all()
    assert (records["due"] - records["happens"]).max() > 200


@pytest.mark.parametrize(("version", "order"), [("7", "ab"), ("4", "ba")])
def test_ties_go_by_arrival_unless_the_ids_have_an_order(version, order):
    ids = [f"0000000{letter}-0000-{version}000-8000-000000000000" for letter in "ba"]
    events = pl.LazyFrame({"event_id": ids, "event_time": HORIZON})
    assert "".join(in_order(events).collect()["event_id"].str.slice(7, 1)) == order


def test_an_event_a_whole_gap_after_the_last_opens_a_session():
    times = [HORIZON + timedelta(seconds=second) for second in (19, 0, 9, 3)]
    events = pl.LazyFrame({"user": list("aaab"), "event_time": times})
    found = sessions(events, "user", timedelta(seconds=10), "n").sort("user", "window_start")
    assert found.select("user", "n").collect().rows() == [("a", 2), ("a", 1), ("b", 1)]


def test_every_query_of_nexmark_has_rows_with_keys_of_their_own(tmp_path):
    dataset = cached(NEXMARK, replace(NEXMARK_SHAPE, events=10_000, per_second=500), tmp_path)
    for table in dataset.tables:
        keys = table.rows.select(table.key).collect()
        assert 0 < keys.height == keys.n_unique(), table.name


def test_a_command_that_outgrows_its_data_is_named():
    small = dict.fromkeys(["fine", "slow", "large"], Cost(1, 100))
    large = {"fine": Cost(10, 1_000), "slow": Cost(14, 100), "large": Cost(1, 1_400)}
    assert outgrown(small, large, most=13) == ["slow", "large"]
