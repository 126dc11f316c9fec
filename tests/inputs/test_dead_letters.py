"""A dead letter keeps what a retry needs, and no record can stop a worker."""

import json
import random
import socket
import struct
from typing import Annotated

import pytest
from confluent_kafka import Producer
from pydantic import BaseModel

from inorder.processors.decode import Decoder
from inorder.processors.letters import MAX_PAYLOAD_BYTES
from inorder.processors.packing import MAX_BYTES, pack_rejects
from inorder.processors.records import UNREADABLE
from inorder.schemas import Header, Record, Stream
from tests.inputs.reading import TEN_MS, reason, record, records
from tests.support.events import booking
from tests.support.pipeline import as_record

DECLARATION = """
from typing import Annotated, Literal
from pydantic import BaseModel
from inorder.schemas import Count, Header, Record, Stream, Totals
class Usage(BaseModel):
    id: Annotated[str, Header("request")]
    tenant: Annotated[str, Record.KEY]
    unit: Literal[{units}]
usage = Stream("usage", Usage, id=("tenant", "id"), time=Record.TIMESTAMP,
    tables={{"uses": Totals(by="tenant", columns={{"n": Count()}})}})
"""


@pytest.mark.real_kafka
def test_a_retry_has_the_key_and_headers_and_counts_once_as_applied(make_pipeline, tmp_path):
    def declared(name, units, **settings):
        (tmp_path / name).write_text(DECLARATION.format(units=units))
        return make_pipeline(streams=str(tmp_path / name), **settings).migrate(partitions=1)

    old = declared("old.py", '"call"')
    old.configure(old.topic("usage"), {"message.timestamp.type": "CreateTime"})
    limit = {"message.max.bytes": 50_000_000, "compression.type": "zstd"}
    producer = Producer({"bootstrap.servers": old.settings.kafka, **limit})
    headers = [("request", b"r1"), ("trace", b"\xff\0"), ("empty", None)]
    huge = b'{"unit": "byte"}' + b" " * 2 * MAX_PAYLOAD_BYTES
    for value, timestamp in (
        (b'{"unit": "byte"}', TEN_MS),
        (b'{"unit": "byte"}', -1),
        (huge, TEN_MS),
    ):
        producer.produce(old.topic("usage"), value, b"acme", headers=headers, timestamp=timestamp)
    assert producer.flush(30) == 0
    old.drain()

    new = declared("new.py", '"call", "byte"', namespace=old.settings.namespace)
    assert new.cli("dead-letters", "retry").stdout == "usage: 1 accepted, 2 still dead.\n"
    assert new.query("SELECT event_id FROM usage_history") == [{"event_id": "acme|r1"}]
    assert new.value("SELECT ARRAY[sum(applied), sum(dead)] FROM _activity") == [1, 3]
    untimed, cut = map(json.loads, new.cli("dead-letters", "export").stdout.splitlines())
    assert "has no Kafka timestamp" in untimed["reason"]
    assert untimed["key"] == "acme"
    assert untimed["headers"] == [["request", "r1"], ["trace", {"base64": "/wA="}], ["empty", None]]
    assert (len(cut["payload"]), cut["cut"]) == (MAX_PAYLOAD_BYTES, True)
    assert "kept only in part" in cut["reason"]


class Traced(BaseModel):
    trace: Annotated[str, Header("trace")] = ""


traced = Stream("traced", Traced, id=Record.POSITION, time=Record.TIMESTAMP)


def test_large_keys_and_headers_never_make_a_batch_too_large_for_kafka():
    noise, sizes = random.Random(1).randbytes, [30_000] * 40 + [900_000]
    bad = [record(b"x", noise(size), trace=noise(size)) for size in sizes]
    rejects = Decoder(traced).decode(records(bad)).rejects
    assert rejects["cut"].to_list() == [False] * 40 + [True]
    assert max(sum(map(len, frames.values())) for _, frames in pack_rejects(rejects)) < MAX_BYTES


def varint(number):
    number, out = number << 1 ^ number >> 63, b""
    while number > 127:
        out, number = out + bytes([number & 127 | 128]), number >> 7
    return out + bytes([number])


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def produce_with_header(pipeline, topic, value, name):
    """A Produce request as a Go or C client writes it. Python's client takes only text names."""
    sized = [varint(len(part)) + part for part in (value, name, b"x")]
    body = b"\0\0\0" + varint(-1) + sized[0] + varint(1) + sized[1] + sized[2]
    rest = struct.pack(">hiqqqhii", 0, 0, -1, -1, -1, -1, -1, 1) + varint(len(body)) + body
    batch = struct.pack(">qiibI", 0, len(rest) + 9, -1, 2, crc32c(rest)) + rest
    request = struct.pack(">hhihhhiih", 0, 7, 1, -1, -1, -1, 10_000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = pipeline.settings.kafka.split(",")[0].rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        assert struct.unpack_from(">h", connection.recv(4096), 22 + len(topic)) == (0,)


@pytest.mark.real_kafka
def test_a_header_name_that_is_not_utf8_and_no_timestamp_harm_no_event(pipeline):
    odd, topic = as_record(booking(1, "2")), pipeline.topic("reservations")
    pipeline.publish("reservations", [booking(0, "1")], partition=0)
    produce_with_header(pipeline, topic, odd, "größe".encode("latin-1"))
    pipeline.publish("reservations", [booking(2, "3")], partition=0)
    pipeline.drain()
    assert pipeline.value("SELECT count(*) FROM reservations") == 3
    assert pipeline.query("TABLE dead_letters") == []


def test_a_stream_that_reads_headers_does_not_take_unreadable_ones_for_absent():
    assert "not UTF-8" in reason(traced, record({}, **{UNREADABLE: None}))
