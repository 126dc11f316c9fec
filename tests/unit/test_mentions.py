"""Which dead letters `forget` takes: the subject's, however broken, and nobody else's."""

import base64
import json
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field

from inorder.operations.mentions import Mentions
from inorder.schemas import Attribute, CloudEvents, Debezium, Event, Header, Record, Stream, Was

DEVICE = "0b9e4c5e-8f0a-4c1d-9a53-1f6f1d2a7b11"


class Visit(Event):
    user_id: Annotated[str, Was("login")]
    seat: int | None = Field(None, alias="seatNo")
    device: UUID | None = None
    email: Annotated[str, AfterValidator(str.lower)] = ""
    tenant: Annotated[str, Header("x-tenant")]
    shop: Annotated[str, Record.KEY]


class Row(BaseModel):
    user_id: str


class Reading(Row):
    subject: Annotated[str, Attribute("subject")]


VISITS = Stream("visits", Visit, key="user_id")
CLOUD = Stream("cloud", Reading, format=CloudEvents())
CDC = Stream("cdc", Row, key="user_id", format=Debezium())
WANTED = {"seat": "30", "device": DEVICE, "email": "ann@x.io", "event_id": "app|7"}
ENCODED = base64.b64encode(b'{"user_id": "ann"}').decode()


@pytest.mark.parametrize(
    ("stream", "field", "record", "is_taken"),
    [
        (VISITS, "user_id", {"value": {"user_id": "ann"}}, True),
        (VISITS, "user_id", {"value": {"login": "ann"}}, True),
        (VISITS, "user_id", {"value": {"nick": "ann"}}, True),
        (VISITS, "user_id", {"value": {"userId": "ann"}}, True),
        (VISITS, "user_id", {"value": [{"user_id": "bob"}, {"user_id": "ann"}]}, True),
        (VISITS, "user_id", {"value": json.dumps({"user_id": "ann"})}, True),
        (VISITS, "user_id", {"value": b'{"user_id": "\\u0061nn", "seat'}, True),
        (VISITS, "user_id", {"value": b"{'user_id': 'ann'}"}, True),
        (VISITS, "user_id", {"value": b"7,ann,2024-03-01"}, True),
        (VISITS, "user_id", {"value": None, "key": b"ann"}, True),
        (VISITS, "user_id", {"value": {"user_id": "bob", "friend": "ann"}, "key": b"ann"}, False),
        (VISITS, "user_id", {"value": {"friend": "ann"}}, False),
        (VISITS, "user_id", {"value": b'{"user_id": "bob", "friend": "ann'}, False),
        (VISITS, "user_id", {"value": b"7,ann-marie,joanna"}, False),
        (VISITS, "user_id", {"value": b"[" * 100_000}, False),
        (VISITS, "seat", {"value": {"seatNo": "30"}}, True),
        (VISITS, "seat", {"value": {"seatNo": 30.0}}, True),
        (VISITS, "seat", {"value": {"seatNo": "1e999999999"}}, False),
        (VISITS, "seat", {"value": {"event_time": "12:30:00", "age": 30}}, False),
        (VISITS, "seat", {"value": b'{"event_time": "12:30:00", "age": 30'}, False),
        (VISITS, "seat", {"value": b"bob,30"}, False),
        (VISITS, "device", {"value": {"device": DEVICE.upper()}}, True),
        (VISITS, "device", {"value": b"\0\0\0\0\x07H" + DEVICE.encode()}, True),
        (VISITS, "email", {"value": {"email": "Ann@X.io"}}, True),
        (VISITS, "tenant", {"value": b"?", "headers": {"x-tenant": b"ann"}}, True),
        (VISITS, "tenant", {"value": {"tenant": "ann"}, "headers": {"x-tenant": b"bob"}}, False),
        (VISITS, "shop", {"value": {}, "key": b"ann"}, True),
        (CLOUD, "user_id", {"value": {"specversion": "1.0", "data": {"user_id": "ann"}}}, True),
        (CLOUD, "user_id", {"value": {"data_base64": ENCODED}}, True),
        (CLOUD, "user_id", {"value": {"subject": "ann", "data": {"user_id": "bob"}}}, False),
        (CLOUD, "subject", {"value": {}, "headers": {"ce_subject": b"ann"}}, True),
        (CLOUD, "event_id", {"value": {"source": "app", "id": 7}}, True),
        (CLOUD, "event_id", {"value": {"source": "other", "id": 7}}, False),
        (
            CDC,
            "user_id",
            {"value": {"schema": {}, "payload": {"before": {"user_id": "ann"}}}},
            True,
        ),
        (CDC, "user_id", {"value": {"op": "?"}, "key": b'{"user_id": "ann"}'}, True),
        (CDC, "user_id", {"value": {"source": {"db": "ann"}, "after": {"user_id": "bob"}}}, False),
    ],
    ids=lambda given: str(getattr(given, "name", given))[:50],
)
def test_a_record_is_taken_only_if_it_is_the_subjects(stream, field, record, is_taken):
    values = [WANTED.get(field, "ann")]
    mentions = Mentions(stream, stream.columns[field], values, {"nick": "user_id"}, None)
    value = record["value"]
    value = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    assert mentions.in_record(value, record.get("key"), record.get("headers", {})) == is_taken
