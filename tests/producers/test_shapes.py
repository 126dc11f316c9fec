"""Every way of publishing, to streams with unions, IDs of several fields, headers and a key."""

import asyncio
import json
from datetime import UTC, datetime

import psycopg
import pytest
from click.testing import CliRunner

from benchmarks.ids import scratch_database
from inorder.cli.publish import publish
from inorder.producers import AsyncProducer, Producer, outbox
from inorder.producers.outbox.relay import Relay
from inorder.schemas.catalog import load_streams
from tests.producers.test_producer import stored
from tests.support.api import APPLIED, client_for

DECLARATION = """
from datetime import datetime
from typing import Annotated, Literal
from pydantic import BaseModel, ConfigDict
from inorder.schemas import Record, Stream
from inorder.schemas.markers import Epoch, Header

class Usage(BaseModel):
    model_config = ConfigDict(extra="forbid")
    request: Annotated[int, Header("x-request-id")]
    tenant: Annotated[str, Record.KEY]
    at: Annotated[datetime, Epoch("us")]

class Call(Usage):
    kind: Literal["call"]
    seconds: int

class Text(Usage):
    kind: Literal["text"]
    to: str

usage = Stream("usage", Call | Text, id=("tenant", "request"), time="at")
"""
TIME = datetime(1970, 1, 1, 0, 0, 5, tzinfo=UTC)
FILES = {
    "csv": "X-Request-ID,tenant,at,kind,seconds,to\n1,csv,5000000,call,60,\n2,csv,5000000,text,,é",
    "json": (
        '{"request": 1, "tenant": "json", "at": 5000000, "kind": "call", "seconds": 60}\n'
        '{"request": 2, "tenant": "json", "at": "1970/01/01 00:00:05Z", "kind": "text", "to": "é"}'
    ),
}


@pytest.mark.real_kafka
def test_each_way_of_publishing_fills_the_headers_and_the_key(make_pipeline, tmp_path):
    (tmp_path / "usage.py").write_text(DECLARATION)
    pipeline = make_pipeline(streams=str(tmp_path / "usage.py")).migrate()
    settings, streams = pipeline.settings, load_streams(pipeline.settings.streams)
    usage = streams["usage"]

    def events(tenant):
        """One as a mapping, and one as an instance."""
        both = {"tenant": tenant, "at": 5_000_000}
        text = usage.models[1](**both, request=2, kind="text", to="é")
        return [{**both, "request": 1, "kind": "call", "seconds": 60}, text]

    async def send_async():
        async with AsyncProducer(settings) as producer:
            for event in events("async"):
                await producer.send(usage, event)

    asyncio.run(send_async())
    with Producer(settings) as producer, scratch_database(settings.database) as app:
        outbox.install(app)
        with psycopg.connect(app) as connection:
            for event in events("outbox"):
                outbox.add(connection, usage, event)
        for event in events("blocking") * 2:
            producer.send(usage, event)
        Relay(app, streams, producer).drain()
    for text in FILES.values():
        result = CliRunner().invoke(publish, ["usage", "-"], text, settings.variables())
        assert result.output == "Published 2 events to usage.\n", result.exception

    with client_for(settings) as api:
        body = FILES["json"].replace('"json"', '"http"').replace("/01/01 ", "-01-01T")
        posted = [json.loads(line) for line in body.splitlines()]
        answer = api.post("/streams/usage/events", json=posted, params=APPLIED)
        assert answer.status_code == 200, answer.text
    assert pipeline.value("SELECT count(*) FROM usage_history WHERE tenant = 'http'") == 2

    tenants = ["async", "blocking", "csv", "http", "json", "outbox"]
    assert {(r.key().decode(), *r.headers()) for r in stored(settings, "usage")} == {
        (tenant, ("x-request-id", request)) for tenant in tenants for request in (b"1", b"2")
    }
    pipeline.drain()
    with pipeline.connect() as connection:
        columns = 'tenant, request, event_time, kind, seconds, "to"'
        rows = connection.execute(f"SELECT {columns} FROM usage_history ORDER BY 1, 2").fetchall()
    assert rows == [
        (tenant, *rest)
        for tenant in tenants
        for rest in ((1, TIME, "call", 60, None), (2, TIME, "text", None, "é"))
    ]
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0
