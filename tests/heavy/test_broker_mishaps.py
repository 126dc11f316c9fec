"""Brokers that restart again and again, lose the end of their logs, or are down."""

import os
from contextlib import suppress
from datetime import timedelta

import pytest

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations.status.monitor import Monitor
from inorder.postgres.database import Database
from inorder.schemas import InorderError
from inorder.schemas.bundled import reservations
from inorder.schemas.errors import UnreachableError
from tests.faults.kit import committed, private_services
from tests.support import oracle
from tests.support.events import booking
from tests.support.pipeline import Pipeline, eventually, fresh_settings


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with private_services(tmp_path_factory.mktemp("mishaps")) as private:
        yield private


def send(pipeline, first, count):
    events = [booking(n, n) for n in range(first, first + count)]
    pipeline.publish("reservations", events, partition=0)
    return events


def log_of(broker, topic):
    return broker.data_folder / f"{topic}-0" / f"{0:020}.log"


def cut(broker, log, size):
    """What an unclean election leaves: a shorter log, under a new leader epoch."""
    broker.kill()
    os.truncate(log, size)
    broker.start()


@pytest.mark.parametrize("running", [True, False], ids=["under workers", "while they are down"])
def test_a_truncated_source_is_named_and_recover_reads_what_took_its_place(
    services, pipeline, running
):
    (broker,) = services.brokers
    log = log_of(broker, pipeline.topic("reservations"))
    events, size = send(pipeline, 0, 15), log.stat().st_size
    with pipeline.running():
        events += send(pipeline, 15, 10)
        pipeline.wait()
        eventually(lambda: committed(pipeline) == 25)
        if running:
            cut(broker, log, size)
            events += send(pipeline, 25, 10)  # the log ends where it did before
            pipeline.named("lost records at offset 15")
    if not running:
        cut(broker, log, size)
        events += send(pipeline, 25, 10)
    with pytest.raises(InorderError, match="lost records at offset 15"):
        pipeline.wait()
    assert "lost records at offset 15" in pipeline.status("reservations")[0]
    with pipeline.running():
        pipeline.named("lost records at offset 15")

    eventually(lambda: "--accept-loss" in pipeline.cli("recover", "reservations").stderr)
    eventually(lambda: pipeline.cli("recover", "reservations", "--accept-loss").returncode == 0)
    pipeline.drain()
    assert oracle.wrong_rows(pipeline, reservations=events) == {}
    assert pipeline.status("reservations") == []


def test_batches_that_took_the_place_of_truncated_ones_are_read(services, pipeline):
    (broker,) = services.brokers
    events = send(pipeline, 0, 10)
    pipeline.drain()
    cut(broker, log_of(broker, pipeline.topic("reservations.ordered")), 0)
    with pipeline.running("processor"):
        for first in range(10, 70, 10):
            events += send(pipeline, first, 10)
            eventually(lambda sent=first + 10: committed(pipeline) == sent)
    pipeline.drain()
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


def test_the_monitor_and_the_workers_recover_from_every_restart(services, pipeline):
    (broker,), monitor = services.brokers, Monitor(pipeline.settings, lasting=True)

    def is_well():
        with suppress(UnreachableError):
            found = monitor.status(db, reservations, timedelta(hours=1))
            return found.processors and found.sinks and not found.problems

    events = []
    with Database(pipeline.settings) as db, pipeline.running():
        for number, end in enumerate([broker.stop, broker.kill] * 2):
            events += send(pipeline, number * 5, 5)
            eventually(is_well)
            end()
            assert not is_well()
            broker.start()
            eventually(is_well, timeout=30)
        pipeline.wait()
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


def test_a_topic_made_while_a_broker_is_down_has_the_clusters_replicas(tmp_path):
    with private_services(tmp_path / "servers", brokers=3) as services:
        services.brokers[2].stop()
        pipeline = Pipeline(fresh_settings(services), tmp_path)
        admin, name = pipeline.admin(), pipeline.topic("new")
        eventually(lambda: len(admin.list_topics(timeout=30).brokers) == 2)
        Topics(Cluster(pipeline.settings)).ensure(name, 1, {})
        listed = eventually(lambda: admin.list_topics(timeout=30).topics.get(name))
        assert len(listed.partitions[0].replicas) == 3
