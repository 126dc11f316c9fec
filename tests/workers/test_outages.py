"""Kafka and PostgreSQL go away, or go back in time, under running workers."""

import signal
import subprocess

import psutil
import pytest

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.schemas.errors import UnreachableError
from tests.faults.crew import SIGTERM_PROMISE_S
from tests.faults.kit import halves, private_services
from tests.support import oracle
from tests.support.events import publish_traffic, traffic
from tests.support.pipeline import eventually

pytestmark = pytest.mark.xdist_group("outages")
SENT = traffic(seed=5, count=400)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with private_services(tmp_path_factory.mktemp("outages")) as private:
        yield private


def test_workers_wait_out_an_outage_say_so_and_still_obey_sigterm(services, pipeline):
    (broker,), postgres = services.brokers, services.postgres
    staying, leaving = ([pipeline.spawn(k) for k in ("processor", "sink")] for _ in range(2))
    before, after = halves(SENT)
    publish_traffic(pipeline, before)
    eventually(lambda: all("Reading" in worker.tail() for worker in staying + leaving))
    pipeline.wait()

    broker.kill()
    postgres.stop()
    try:
        for worker in staying:
            eventually(lambda: "Waiting for Kafka" in worker.log.read_text())  # noqa: B023
        eventually(lambda: "Waiting: PostgreSQL does not answer" in staying[1].log.read_text())
        for worker in leaving:
            worker.send_signal(signal.SIGTERM)
        assert [worker.wait(SIGTERM_PROMISE_S) for worker in leaving] == [0, 0]
    finally:
        postgres.start()
        broker.start()

    publish_traffic(pipeline, after)
    pipeline.wait(120)
    assert oracle.wrong_rows(pipeline, **SENT) == {}
    assert all(worker.running for worker in staying)


def test_a_leader_that_does_not_answer_is_an_outage_and_not_an_empty_partition(
    services, pipeline, monkeypatch
):
    topics, (broker,) = Topics(Cluster(pipeline.settings)), services.brokers
    topic = topics.find(pipeline.topic("reservations"))
    assert topics.ends(topic) == {0: 0, 1: 0}
    monkeypatch.setattr("inorder.broker.topics.REQUEST_TIMEOUT_S", 1)
    broker.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(broker.process.pid).status() == psutil.STATUS_STOPPED)
        with pytest.raises(UnreachableError):
            topics.ends(topic)
    finally:
        broker.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("options", [["--single-transaction"], []], ids=["at once", "piecemeal"])
def test_a_dump_restored_under_a_running_sink_is_caught_up(services, pipeline, tmp_path, options):
    def tool(name, *arguments):
        program = services.postgres.bin_folder / name
        subprocess.run([program, "-d", services.database, *arguments], check=True)

    before, after = halves(SENT)
    dump = tmp_path / "dump"
    with pipeline.running("sink"):
        with pipeline.running("processor"):
            publish_traffic(pipeline, before)
            pipeline.wait()
            tool("pg_dump", "--format=custom", "-n", pipeline.settings.namespace, "-f", dump)
            publish_traffic(pipeline, after)
            pipeline.wait()
        # With no processor, no new batch comes to make the sink look at its offsets.
        tool("pg_restore", "--clean", "--if-exists", *options, dump)
        pipeline.wait()
    assert oracle.wrong_rows(pipeline, **SENT) == {}
