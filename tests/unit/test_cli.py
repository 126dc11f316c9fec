"""The command as a whole, and as it is installed."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from inorder.cli.main import COMMANDS, inorder

ROOT = Path(__file__).parents[2]


def run(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-P", "-m", *arguments], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert (
        f"inorder {command}"
        in CliRunner().invoke(inorder, [command, "--help"]).output.partition("Example")[2]
    )


def test_help_loads_no_heavy_library():
    loaded = run("inorder.cli", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in loaded
    assert not [
        name
        for name in ("pydantic", "polars", "psycopg", "faust", "confluent_kafka")
        if name in loaded
    ]


def test_version_and_completion():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert version in run("inorder.cli", "--version").stdout
    asking = {
        "_INORDER_COMPLETE": "bash_complete",
        "COMP_WORDS": "inorder audit --re",
        "COMP_CWORD": "2",
    }
    assert run("inorder.cli", env=os.environ | asking).stdout == "plain,--repair\n"


def test_exit_codes(tmp_path):
    bare = {name: value for name, value in os.environ.items() if not name.startswith("INORDER_")}
    unset = run("inorder.cli", "wait", env=bare, cwd=tmp_path)
    assert (unset.returncode, unset.stderr.count("\n")) == (1, 1)
    assert run("inorder.cli", "wait", "--soon").returncode == 2
    assert run("inorder.cli", "wait", "--database", f"host={tmp_path}").returncode == 3


def test_init_writes_a_declaration_whose_test_passes(tmp_path):
    assert run("inorder.cli", "init", "shop.py", cwd=tmp_path).returncode == 0
    assert "1 passed" in run("pytest", "-q", cwd=tmp_path).stdout
    schema = run("inorder.cli", "schema", "orders", "--streams", "shop", cwd=tmp_path).stdout
    assert "event_id" in json.loads(schema)["required"]
    assert "shop.py exists" in run("inorder.cli", "init", "shop.py", cwd=tmp_path).stderr


def test_every_code_folder_is_packaged():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = {package.split(".")[1] for package in listed}
    found = {file.parent.relative_to(ROOT) for top in tops for file in (ROOT / top).rglob("*.py")}
    assert {".".join(["inorder", *folder.parts]) for folder in found} == set(listed)
