"""What can happen to a topic: other clients, transactions, growth, retention and deletion."""

from datetime import timedelta

import pytest
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations.recovery import recover
from inorder.postgres.database import Database
from inorder.schemas import InorderError
from inorder.schemas.bundled import reservations
from tests.faults.kit import committed
from tests.support import oracle
from tests.support.events import booking, call
from tests.support.pipeline import as_record, eventually

real_kafka = pytest.mark.real_kafka
SOURCE, ORDERED = "reservations", "reservations.ordered"


def send(pipeline, count, partition=0, since=0, **properties):
    """Events that take turns to register and cancel the same few reservations."""
    actions = ("register", "cancel")
    events = [booking(since + n, n % 3, actions[n % 2]) for n in range(count)]
    pipeline.publish(SOURCE, events, partition=partition, **properties)
    return events


def assert_right(pipeline, events):
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


def grow(pipeline, name, partitions):
    admin, topic = pipeline.admin(), pipeline.topic(name)
    admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
    eventually(lambda: len(admin.list_topics(topic, 30).topics[topic].partitions) == partitions)


def expire(pipeline, name, before):
    """What retention does to partition 0."""
    admin = pipeline.admin()
    for done in admin.delete_records([TopicPartition(pipeline.topic(name), 0, before)]).values():
        done.result()


def create_anew(pipeline, name):
    admin, topic = pipeline.admin(), pipeline.topic(name)
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in admin.list_topics(timeout=30).topics)
    pipeline.migrate()


def recovered(pipeline, *, accept_loss=False, **options):
    with Database(pipeline.settings) as db:
        topics = Topics(Cluster(pipeline.settings))
        return recover(db, topics, reservations, accept_loss=accept_loss, **options).losses


def test_one_key_spread_over_partitions_by_clients_of_every_codec(pipeline):
    events = []
    with pipeline.running("processor", "sink", "sink"):
        for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
            events += send(pipeline, 200, n % 2, since=-n / 4, compression_type=codec, linger_ms=50)
        pipeline.wait()
    assert_right(pipeline, events)


def test_neither_an_empty_partition_nor_one_far_behind_holds_up_or_spoils_the_rest(make_pipeline):
    pipeline = make_pipeline().migrate(partitions=3)
    with pipeline.running():
        events = send(pipeline, 50, partition=0)
        pipeline.wait()
        events += send(pipeline, 50, partition=1, since=-timedelta(days=400).total_seconds())
        pipeline.wait()
    assert_right(pipeline, events)


@real_kafka
def test_aborted_events_never_count_and_markers_never_hold_up_wait(make_pipeline):
    pipeline = make_pipeline(kafka_properties={"isolation.level": "read_uncommitted"}).migrate()
    identity = {"transactional.id": pipeline.settings.namespace, "log_level": 0}
    producer = Producer({"bootstrap.servers": pipeline.settings.kafka} | identity)
    producer.init_transactions(60)

    def begin(name, partition):
        events = [booking(second, name) for second in range(5)]
        producer.begin_transaction()
        for event in events:
            producer.produce(pipeline.topic(SOURCE), as_record(event), partition=partition)
        producer.flush(60)
        return events

    with pipeline.running():
        begin("aborted, and all that its partition holds", 1)
        producer.abort_transaction(60)
        events = begin("committed", 0)
        with pytest.raises(InorderError, match="not yet applied"):
            pipeline.wait(1)
        assert_right(pipeline, [])
        producer.commit_transaction(60)
        begin("aborted last", 0)
        producer.abort_transaction(60)
        pipeline.wait()
    assert_right(pipeline, events)


@real_kafka
def test_a_partition_added_while_running_is_read_from_its_start(pipeline):
    with pipeline.running():
        events = send(pipeline, 20)
        pipeline.wait()
        grow(pipeline, SOURCE, 3)
        events += send(pipeline, 20, partition=2, since=0.5)
        pipeline.wait()
    assert_right(pipeline, events)


@real_kafka
def test_records_that_expired_unread_are_named_and_skipped_only_by_consent(pipeline):
    events = send(pipeline, 10)
    pipeline.drain()
    events += send(pipeline, 10, since=10)[5:]
    expire(pipeline, SOURCE, before=15)

    with pipeline.running():
        said = pipeline.named("offsets 10 to 14 of source partition 0 were never read")
        pipeline.publish("friend-calls", calls := [call(0, "another stream goes on")])
        eventually(lambda: pipeline.query("TABLE friend_calls_history"))
    assert "`inorder recover reservations`" in said
    assert oracle.wrong_rows(pipeline, reservations=events[:10], friend_calls=calls) == {}

    refused = pipeline.cli("recover", "reservations")
    assert (refused.returncode, "--accept-loss" in refused.stderr) == (1, True)
    accepted = pipeline.cli("recover", "reservations", "--accept-loss")
    assert f"Lost: offsets 10 to 14 of {pipeline.topic(SOURCE)} partition 0" in accepted.stdout
    pipeline.drain()
    assert oracle.wrong_rows(pipeline, reservations=events, friend_calls=calls) == {}


@real_kafka
def test_a_source_created_anew_stops_the_workers_until_the_loss_is_accepted(pipeline):
    with pipeline.running("processor"):
        events = send(pipeline, 10)
        with pipeline.running("sink"):
            pipeline.wait()
        with pytest.raises(InorderError, match="Processors of reservations are running"):
            recovered(pipeline)
        create_anew(pipeline, SOURCE)
        pipeline.named("was created anew")
    events += send(pipeline, 30, since=10)  # past the offset that the old topic had reached

    with pipeline.running():
        eventually(lambda: "the source topic was created anew" in "".join(pipeline.problems()))
    with pytest.raises(InorderError, match="--accept-loss"):
        recovered(pipeline)
    assert "from offset 10 of partition 0 on" in recovered(pipeline, accept_loss=True)[0]
    pipeline.drain()
    assert_right(pipeline, events)


@real_kafka
def test_reading_from_the_start_again_counts_nothing_twice(pipeline):
    events = send(pipeline, 10)
    pipeline.drain()
    assert recovered(pipeline, from_start=True) == []
    assert committed(pipeline) == 0
    pipeline.drain()
    assert_right(pipeline, events)


@real_kafka
@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (lambda pipeline: expire(pipeline, ORDERED, OFFSET_END), "partition 0 were never read"),
        (lambda pipeline: create_anew(pipeline, ORDERED), "was created anew"),
        (lambda pipeline: grow(pipeline, ORDERED, 3), "has gained partitions"),
    ],
    ids=["expired", "created anew", "grown"],
)
def test_what_the_ordered_topic_loses_is_read_again_from_the_source(pipeline, mishap, words):
    events = send(pipeline, 20)
    with pipeline.running("processor"):
        eventually(lambda: committed(pipeline) == 20)
    mishap(pipeline)
    with pipeline.running("sink"):
        pipeline.named(words)
        assert recovered(pipeline) == []
        with pipeline.running("processor"):
            pipeline.wait()
        assert pipeline.problems() == []
    assert_right(pipeline, events)
