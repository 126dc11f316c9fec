"""Installs the small client with pip, and runs an application on it beside a whole pipeline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "tests" / "support" / "client_program.py"
ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **variables):
    return subprocess.check_output(command, env=ALONE | variables, text=True)


def from_wheel(folder):
    """By way of an sdist, as `build` and `uv build` make it."""
    run(shutil.which("uv"), "build", "--quiet", "--out-dir", folder, ROOT / "client")
    return next(folder.glob("*.whl"))


def from_git(_):
    """What is committed."""
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    return f"git+{ROOT.as_uri()}@{commit}#subdirectory=client"


@pytest.fixture
def app_database(services, make_pipeline):
    name = make_pipeline().settings.namespace
    with psycopg.connect(services.database, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield make_conninfo(services.database, dbname=name)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.real_kafka
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_client_is_small_and_does_its_work(source, make_pipeline, app_database, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    pip = shutil.which("uv"), "tool", "run", "--quiet", "pip", "--python", python
    run(*pip, "install", "--quiet", source(tmp_path))

    names = {line.split("==")[0].lower() for line in run(*pip, "list", "--format=freeze").split()}
    assert "inorder-client" in names
    assert not names & {"faust-streaming", "polars", "numpy", "fastapi"}
    size = sum(file.lstat().st_size for file in (tmp_path / "venv" / "lib").rglob("*"))
    print(f"{len(names)} packages, {size / 1e6:.1f} MB")
    assert size < 60e6

    pipeline = make_pipeline(streams=str(PROGRAM)).migrate()
    with pipeline.running():
        said = run(python, PROGRAM, APP_DATABASE=app_database, **pipeline.settings.variables())
    assert sorted(said.splitlines()) == ["async open", "blocking open", "outbox-True open"]
