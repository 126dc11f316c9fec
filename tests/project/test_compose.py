"""compose.yaml and the Dockerfile, as far as they can be checked with no Docker engine."""

import json
import os
import re
import subprocess
import sys
import urllib.parse
from functools import partial
from pathlib import Path

import click
import pytest

from inorder.api.access import READ_TOKEN, WRITE_TOKEN
from inorder.cli.main import inorder
from inorder.schemas.settings import Settings
from inorder.stack.folder import port_for
from inorder.stack.install import cache_folder, conda_prefix, java, kafka_jars
from inorder.stack.postgres import PACKAGE, Postgres
from tests.support.services import KAFKA_IMAGE, POSTGRES_IMAGE, skip_if_not_fetched

ROOT = Path(__file__).parents[2]
REPLICAS = ["api-1", "api-2"]
OURS = ["migrate", "processor", "sink", *REPLICAS, "demo"]


@pytest.fixture(scope="module")
def compose():
    """The services, as Compose itself validates and expands them."""
    with skip_if_not_fetched():
        program = conda_prefix("Compose", cache_folder(), "docker-compose") / "bin/docker-compose"
    command = [program, "--env-file", os.devnull, "--profile=tests", "config", "--format=json"]
    result = subprocess.run(command, cwd=ROOT, env={}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def pairs(text, separator):
    return dict(item.split(separator, 1) for item in text.split(","))


@pytest.mark.parametrize("name", OURS)
def test_command_is_one_that_the_cli_accepts(compose, name):
    program, command, *arguments = compose[name]["command"]
    assert (program, command) == ("inorder", name.partition("-")[0])
    inorder.get_command(click.Context(inorder), command).make_context(command, arguments)


@pytest.mark.parametrize("name", [*OURS, "tests"])
def test_settings_name_the_servers_in_the_file(compose, name):
    settings = Settings.from_variables(compose[name]["environment"])
    assert compose[name]["environment"].keys() <= {*settings.variables(), READ_TOKEN, WRITE_TOKEN}
    advertised = pairs(compose["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"], "://")
    assert settings.kafka == advertised["INTERNAL"]
    url, server = urllib.parse.urlsplit(settings.database), compose["postgres"]["environment"]
    assert (url.hostname, url.port) == ("postgres", 5432)
    assert url.username == url.path.lstrip("/") == server["POSTGRES_USER"]
    assert url.password == server["POSTGRES_PASSWORD"]


@pytest.mark.real_kafka
def test_health_checks_pass_once_the_workers_run(compose, pipeline, tmp_path):
    def is_healthy(check):
        return subprocess.run([sys.executable, "-c", check], capture_output=True).returncode == 0

    workers = {}
    for name, usual in (("processor", "9100"), ("sink", "9100"), ("api-1", "8000")):
        port = str(port_for(tmp_path, name))
        *runner, check = compose[name]["healthcheck"]["test"]
        assert runner == ["CMD", "python", "-c"]
        check = check.replace(usual, port)
        assert not is_healthy(check)
        command = " ".join(compose[name]["command"][1:]).replace("0.0.0.0", "127.0.0.1")
        tokens = {k: v for k, v in compose[name]["environment"].items() if k.endswith("_TOKEN")}
        workers[check] = pipeline.spawn(command.replace(usual, port), **tokens)
    for check, worker in workers.items():
        worker.wait_until(partial(is_healthy, check))


def test_nginx_balances_the_replicas_in_the_file(compose):
    [mount], [port] = compose["nginx"]["volumes"], compose["nginx"]["ports"]
    config = Path(mount["source"]).read_text()
    assert re.findall(r"^ +server (\S+)", config, re.MULTILINE) == [
        f"{name}:{compose[name]['command'][-1]}" for name in REPLICAS
    ]
    assert set(re.findall(r"listen (\d+)", config)) == {str(port["target"])}
    assert list(compose["nginx"]["depends_on"]) == REPLICAS
    assert all(compose[name]["environment"][WRITE_TOKEN] for name in REPLICAS)


def test_ports_are_published_on_loopback_only(compose):
    ports = [port for service in compose.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3


def test_kafka_advertises_the_port_that_is_published(compose):
    kafka = compose["kafka"]["environment"]
    [port] = compose["kafka"]["ports"]
    assert pairs(kafka["KAFKA_LISTENERS"], "://")["HOST"] == f":{port['target']}"
    advertised = pairs(kafka["KAFKA_ADVERTISED_LISTENERS"], "://")
    assert advertised["HOST"] == f"{port['host_ip']}:{port['published']}"


def test_kafka_accepts_its_settings(compose, tmp_path):
    with skip_if_not_fetched():
        jars = kafka_jars(cache_folder())
    variables = compose["kafka"]["environment"] | {"KAFKA_LOG_DIRS": "data"}
    (tmp_path / "properties").write_text(
        "".join(
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
            for name, value in variables.items()
        )
    )
    tool = [java(cache_folder()), "-cp", jars / "*", "kafka.tools.StorageTool"]
    arguments = ["format", "--cluster-id=inorder", "--config=properties"]
    subprocess.run([*tool, *arguments], cwd=tmp_path, check=True)
    assert "node.id=1" in (tmp_path / "data" / "meta.properties").read_text()


def test_postgres_accepts_its_settings(compose, tmp_path):
    postgres = Postgres(tmp_path, cache_folder()).process
    postgres.command = [*postgres.command, *compose["postgres"]["command"], "-C", "shared_buffers"]
    postgres.run()
    assert postgres.tail() == str(512 * 1024 // 8)


def test_data_is_kept_in_volumes(compose):
    [kafka], [postgres] = compose["kafka"]["volumes"], compose["postgres"]["volumes"]
    assert kafka["target"] == compose["kafka"]["environment"]["KAFKA_LOG_DIRS"]
    assert postgres["target"] == "/var/lib/postgresql"  # Version 18 refuses the older .../data.


def test_versions_are_those_that_the_tests_run(compose):
    assert compose["kafka"]["image"] == KAFKA_IMAGE
    assert compose["postgres"]["image"] == POSTGRES_IMAGE
    assert f"<version>{KAFKA_IMAGE.split(':')[1]}<" in (ROOT / "stack" / "pom.xml").read_text()
    assert POSTGRES_IMAGE.startswith(f"postgres:{PACKAGE.split('=')[1]}.")


def test_build_targets_are_stages_of_the_dockerfile(compose):
    stages = re.findall(r"^FROM \S+ AS (\w+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert {compose[name]["build"]["target"] for name in [*OURS, "tests"]} <= set(stages)
