"""The outbox, its relay, and the ticket sale in examples/."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from benchmarks.ids import scratch_database
from inorder.producers import DeliveryError, Producer, outbox
from inorder.producers.outbox import relay
from inorder.producers.outbox.relay import Relay
from inorder.schemas import InorderError, InvalidEventError, Record, Stream
from inorder.schemas.bundled import friend_calls, reservations
from inorder.schemas.catalog import load_streams
from tests.producers.test_producer import (
    FIELDS,
    ids_of,
    passing_broker,
    stored,
    stored_ids,
    with_topic,
)
from tests.support.pipeline import eventually

STREAMS = {"reservations": reservations}
EXAMPLE = Path(__file__).parents[2] / "examples/tickets"


@pytest.fixture(scope="module")
def installed(services):
    with scratch_database(services.database) as url:
        outbox.install(url)
        yield url


@pytest.fixture
def database(installed):
    with psycopg.connect(installed) as connection:
        connection.execute("DELETE FROM inorder_app.outbox")
    return installed


@pytest.fixture
def settings(services, database):
    return replace(with_topic(services), database=database)


def waiting(database):
    with psycopg.connect(database) as connection:
        return connection.execute("SELECT count(*) FROM inorder_app.outbox").fetchone()[0]


def add(database, count=1, stream=reservations, fields=FIELDS):
    with psycopg.connect(database) as connection:
        return [outbox.add(connection, stream, fields) for _ in range(count)]


def drain(settings, streams=STREAMS):
    with Producer(settings) as producer:
        Relay(settings.database, streams, producer).drain()


@contextmanager
def connected(kind, database):
    if kind == "psycopg":
        with psycopg.connect(database) as connection:
            yield connection
        return
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(database)
    )
    with Session(engine) if kind == "session" else engine.connect() as connection:
        yield connection
    engine.dispose()


@pytest.mark.parametrize("kind", ["psycopg", "session", "engine"])
def test_only_a_committed_event_is_published(settings, kind):
    with connected(kind, settings.database) as connection:
        outbox.add(connection, reservations, FIELDS)
        connection.rollback()
        kept = outbox.add(connection, reservations, {**FIELDS, "user_id": "100% :a '\\"})
        connection.commit()
    drain(settings)
    (record,) = stored(settings)
    assert (reservations.model.model_validate_json(record.value()), record.key()) == (kept, b"1")
    assert waiting(settings.database) == 0


def test_asyncio_connections_add_too(settings):
    async def sell():
        async with await psycopg.AsyncConnection.connect(settings.database) as connection:
            with pytest.raises(InorderError, match="add_async"):
                outbox.add(connection, reservations, FIELDS)
            first = await outbox.add_async(connection, reservations, FIELDS)
        engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=lambda: psycopg.AsyncConnection.connect(settings.database),
        )
        async with AsyncSession(engine) as session, session.begin():
            second = await outbox.add_async(session, reservations, FIELDS)
        await engine.dispose()
        return first, second

    events = asyncio.run(sell())
    drain(settings)
    assert stored_ids(settings) == ids_of(events)


def test_what_could_not_be_kept_exact_is_refused_before_the_insert(database):
    class Bare(BaseModel):
        level: int

    with pytest.raises(InorderError, match="no ID"):
        add(
            database,
            1,
            Stream("bare", Bare, id=Record.POSITION, time=Record.TIMESTAMP),
            {"level": 1},
        )
    with pytest.raises(InvalidEventError, match="action"):
        add(database, 1, reservations, {**FIELDS, "action": "pay"})
    with psycopg.connect(database, autocommit=True) as connection:
        with pytest.raises(InorderError, match="No transaction is open"):
            outbox.add(connection, reservations, FIELDS)
        with connection.transaction():
            outbox.add(connection, reservations, FIELDS)
    assert waiting(database) == 1


def test_a_transaction_that_commits_late_is_not_passed_over(settings):
    with psycopg.connect(settings.database) as slow:
        late = outbox.add(slow, reservations, FIELDS)
        early = add(settings.database)
        drain(settings)
    drain(settings)
    assert stored_ids(settings) == ids_of([late, *early])


def test_a_stream_timed_by_kafka_gets_the_time_of_the_insert(services, database):
    class Untimed(BaseModel):
        event_id: int

    untimed = Stream("untimed", Untimed, time=Record.TIMESTAMP)
    settings = replace(with_topic(services, "untimed"), database=database)
    add(database, 1, untimed, {"event_id": 1})
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE inorder_app.outbox SET added_at = to_timestamp(1.7e9)")
    drain(settings, {"untimed": untimed})
    assert [r.timestamp()[1] for r in stored(settings, "untimed")] == [1_700_000_000_000]


def test_events_stay_while_kafka_is_down(settings):
    events = add(settings.database, 3)
    with passing_broker() as passing:
        producer = Producer(passing, timeout=timedelta(milliseconds=300))
        producer.send_records(reservations, [])
    with pytest.raises(DeliveryError):
        Relay(settings.database, STREAMS, producer).drain()
    drain(settings)
    assert stored_ids(settings) == ids_of(events)


def test_an_unknown_stream_is_kept_and_named_and_blocks_no_other(settings):
    add(settings.database, 1, friend_calls, {"friend": "a", "caller_id": "b"})
    events = add(settings.database)
    with pytest.raises(InorderError, match="'friend-calls', which this relay does not know"):
        drain(settings)
    assert (stored_ids(settings), waiting(settings.database)) == (ids_of(events), 1)


def test_relays_share_the_work_in_bounded_batches(settings, monkeypatch):
    monkeypatch.setattr(relay, "BATCH_BYTES", 1_000)
    events = add(settings.database, 100)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(drain, [settings] * 3))
    assert stored_ids(settings) == ids_of(events)


def test_the_command_outlives_its_connection_and_stops_on_sigterm(settings):
    command = [sys.executable, "-m", "inorder.cli", "relay"]
    variables = os.environ | settings.variables()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            events = add(settings.database, 2)
            eventually(lambda: not waiting(settings.database))
            with psycopg.connect(settings.database) as connection:
                connection.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                    " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
            events += add(settings.database)
            eventually(lambda: not waiting(settings.database))
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.wait(30), process.stdout.read()) == (0, "Events forwarded: 3\n")
    assert stored_ids(settings) == ids_of(events)


BUYERS = """
from concurrent.futures import ThreadPoolExecutor
from django.core.management import call_command
from django.test import Client

def post(path):
    return Client(headers={"host": "localhost"}).post(path)

call_command("migrate")
call_command("makemigrations", check=True)
with ThreadPoolExecutor(8) as pool:
    answers = list(pool.map(post, [f"/shows/gala/seats/A{n // 8}" for n in range(24)]))
assert sorted(answer.status_code for answer in answers) == [201] * 3 + [409] * 21
ticket = next(answer.json()["ticket"] for answer in answers if answer.status_code == 201)
assert [post(f"/tickets/{ticket}/refund").status_code for _ in range(2)] == [200, 404]
assert post("/shows/gala/seats/A0").status_code == 201
"""


@pytest.mark.real_kafka
def test_the_ticket_sale_is_reported_exactly_though_a_relay_dies(make_pipeline, services):
    pipeline = make_pipeline(streams=str(EXAMPLE / "streams.py")).migrate()
    with scratch_database(services.database) as shop:
        sale = [sys.executable, str(EXAMPLE / "manage.py"), "shell", "-c", BUYERS]
        subprocess.run(sale, env=os.environ | {"SHOP_DATABASE": shop}, check=True, timeout=60)

        class Dying(Producer):
            def flush(self):
                super().flush()
                raise SystemExit  # Kafka has the batch, and the outbox still does

        with Dying(pipeline.settings) as producer, pytest.raises(SystemExit):
            Relay(shop, load_streams(pipeline.settings.streams), producer).drain()
        assert pipeline.cli("relay", "--once", "--database", shop).stdout == "Events forwarded: 5\n"
        with psycopg.connect(shop) as connection:
            sold = connection.execute(
                "SELECT id, refunded FROM sales_ticket ORDER BY id"
            ).fetchall()
    assert len(stored(pipeline.settings, "tickets")) == 10
    pipeline.drain()
    reported = pipeline.query("SELECT ticket_id, status FROM tickets ORDER BY ticket_id")
    assert [(row["ticket_id"], row["status"] == "refunded") for row in reported] == sold
    assert pipeline.query("SELECT show, seats, revenue FROM seats_taken") == [
        {"show": "gala", "seats": 3, "revenue": Decimal("136.50")}
    ]
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0
