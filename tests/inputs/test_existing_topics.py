"""Streams over topics that other teams write, in their own spelling."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import jsonschema
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic
from pydantic import AliasPath, BaseModel, Field

from inorder.schemas import Event, InorderError, Latest, Stream, bundled
from inorder.schemas.json_schema import record_schema
from tests.support.events import booking
from tests.support.pipeline import as_record, eventually


class Aliased(Event):
    event_id: int = Field(validation_alias=AliasPath("meta", "id"))
    event_time: datetime = Field(alias="createdAt")
    device: str


class Meta(BaseModel):
    id: str
    at: datetime


class Nested(BaseModel):
    meta: Meta
    device: str


class Named(BaseModel):
    uid: UUID
    at: datetime
    device: str
    sequence: int = 0


NOON = datetime(2024, 7, 1, 12, tzinfo=UTC)
ONE, TWO = UUID(int=1), UUID(int=2)


@pytest.mark.parametrize(
    ("model", "options", "record", "event_id"),
    [
        (Aliased, {}, {"meta": {"id": 2**62}, "createdAt": 1719835200000}, 2**62),
        (
            Nested,
            {"id": "meta.id", "time": "meta.at"},
            {"meta": {"id": "e-1", "at": 1719835200.0}},
            "e-1",
        ),
        (
            Named,
            {"id": "uid", "time": "at"},
            {"uid": str(ONE), "at": "2024-07-01T21:00:00+09:00"},
            ONE,
        ),
        (
            Named,
            {"id": "uid", "time": "at", "zone": "Europe/Paris"},
            {"uid": ONE.hex, "at": "2024-07-01 14:00"},
            ONE,
        ),
    ],
)
def test_the_id_and_time_can_be_anywhere(make_direct, model, options, record, event_id):
    direct = make_direct(
        stream := Stream("s", model, key="device", tables={"last": Latest(keep=[])}, **options)
    )
    record = record | {"device": "d"}
    direct.apply(stream, [record], [b" " + as_record(record)])
    expected = [{"event_id": event_id, "event_time": NOON}]
    assert direct.query("SELECT event_id, event_time FROM s_history") == expected
    assert direct.query("SELECT event_id, event_time FROM last") == expected
    jsonschema.validate(record, record_schema(stream))


def test_the_json_schema_requires_what_the_pipeline_requires():
    valid = jsonschema.Draft202012Validator(record_schema(bundled.reservations)).is_valid
    event = booking(0, 1)
    assert valid(event | {"reservation_id": 1, "event_time": 1719835200, "unknown": 1})
    assert not any(valid({k: v for k, v in event.items() if k != absent}) for absent in event)


def test_a_sequence_number_orders_events_of_equal_time(make_direct):
    tables = {"last": Latest(keep=[])}
    direct = make_direct(
        stream := Stream(
            "s", Named, key="device", id="uid", time="at", tie_break="sequence", tables=tables
        )
    )
    direct.apply(
        stream,
        *(
            [{"uid": uid, "at": NOON, "device": "d", "sequence": n}]
            for uid, n in [(ONE, 10), (TWO, 9)]
        ),
    )
    assert direct.value("SELECT event_id FROM last") == ONE


DECLARATION = """
from datetime import datetime
from pydantic import BaseModel
from inorder.schemas import *
class Click(BaseModel):
    page: str
def clicks(name, start):
    return Stream(name, Click, topic={topic!r}, start=start, id=Record.POSITION,
        time=Record.TIMESTAMP, tables={{name: Totals(by="page", columns={{"n": Count()}})}})
everything, new = clicks("everything", "earliest"), clicks("new", "latest")
recent = clicks("recent", datetime.fromisoformat({since!r}))
"""


@pytest.mark.real_kafka
def test_start_positions_with_the_records_position_as_id_and_its_timestamp_as_time(
    make_pipeline, tmp_path
):
    pipeline = make_pipeline(streams=str(tmp_path / "clicks.py"))
    topic, now = pipeline.topic("Legacy_Clicks"), datetime.now(UTC).replace(microsecond=0)
    (tmp_path / "clicks.py").write_text(
        DECLARATION.format(topic=topic, since=str(now - timedelta(hours=1)))
    )
    with pytest.raises(InorderError, match="which does not exist; create it"):
        pipeline.migrate()
    admin, producer = pipeline.admin(), Producer({"bootstrap.servers": pipeline.settings.kafka})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()

    def click(hours_ago):
        producer.produce(
            topic, b'{"page": "/"}', timestamp=int(now.timestamp() - 3600 * hours_ago) * 1000
        )
        assert producer.flush(30) == 0

    click(2), click(2), click(0.5)
    pipeline.migrate()
    click(0)
    pipeline.drain()
    counts = "SELECT ARRAY[(SELECT n FROM everything), (SELECT n FROM recent), (SELECT n FROM new)]"
    assert pipeline.value(counts) == [4, 2, 1]
    assert pipeline.value("SELECT event_time FROM new_history") == now

    group = f"{pipeline.settings.namespace}.new.processors"  # its offsets expire: it reads from 0
    admin.delete_consumer_groups([group])[group].result()
    click(0)
    pipeline.drain()
    assert pipeline.value(counts) == [5, 3, 2]


def test_progress_tells_closed_windows_from_open_ones(pipeline):
    through = "SELECT complete_through FROM progress WHERE stream = 'reservations'"
    assert pipeline.value(through) is None
    began = datetime.now(UTC)
    with pipeline.running():  # no partition has any record, and none may hold the others back
        assert eventually(
            lambda: (at := pipeline.value(through)) and at > began and at
        ) < datetime.now(UTC)
