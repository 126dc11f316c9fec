"""Both clients against Kafka. What they sent is read back with a bare consumer."""

import asyncio
import csv
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import confluent_kafka as kafka
import pytest

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.producers import AsyncProducer, DeliveryError, Outgoing, Producer
from inorder.schemas import InorderError, Settings
from inorder.schemas.bundled import ReservationEvent, reservations
from inorder.schemas.errors import UnreachableError

PARTITIONS = Path(__file__).parents[3] / "shared/data/partitions.csv"
FIELDS = {"reservation_id": "1", "user_id": "Shiro", "action": "register"}
BRIEFLY = timedelta(milliseconds=300)


def with_topic(services, stream="reservations", partitions=2, **config):
    """Settings for a new namespace in which the stream's topic exists."""
    settings = Settings(kafka=services.kafka, namespace=f"t{secrets.token_hex(5)}")
    Topics(Cluster(settings)).ensure(f"{settings.namespace}.{stream}", partitions, config)
    return settings


def stored(settings, stream="reservations"):
    """Every record of the stream's topic."""
    topic, records = f"{settings.namespace}.{stream}", []
    properties = {"group.id": "tests", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    with kafka.Consumer({"bootstrap.servers": settings.kafka, **properties}) as consumer:
        left = set(consumer.list_topics(topic, 10).topics[topic].partitions)
        consumer.assign([kafka.TopicPartition(topic, p, kafka.OFFSET_BEGINNING) for p in left])
        while left:
            record = consumer.poll(30)
            if record.error():
                left.discard(record.partition())
            else:
                records.append(record)
    return records


def stored_ids(settings, stream="reservations"):
    return sorted(json.loads(record.value())["event_id"] for record in stored(settings, stream))


def ids_of(events):
    return sorted(str(event.event_id) for event in events)


@contextmanager
def passing_broker():
    """Settings for an in-memory broker that is gone after the block."""
    with kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0}) as host:
        host.list_topics("inorder.reservations", 10)
        (broker,) = host.list_topics(timeout=10).brokers.values()
        yield Settings(kafka=f"{broker.host}:{broker.port}")


@contextmanager
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def settings(services):
    return with_topic(services)


def test_an_event_arrives_keyed_and_whole(settings):
    with Producer(settings) as producer:
        event = producer.send(reservations, FIELDS)
        producer.send_record(reservations, b"ready", "1", stamped=True)
    first, second = stored(settings)
    assert ReservationEvent.model_validate_json(first.value()) == event
    assert (first.key(), first.headers()) == (b"1", None)
    assert (second.value(), second.headers()) == (b"ready", [("inorder-stamped", b"")])


@pytest.mark.real_kafka
def test_keys_land_where_java_puts_them(services):
    cases = [("TT0124", 15, 10)]
    if PARTITIONS.exists():
        cases = [row[:3] for row in csv.reader(PARTITIONS.read_text().splitlines()[1:])]
    for key, partitions, expected in cases:
        settings = with_topic(services, partitions=int(partitions))
        with Producer(settings) as producer:
            producer.send(reservations, {**FIELDS, "reservation_id": key})
        assert [record.partition() for record in stored(settings)] == [int(expected)]


@pytest.mark.real_kafka
def test_a_missing_topic_says_to_migrate(services):
    settings = Settings(kafka=services.kafka, namespace="never-migrated")
    with pytest.raises(InorderError, match="run `inorder migrate`"):
        asyncio.run(AsyncProducer(settings).send(reservations, FIELDS))


def test_an_unreachable_broker_is_one_line():
    with closed_port() as address, pytest.raises(UnreachableError, match=r"^Kafka at .* up`\.$"):
        Producer(Settings(kafka=address)).send(reservations, FIELDS)


def test_an_outage_is_raised_to_the_first_flush_and_to_the_sending_thread():
    with passing_broker() as settings:
        producer = Producer(settings, timeout=BRIEFLY)
        producer.send_records(reservations, [])
    event = producer.send(reservations, FIELDS)
    with ThreadPoolExecutor(1) as other:
        assert isinstance(other.submit(producer.flush).exception(), UnreachableError)
        other.submit(producer.flush).result()
    with pytest.raises(DeliveryError, match="1 event was not delivered") as caught, producer:
        pass
    ((stream, record),) = caught.value.undelivered
    assert stream.model.model_validate_json(record.value) == event


@pytest.mark.real_kafka
def test_a_record_that_the_broker_refuses_fails_the_flush(services):
    settings = with_topic(services, **{"max.message.bytes": "1000"})
    with Producer(settings) as producer:
        producer.send(reservations, {**FIELDS, "user_id": secrets.token_hex(2000)})
        with pytest.raises(DeliveryError, match="size limit"):
            producer.flush()
        event = producer.send(reservations, FIELDS)
    assert stored_ids(settings) == ids_of([event])


def test_threads_share_a_small_queue_and_lose_nothing(settings):
    small = replace(settings, kafka_properties={"queue.buffering.max.messages": "50"})

    def send(_):
        events = [producer.send(reservations, FIELDS) for _ in range(300)]
        producer.flush()
        return events

    with Producer(small) as producer, ThreadPoolExecutor(4) as pool:
        events = [event for part in pool.map(send, range(4)) for event in part]
    assert stored_ids(settings) == ids_of(events)


def test_a_flush_ends_while_another_thread_keeps_sending(settings):
    done = threading.Event()

    def keep_sending():
        while not done.is_set():
            producer.send(reservations, FIELDS)

    with Producer(settings) as producer, ThreadPoolExecutor(1) as pool:
        event = producer.send(reservations, {**FIELDS, "reservation_id": "mine"})
        sending = pool.submit(keep_sending)
        try:
            producer.flush()
        finally:
            done.set()
        sending.result()
    assert str(event.event_id) in stored_ids(settings)


FORKING = """
import multiprocessing, os, sys
from inorder.producers import Producer
from inorder.schemas.bundled import reservations

producer = Producer()

def send(who):
    producer.send(reservations, {"reservation_id": 1, "user_id": who, "action": "register"})

send("before")
worker = multiprocessing.get_context("fork").Process(target=send, args=["worker"])
worker.start()
worker.join()
for who in ("child", None):
    if not (pid := os.fork()):
        if who:
            send(who)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
send("after")
"""


def test_forked_children_send_their_own_events_and_every_exit_flushes(settings):
    lingering = {"INORDER_KAFKA_LINGER_MS": "10000"}
    variables = os.environ | settings.variables() | lingering
    subprocess.run([sys.executable, "-c", FORKING], env=variables, check=True, timeout=60)
    events = [json.loads(record.value()) for record in stored(settings)]
    assert sorted(event["user_id"] for event in events) == ["after", "before", "child", "worker"]
    assert len({event["event_id"] for event in events}) == 4


def test_receipts_say_where_each_record_is(services):
    settings = with_topic(services, **{"message.timestamp.type": "LogAppendTime"})
    small = replace(settings, kafka_properties={"queue.buffering.max.messages": "100"})
    records = [Outgoing(b"%d" % n, b"%d" % n, timestamp_ms=1_700_000_000_000) for n in range(500)]

    async def send():
        async with AsyncProducer(small) as producer:
            assert await producer.send_records(reservations, []) == []
            return await producer.send_records(reservations, records)

    receipts = asyncio.run(send())
    found = {r.value(): (r.partition(), r.offset(), r.timestamp()[1]) for r in stored(settings)}
    assert [receipt[:2] for receipt in receipts] == [found[r.value][:2] for r in records]
    if services.real_kafka:
        assert receipts == [found[record.value] for record in records]


def test_concurrent_sends_survive_a_cancelled_one_and_a_second_loop(settings):
    producer = AsyncProducer(settings)

    async def send():
        tasks = [asyncio.create_task(producer.send(reservations, FIELDS)) for _ in range(50)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await asyncio.gather(*tasks[1:])

    events = [*asyncio.run(send()), *asyncio.run(send())]
    found = stored_ids(settings)
    assert set(ids_of(events)) <= set(found)
    assert len(found) <= 100


def test_an_asyncio_send_times_out_in_an_outage():
    with passing_broker() as settings:
        producer = AsyncProducer(settings, timeout=timedelta(seconds=1))
        asyncio.run(producer.send(reservations, FIELDS))
    with pytest.raises(UnreachableError, match="1 event was not delivered"):
        asyncio.run(producer.send(reservations, FIELDS))
