"""The benchmarks' checks catch wrong answers, and their traffic and timings are as described."""

import secrets
from datetime import UTC, datetime, timedelta

import polars as pl
import psycopg
import pytest

from benchmarks.check import check
from benchmarks.dataset import generate
from benchmarks.latency import Look, latencies
from benchmarks.live import schedules
from benchmarks.peers import create_tables
from benchmarks.reads import Read, time_reads
from benchmarks.workloads.bundled import BUNDLED
from benchmarks.workloads.dice import Dice
from benchmarks.workloads.floods import FLOODS
from benchmarks.workloads.model import Shape
from inorder.schemas import InorderError

TODAY = datetime(2026, 3, 1, tzinfo=UTC)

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
    return pl.read_parquet(dataset.arrivals(topic)).drop("is_repeat")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return generate(BUNDLED, Shape(events=2_000, friends=10), tmp_path_factory.mktemp("d"), TODAY)


@pytest.fixture(scope="module")
def right_tables(services, dataset):
    schema = f"test_{secrets.token_hex(4)}"
    create_tables(services.database, schema)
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
    again = generate(BUNDLED, dataset.shape, tmp_path, TODAY)
    for topic in BUNDLED.topics:
        arrived = records(dataset, topic)
        assert arrived.equals(records(again, topic))
        assert arrived["event_id"].n_unique() == 1_000 < arrived.height
        assert not arrived["event_time"].is_sorted()


def test_a_read_that_gives_too_little_fails(services, right_tables):
    _, schema = right_tables
    query = "SELECT calls FROM friend_call_counts WHERE friend <> %s"
    (taken,) = time_reads(services.database, schema, [Read("All", query, [("", 1_000)])], 0.1)
    assert taken
    with pytest.raises(InorderError, match="gave 1000"):
        time_reads(services.database, schema, [Read("All", query, [("", 1_001)])], 0.1)


def test_an_event_is_readable_once_its_own_transaction_has_ended():
    sent = pl.DataFrame({"event_id": ["slow", "quick"], "due": [0.5, 1.0]})
    looks = [Look(1, "7:7:"), Look(2, "7:9:7"), Look(3, "7:18:7,17"), Look(4, "17:19:17")]
    assert latencies(sent, [("quick", 8), ("slow", 7)], looks).to_list() == [3.5, 1.0]


def test_live_traffic_reaches_its_rate_and_no_event_is_sent_before_it_happens():
    records = pl.concat(
        chunk.select("due", "happens") for plan in schedules(20_000, 6) for chunk in plan
    )
    assert records.filter(pl.col("due") >= 4).height / 2 == pytest.approx(20_000, rel=0.03)
    assert (records["happens"] <= records["due"]).all()
    assert records["due"].max() < 6


def test_each_flood_brings_the_new_events_that_its_name_implies(dataset):
    usual = records(dataset, BUNDLED.topics[0])
    new = {
        flood.name: flood.make(usual, Dice("test"), timedelta(days=1))
        .join(usual, on="event_id", how="anti")
        .unique()
        for flood in FLOODS["bundled"]
    }
    assert new["repeats of stored events"].is_empty()
    assert new["repeats, each event 100 times"].height == 10
    assert new["one key"]["reservation_id"].to_list() == ["one"] * usual.height
    late = new["late, a day before each key's stored events"]
    assert late["event_time"].max() < usual["event_time"].min()
    assert set(late["reservation_id"]) == set(usual["reservation_id"])
