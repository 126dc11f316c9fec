"""The settings and IDs of topics, and of the clients that read them."""

from dataclasses import replace

import pytest

from inorder.broker.clients import Cluster
from inorder.broker.topics import UNKNOWN_ID, Topics
from inorder.operations import topics as stream_topics
from inorder.operations.recovery import recover
from inorder.operations.source_audit import audit_source
from inorder.postgres.database import Database
from inorder.schemas import InorderError
from inorder.schemas.bundled import friend_calls
from inorder.schemas.catalog import load_streams
from tests.support.events import call

pytestmark = pytest.mark.real_kafka


def test_our_topics_lose_nothing_and_compaction_is_refused_and_named(make_pipeline):
    pipeline = make_pipeline()
    topics, source = Topics(Cluster(pipeline.settings)), pipeline.topic("friend-calls")
    assert stream_topics.refusals(topics, friend_calls) == []
    (absent,) = stream_topics.refusals(topics, replace(friend_calls, topic=source))
    assert "does not exist" in absent
    stream_topics.ensure(topics, friend_calls, 1)
    for config in map(topics.config, [source, f"{source}.ordered"]):
        assert config["cleanup.policy"] == "delete"
        assert config["unclean.leader.election.enable"] == "false"

    pipeline.migrate().configure(source, {"cleanup.policy": "compact,delete"})
    (refusal,) = stream_topics.refusals(topics, friend_calls)
    assert f"{source} is compacted" in refusal
    with Database(pipeline.settings) as db, pytest.raises(InorderError, match="is compacted"):
        audit_source(db, topics, friend_calls)
    with pipeline.running("processor"):
        pipeline.named("is compacted", "friend-calls")


def test_a_topic_that_gains_an_id_is_the_same_topic(make_pipeline, tmp_path, monkeypatch):
    (declared := tmp_path / "by_position.py").write_text(
        "from pydantic import BaseModel\n"
        "from inorder.schemas import *\n"
        "class Tick(BaseModel):\n"
        "    n: int\n"
        "ticks = Stream('ticks', Tick, id=Record.POSITION, time=Record.TIMESTAMP,\n"
        "    tables={'total': Totals(columns={'n': Count()})})\n"
    )
    pipeline, find_all = make_pipeline(streams=str(declared)), Topics.find_all

    def without_ids(topics, names):
        return {n: t and replace(t, id=UNKNOWN_ID) for n, t in find_all(topics, names).items()}

    with monkeypatch.context() as old_kafka:
        old_kafka.setattr(Topics, "find_all", without_ids)
        pipeline.migrate().publish("ticks", [{"n": 1}, {"n": 2}, b"bad"], partition=0)
        pipeline.drain()
    pipeline.publish("ticks", [{"n": 3}], partition=0)
    pipeline.drain()
    topics, stream = Topics(Cluster(pipeline.settings)), load_streams(str(declared))["ticks"]
    with Database(pipeline.settings) as db:
        assert recover(db, topics, stream, accept_loss=False, from_start=True).losses == []
        pipeline.drain()
        assert audit_source(db, topics, stream).missing == []
    assert pipeline.value("TABLE total") == 3
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 1
    assert pipeline.query("SELECT FROM _positions WHERE topic_id = %s", UNKNOWN_ID) == []


def test_a_large_message_limit_and_other_programs_variables_stop_nothing(
    make_pipeline, monkeypatch
):
    monkeypatch.setenv("BROKER_URL", "redis://127.0.0.1:1/0")
    monkeypatch.setenv("WEB_PORT", "tcp://127.0.0.1:1")
    pipeline = make_pipeline(kafka_properties={"message.max.bytes": "5000000"}).migrate()
    large = call(0, "a") | {"undeclared": "x" * 1_500_000}
    pipeline.publish("friend-calls", [large], message_max_bytes=5_000_000, compression_type="lz4")
    pipeline.drain()
    assert pipeline.value("SELECT calls FROM friend_call_counts") == 1
