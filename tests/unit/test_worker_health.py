"""How workers sort PostgreSQL's errors, name their problems, and read the environment."""

from datetime import timedelta

import psycopg
import pytest
from click.testing import CliRunner
from confluent_kafka import KafkaError, KafkaException

from inorder.broker.clients import Cluster
from inorder.cli import workers
from inorder.monitoring import health
from inorder.monitoring.health import Health, Task
from inorder.monitoring.reports import Reorder, Report
from inorder.postgres import errors
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError

TASK = Task("orders", "applying batches")


@pytest.mark.parametrize(
    ("response", "names"),
    [
        (errors.ClashError, "deadlock_detected lock_not_available serialization_failure"),
        (errors.NotMigratedError, "undefined_table invalid_schema_name"),
        (errors.StatementTimeoutError, "query_canceled"),
        (InorderError, "invalid_password invalid_authorization_specification"),
        (
            UnreachableError,
            "connection_failure admin_shutdown crash_shutdown cannot_connect_now disk_full "
            "idle_session_timeout idle_in_transaction_session_timeout transaction_timeout "
            "out_of_memory too_many_connections io_error read_only_sql_transaction",
        ),
        (
            errors.StatementError,
            "object_not_in_prerequisite_state foreign_key_violation division_by_zero "
            "insufficient_privilege program_limit_exceeded raise_exception statement_too_complex",
        ),
    ],
)
def test_each_of_postgresqls_errors_gets_its_response_and_keeps_its_words(response, names):
    for name in names.split():
        explained = errors.explain(psycopg.errors.lookup(name)("its own words"), "schema")
        assert (name, type(explained)) == (name, response)
        assert "its own words" in str(explained)


def test_a_worker_is_alive_while_a_task_fails_but_not_once_one_hangs(monkeypatch):
    worker = Health()
    assert (worker.is_alive(), worker.complaints()) == (True, ["Starting."])
    worker.started = True
    worker.fail(TASK, InorderError("A brief clash."), patience_s=1000)
    assert worker.complaints() == []
    worker.fail(TASK, ZeroDivisionError("by zero"))
    assert worker.complaints() == [
        "Waiting (orders): Unexpected ZeroDivisionError while applying batches: by zero"
    ]
    assert worker.is_alive()
    with worker.attempt(TASK):
        assert worker.complaints()
    assert worker.complaints() == []

    monkeypatch.setattr(health, "SLOW_AFTER_S", -1)
    monkeypatch.setattr(health, "DEAD_AFTER_S", -1)
    with worker.attempt(TASK):
        assert "Still applying batches" in worker.complaints()[0]
        assert not worker.is_alive()


def test_a_report_fits_a_commit_and_a_strangers_metadata_is_an_empty_one():
    reorder = Reorder(timedelta(days=1), timedelta(seconds=1), timedelta(0))
    text = Report(["\x01" * 5000, "é" * 5000, "third"], reorder).encode()
    assert len(text.encode()) <= 4096
    assert Report.decode(text) == Report(["\x01" * 600], reorder)
    assert [Report.decode(other) for other in ("", "[]", '{"a": 1}')] == [Report()] * 3


def test_the_variables_of_kubernetes_services_are_ignored(monkeypatch, tmp_path):
    url = "tcp://127.0.0.1:1"
    endings = "SERVICE_HOST SERVICE_PORT SERVICE_PORT_TLS PORT PORT_9092_TCP PORT_9092_TCP_ADDR"
    variables = {
        f"INORDER_{service}_{ending}": url
        for service in ("KAFKA", "KAFKA_BOOTSTRAP", "METRICS")
        for ending in endings.split()
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("INORDER_KAFKA_SASL_PASSWORD=a${HOME}b")
    given = variables | {"INORDER_KAFKA_CLIENT_RACK": "a"}
    assert Settings.from_variables(given).kafka_properties == {"client.rack": "a"}
    assert Settings.load().kafka_properties["sasl.password"] == "a${HOME}b"

    ports = []
    monkeypatch.setattr(workers, "_work", lambda _, metrics_port, **__: ports.append(metrics_port))
    for port in (url, "9100"):
        CliRunner().invoke(workers.sink, env=variables | {"INORDER_METRICS_PORT": port})
    assert ports == [None, 9100]


def test_a_cluster_may_take_seconds_to_list_its_topics():
    class SlowClient:
        cluster_id = "large"

        def list_topics(self, timeout):
            if timeout < 5:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            return self

        def poll(self, _):
            pass

    cluster = Cluster(Settings(kafka="unused"))
    cluster.reach(SlowClient())
    assert cluster.id == "large"
