"""Prometheus metrics, health checks and the example alert rules."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from inorder.api.app import create_app
from tests.support.events import booking
from tests.support.pipeline import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"


def program(name):
    """Its path. Only CI must have it."""
    if not (path := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert path, f"{name} is not installed"
    return path


def samples(text):
    """By name and label values, in the order of the labels' names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_alert_rules_fire_when_they_should():
    for arguments in (("check", "rules", "alerts.yml"), ("test", "rules", "alerts.test.yml")):
        subprocess.run([program("promtool"), *arguments], cwd=DEPLOY, check=True)


@pytest.mark.real_kafka
def test_a_sink_and_the_api_serve_every_metric_that_the_alerts_use(pipeline):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    sink = pipeline.spawn(f"sink --metrics-port {port}")
    pipeline.publish("reservations", [booking(1, 1), booking(2, 2), b"{"])

    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as worker:

        def counted():
            assert sink.running, sink.tail()
            with suppress(httpx2.TransportError):
                found = samples(worker.get("/metrics").text)
                return found.get(("inorder_sink_events_total", "applied", "reservations")) == 2

        with pipeline.running("processor"):
            pipeline.wait()
        eventually(counted)
        codes = [worker.get(path).status_code for path in ("/healthz", "/readyz", "/")]
        of_sink = worker.get("/metrics").text
    assert codes == [200, 200, 404]
    assert samples(of_sink)["inorder_worker_ready",] == 1

    pipeline.publish("reservations", [booking(3, 3)])
    with TestClient(create_app(pipeline.settings), "http://localhost") as api:
        of_api = api.get("/metrics").text
    found = samples(of_api)
    assert found["inorder_recent_events", "dead", "reservations"] == 1
    assert found["inorder_lag_records", "processor", "reservations"] == 1
    assert found["inorder_workers", "sink", "reservations"] == 1
    assert [found["inorder_stuck", name] for name in ("reservations", "friend-calls")] == [1, 0]
    assert ("inorder_worker_ready",) not in found
    used = set(re.findall(r"inorder_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used <= {name for name, *_ in found | samples(of_sink)}
    for text in (of_api, of_sink):
        subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_a_pipeline_that_cannot_be_read_is_down_and_has_no_other_values(make_pipeline):
    with TestClient(create_app(make_pipeline().settings), "http://localhost") as api:
        found = samples(api.get("/metrics").text)
    assert found["inorder_up", "reservations"] == 0
    assert ("inorder_stuck", "reservations") not in found
