"""The OpenAPI document, and schemathesis's requests from it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api import DECLARATIONS, READ, TOKENS, WRITE, address_of, client_for
from tests.support.pipeline import fresh_settings

# Pydantic takes more than JSON Schema can say ("3" for 3, epoch seconds for a time), and the API
# refuses more (a NUL, a time far ahead), so the two checks that they agree exactly are left out.
CONFIG = f"""
[checks]
negative_data_rejection.enabled = false
positive_data_acceptance.enabled = false

[[operations]]
include-method = "GET"
generation.max-examples = 5
headers = {{ Authorization = "Bearer {READ}" }}

[[operations]]
include-method = "POST"
generation.max-examples = 30
headers = {{ Authorization = "Bearer {WRITE}" }}
"""


def test_document_follows_the_declared_streams(services, tmp_path):
    (file := tmp_path / "declared.py").write_text(DECLARATIONS)
    with client_for(fresh_settings(services, streams=str(file))) as api:
        document = api.get("/openapi.json").json()
    schemas, paths = document["components"]["schemas"], document["paths"]
    assert {p.split("/")[2] for p in paths if "post" in paths[p]} == {
        *("payments", "edits", "ticks", "clicks")
    }
    assert schemas["payments.event"]["required"] == ["account", "order"]
    assert schemas["edits.Meta"]["required"] == []
    assert schemas["ticks.event"]["required"] == ["number"]
    assert schemas["accounts.row"]["properties"]["account"]["type"] == "string"
    parameters = {p["name"] for p in paths["/tables/sales"]["get"]["parameters"]}
    assert parameters == {"region", "day", "payments", "total", "limit", "after", "order"}


SHAPES = """
from typing import Literal
from pydantic import BaseModel
from inorder.schemas import *

class Opened(Event):
    kind: Literal["opened"]

class Closed(Event):
    kind: Literal["closed"]

doors = Stream("doors", Opened | Closed)
foreign = Stream("foreign", Opened, format=Avro())

class Item(BaseModel):
    id: int

items = Stream("items", Item, key="id", format=Debezium())
"""


def test_a_union_is_described_and_a_foreign_format_is_refused_with_its_cure(services, tmp_path):
    (file := tmp_path / "declared.py").write_text(SHAPES)
    with client_for(fresh_settings(services, streams=str(file))) as api:
        document = api.get("/openapi.json").json()
        refusal = api.post("/streams/foreign/events", json={})
    members = document["components"]["schemas"]["doors.event"]["anyOf"]
    assert [member["required"] for member in members] == [["kind"], ["kind"]]
    assert "/streams/foreign/events" not in document["paths"]
    assert (refusal.status_code, "own serializer" in refusal.text) == (422, True)


@pytest.mark.real_kafka
def test_schemathesis_finds_no_fault(make_pipeline, tmp_path):
    bundled = "from inorder.schemas.bundled import friend_calls\n"
    (file := tmp_path / "declared.py").write_text(DECLARATIONS + bundled)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    pipeline = make_pipeline(streams=str(file)).migrate()
    server = pipeline.spawn("api --port 0", **TOKENS)
    with client_for(pipeline.settings, read_token=READ) as api:
        document = api.get("/openapi.json", headers={"Authorization": f"Bearer {READ}"})
    (tmp_path / "openapi.json").write_text(document.text)
    options = f"--url {address_of(server)} --seed 1 --phases fuzzing"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        "openapi.json",
        *options.split(),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(document.json()['paths'])}" in result.stdout
    assert "Traceback" not in server.log.read_text()

    pipeline.drain()
    assert pipeline.value("SELECT count(*) FROM payments_history") > 0
    assert pipeline.value("SELECT count(*) FROM dead_letters WHERE kind = 'invalid'") == 0
