"""ID schemes. `python -m benchmarks.ids collisions` runs the same check on ten million."""

import csv
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import psycopg
import pytest
from pydantic import Field

from benchmarks.ids import duplicates, frozen_schemes, naive_schemes, scratch_database
from inorder.producers import ids
from inorder.producers.timeline import Timeline
from inorder.schemas import Event, InorderError, Stream
from inorder.schemas.errors import UnreachableError

PUBLISHED = Path(__file__).parents[3] / "shared/data/ids.csv"
SECOND_NS = 10**9


@pytest.fixture(scope="module")
def installed(services):
    with scratch_database(services.database) as url:
        ids.install(url)
        yield url


@pytest.fixture
def database(installed):
    execute(installed, "UPDATE inorder_app.snowflake_leases SET leased_until_ms = 0")
    return installed


def execute(database, statement):
    with psycopg.connect(database) as connection:
        connection.execute(statement)


def worker_of(snowflake):
    return snowflake >> 12 & 1023


@pytest.mark.parametrize("name", ["uuid7", "uuid4", "Snowflake", "SequenceBlocks", "composite_id"])
def test_no_duplicate_among_forks_and_threads_under_a_frozen_clock(database, name):
    assert duplicates(frozen_schemes(database)[name], 80_000) == 0


@pytest.mark.parametrize("name", ["bare timestamp", "time-seeded random"])
def test_the_naive_schemes_collide_there(name):
    assert duplicates(naive_schemes()[name], 8_000) >= 6_000


def test_snowflakes_increase_and_tell_the_time(database):
    new_id = ids.Snowflake(database)
    made = [new_id() for _ in range(10_000)]
    assert made == sorted(set(made))
    assert abs(ids.Snowflake.time_of(made[0]) - datetime.now(UTC)) < timedelta(minutes=1)


def test_snowflakes_increase_when_the_clock_steps_back_or_leaps(database):
    now = [0]
    new_id, made = ids.Snowflake(database, clock_ns=lambda: now[0]), []
    for seconds in (100, 101, 50, 50, 10**6, 0, 102):
        now[0] = seconds * SECOND_NS
        made += [new_id() for _ in range(5_000)]
    assert made == sorted(set(made))
    assert ids.Snowflake.time_of(made[-1]) < datetime.now(UTC) + timedelta(minutes=1)


def test_a_holder_that_lost_its_lease_repeats_none_of_its_successors_ids(database):
    paused = ids.Snowflake(database, lease=timedelta(milliseconds=3), clock_ns=lambda: 0)
    first = paused()
    time.sleep(0.01)
    successor = ids.Snowflake(database, clock_ns=lambda: 0)
    theirs = [successor() for _ in range(20_000)]
    mine = [first, *(paused() for _ in range(20_000))]
    assert worker_of(first) == worker_of(theirs[0]) != worker_of(mine[-1])
    assert len({*mine, *theirs}) == 40_001


def test_leases_that_end_in_the_future_are_not_taken(database):
    """As after the database's clock has stepped back."""
    execute(database, "UPDATE inorder_app.snowflake_leases SET leased_until_ms = 1e12")
    with pytest.raises(UnreachableError, match="1,024 Snowflake worker numbers are leased"):
        ids.Snowflake(database)()


def test_sequence_blocks_follow_each_other_and_outlast_a_second_install(database):
    new_id = ids.SequenceBlocks(database, block=3)
    made = [new_id() for _ in range(4)]
    ids.install(database)
    made += [new_id() for _ in range(6)]
    assert made == sorted(set(made))


def test_a_composite_id_names_its_time_and_process():
    before = time.time_ns()
    nanoseconds, _, process, _, _ = ids.composite_id().split("-")
    assert before <= int(nanoseconds, 16) <= time.time_ns()
    assert int(process, 16) == os.getpid()


def test_a_scheme_serves_as_an_events_default(database):
    class Numbered(Event):
        event_id: int = Field(default_factory=ids.Snowflake(database))

    event, record = Timeline().encode(Stream("numbered", Numbered), {})
    assert b'"event_id":%d,' % event.event_id in record.value


def test_a_database_without_the_tables_says_how_to_install_them(services):
    with pytest.raises(InorderError, match="inorder relay --install"):
        ids.SequenceBlocks(services.database)()


def test_a_bad_url_does_not_show_its_password():
    with pytest.raises(InorderError, match="is not like") as caught:
        ids.install("postgresql//user:secret@host")
    assert "secret" not in str(caught.value)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs ../shared/data")
def test_layouts_agree_with_published_ids():
    known = {row["kind"]: row for row in csv.DictReader(PUBLISHED.read_text().splitlines())}
    snowflake, uuid7 = known["discord_snowflake"], known["uuid7"]
    made_at = ids.Snowflake.time_of(int(snowflake["id"]), datetime(2015, 1, 1, tzinfo=UTC))
    assert round(made_at.timestamp() * 1000) == int(snowflake["unix_ms"])
    ours = ids.uuid7(nanoseconds=int(uuid7["unix_ms"]) * 10**6)
    assert ours.hex[:13] == UUID(uuid7["id"]).hex[:13]
