"""Whatever holds a stream up is named by the worker and by `status`, and the others go on."""

import time
from dataclasses import replace

import pytest
from psycopg.conninfo import make_conninfo

from inorder.postgres import database, keepalive
from inorder.postgres.database import Database
from inorder.processors import watchdog
from inorder.schemas.errors import UnreachableError
from inorder.sinks import worker, writer
from tests.support import oracle
from tests.support.events import booking, call
from tests.support.pipeline import eventually

real_kafka = pytest.mark.real_kafka


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    for name in ("CLASHING_S", "LONGEST_PAUSE_S", "UPKEEP_RETRY_S"):
        monkeypatch.setattr(worker, name, 0.2)
    monkeypatch.setattr(watchdog, "TICK_S", 0.1)


def trigger(condition, error):
    return (
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN IF {condition} THEN RAISE {error}; END IF; RETURN NULL; END $$;"
        "CREATE TRIGGER fail AFTER INSERT ON reservations_history "
        "REFERENCING NEW TABLE AS added EXECUTE FUNCTION fail()"
    )


def with_options(settings, options):
    return make_conninfo(settings.database, options=options)


@real_kafka
def test_each_cause_is_named_while_another_stream_goes_on(pipeline, monkeypatch, caplog):
    sent = {"reservations": [], "friend_calls": []}

    def send(stream, event):
        sent[stream.replace("-", "_")].append(event)
        pipeline.publish(stream, [event])

    def stalls(words):
        send("reservations", booking(count := len(sent["reservations"]), count))
        pipeline.named(words)
        assert words in caplog.text
        send("friend-calls", call(count, "a"))
        stored = "SELECT count(*) FROM friend_calls_history"
        eventually(lambda: pipeline.value(stored) == len(sent["friend_calls"]))
        assert pipeline.status("friend-calls") == []

    def mended(statement):
        pipeline.query(statement)
        pipeline.wait(refusals=True)
        eventually(lambda: not pipeline.problems() and not pipeline.status("reservations"))

    with pipeline.running():
        send("reservations", booking(-1, "first"))
        pipeline.wait()
        pipeline.query("CREATE UNIQUE INDEX one_a_user ON reservations (user_id)")
        stalls('duplicate key value violates unique constraint "one_a_user"')
        mended("DROP INDEX one_a_user")

        pipeline.query(trigger("true", "disk_full USING MESSAGE = 'No space left on device'"))
        stalls("No space left on device")
        mended("DROP FUNCTION fail CASCADE")

        summary = "ALTER TABLE reservation_actions_1m_summary"  # which only roll-ups write
        pipeline.query(f"{summary} ADD CONSTRAINT never CHECK (false) NOT VALID")
        stalls('violates check constraint "never"')
        mended(f"{summary} DROP CONSTRAINT never")

        with pipeline.connect(application_name="a forgotten psql") as holder:
            holder.execute("LOCK TABLE reservations_history")
            stalls(f"Locks are held by pid {holder.info.backend_pid} (a forgotten psql")
        mended("SELECT")
    assert oracle.wrong_rows(pipeline, **sent) == {}


@real_kafka
def test_a_read_only_database_and_an_old_declaration_are_named(pipeline):
    pipeline.publish("reservations", events := [booking(0, 1)])
    read_only = with_options(pipeline.settings, "-c default_transaction_read_only=on")
    with pipeline.running("processor"):
        with pipeline.running("sink", database=read_only):
            pipeline.named("in a read-only transaction")
        with pipeline.running("sink"):
            redeclare = "UPDATE _streams SET fingerprint = reverse(fingerprint) WHERE stream = %s"
            pipeline.wait()
            pipeline.query(redeclare, "friend-calls")
            pipeline.publish("friend-calls", calls := [call(0, "a")])
            eventually(lambda: "another declaration of friend-calls" in str(pipeline.problems()))
            events.append(booking(1, 2))
            pipeline.publish("reservations", events[1:])
            eventually(lambda: pipeline.value("SELECT count(*) FROM reservations") == 2)
            pipeline.query(redeclare, "friend-calls")
            pipeline.wait()
    assert oracle.wrong_rows(pipeline, reservations=events, friend_calls=calls) == {}


def test_transactions_shrink_until_they_fit_even_within_one_batch(pipeline, monkeypatch):
    monkeypatch.setattr(writer, "TRANSACTION_S", 1e-6)  # so that they never grow again
    pipeline.query(trigger("(SELECT count(*) FROM added) > 150", "query_canceled"))
    events = [booking(n / 100_000, n % 50) for n in range(500)]
    pipeline.publish("reservations", [*events, b"bad", events[0]], partition=0)
    with pipeline.running():
        pipeline.wait(refusals=True)
    assert oracle.wrong_rows(pipeline, reservations=events) == {}
    counted = (
        "SELECT sum(applied) AS applied, sum(repeated) AS again, sum(dead) AS dead FROM _activity"
    )
    assert pipeline.query(counted) == [{"applied": 500, "again": 1, "dead": 1}]


def test_a_busy_transaction_outlasts_every_timeout_and_a_frozen_one_ends(
    make_pipeline, monkeypatch
):
    monkeypatch.setattr(database, "SILENCE_S", 1)
    monkeypatch.setattr(keepalive, "PING_S", 0.1)
    monkeypatch.setattr(database, "KEEP_ALIVE", keepalive.KeepAlive())
    pipeline = make_pipeline()
    names = ["idle_in_transaction_session_timeout", "idle_session_timeout", "statement_timeout"]
    names += ["transaction_timeout"] * (int(pipeline.value("SHOW server_version_num")) >= 170_000)
    options = " ".join(f"-c {name}=500" for name in names)
    settings = replace(pipeline.settings, database=with_options(pipeline.settings, options))

    def freeze():
        with db.transaction():
            db.lock("held")
            database.KEEP_ALIVE.discard(db.connection)
            eventually(lambda: other.transact(lambda: other.lock("held", "try")))

    with Database(settings) as db, Database(settings) as other:
        with other.transaction():
            pid = other.connection.info.backend_pid
        with db.transaction():
            db.lock("held")
            time.sleep(1.5)
            eventually(
                lambda: not pipeline.query("SELECT FROM pg_stat_activity WHERE pid = %s", pid)
            )
            assert not other.transact(lambda: other.lock("held", "try"))
        with pytest.raises(UnreachableError):
            freeze()
