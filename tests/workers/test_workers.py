"""How workers start, stop and hand over."""

import asyncio
import signal
import socket
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest

from inorder.processors.agent import run_agents
from inorder.stack.services import _mock_kafka
from tests.faults.crew import EXIT_UNREACHABLE, SIGTERM_PROMISE_S
from tests.faults.kit import committed, last_words
from tests.faults.wire import COPY, Wire
from tests.support import oracle
from tests.support.events import booking, call, publish_traffic, traffic
from tests.support.pipeline import Pipeline, eventually, fresh_settings


def test_offsets_of_held_events_are_committed_neither_on_rebalance_nor_on_sigterm(pipeline):
    """The second event closes the first one's window, and then waits an hour in its own."""
    events = [booking(0, "released"), booking(7200, "held"), booking(7201, "held too")]
    pipeline.publish("reservations", events, partition=0)
    holder = pipeline.spawn("processor --window 1h")
    eventually(lambda: committed(pipeline) == 1)

    readings = lambda: holder.log.read_text().count(".reservations, partitions")  # noqa: E731
    with pipeline.running("processor", window=timedelta(hours=1)):
        eventually(lambda: readings() >= 2)
        assert committed(pipeline) == 1
    eventually(lambda: readings() >= 3)
    holder.send_signal(signal.SIGTERM)
    assert holder.wait(SIGTERM_PROMISE_S) == 0
    assert committed(pipeline) == 1

    pipeline.drain()
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


def test_a_sink_frozen_in_a_copy_loses_its_locks_and_does_no_harm_when_it_thaws(pipeline):
    sent, wire = traffic(seed=6, count=300), Wire(pipeline.settings.database)
    publish_traffic(pipeline, sent)
    with pipeline.running("processor"):
        frozen = pipeline.spawn("sink", INORDER_DATABASE=wire.url)
        assert wire.at([COPY], lambda *_: frozen.send_signal(signal.SIGSTOP), timeout=60)
        with pipeline.running("sink"):
            pipeline.wait()
        frozen.send_signal(signal.SIGCONT)
        sent["reservations"].append(booking(0, "after the thaw"))
        pipeline.publish("reservations", sent["reservations"][-1:])
        pipeline.wait()
    wire.close()
    assert oracle.wrong_rows(pipeline, **sent) == {}


@pytest.mark.real_kafka
def test_a_refused_batch_is_named_holds_up_only_its_stream_and_loses_nothing(pipeline):
    ordered = pipeline.topic("reservations.ordered")
    events = [booking(second, second) for second in range(500)]
    pipeline.configure(ordered, {"max.message.bytes": "1000"})
    pipeline.publish("reservations", events)
    with pipeline.running():
        pipeline.named(f"Kafka refused a batch for {ordered}")
        pipeline.publish("friend-calls", calls := [call(0, "a")])
        eventually(lambda: pipeline.value("SELECT count(*) FROM friend_calls_history"))
        pipeline.configure(ordered, {"max.message.bytes": "1048588"})
        pipeline.wait()
        eventually(lambda: not pipeline.problems())
    assert oracle.wrong_rows(pipeline, reservations=events, friend_calls=calls) == {}


class StandInConsumer:
    def __init__(self, name, stop, failure=None):
        self.stream, self.stop, self.failure = SimpleNamespace(name=name), stop, failure
        self.processed, self.closed = 0, False

    def fetch(self):
        return "a fetch" if self.failure else self.stop.wait() and None

    def process(self, _):
        self.processed += 1
        raise self.failure

    def close(self):
        self.closed = True


class Panic(BaseException):
    """Like the one that Polars raises."""


@pytest.mark.parametrize("failure", [ValueError, Panic])
def test_faust_neither_restarts_a_crashed_agent_nor_makes_a_folder(failure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    consumers = [
        StandInConsumer("sound", stop := threading.Event()),
        StandInConsumer("broken", stop, failure),
    ]
    with pytest.raises(failure):
        asyncio.run(run_agents("contract", consumers, stop))
    assert [(each.processed, each.closed) for each in consumers] == [(0, True), (1, True)]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.real_kafka
def test_commands_say_in_one_line_that_migrate_has_not_run(make_pipeline):
    for code, line in last_words(make_pipeline(), ["processor", "sink", "wait"]):
        assert code == 1
        assert "run `inorder migrate`" in line


@pytest.mark.parametrize(
    ("server", "variable", "form", "commands"),
    [
        ("Kafka", "INORDER_KAFKA", "{}", ["migrate", "processor", "sink", "wait"]),
        ("PostgreSQL", "INORDER_DATABASE", "postgresql://u@{}/d", ["migrate", "sink", "wait"]),
    ],
    ids=["kafka", "postgres"],
)
def test_commands_say_in_one_line_what_is_unreachable(pipeline, server, variable, form, commands):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = form.format(f"127.0.0.1:{deaf.getsockname()[1]}")
        for code, line in last_words(pipeline, commands, **{variable: address}):
            assert code == EXIT_UNREACHABLE
            assert all(part in line for part in (server, "does not answer", f"check {variable}"))


def test_the_pipeline_runs_on_the_in_memory_broker(services, tmp_path):
    sent = traffic(seed=7, count=300)
    with (
        _mock_kafka(1) as kafka,
        Pipeline(fresh_settings(services, kafka=kafka), tmp_path) as pipeline,
    ):
        publish_traffic(pipeline.migrate().migrate(), sent)
        pipeline.drain()
        assert oracle.wrong_rows(pipeline, **sent) == {}
