"""The code in docs/orms.md, run against real tables."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from inorder.schemas.catalog import load_streams
from tests.support.direct import Direct
from tests.support.events import booking, call
from tests.support.pipeline import fresh_settings

PAGE = Path(__file__).parents[2] / "docs" / "orms.md"


@pytest.fixture(scope="module")
def tables(services):
    streams = load_streams()
    with Direct(fresh_settings(services), *streams.values()) as direct:
        direct.apply(
            streams["reservations"], [booking(0, "1"), booking(1, "2"), booking(2, "2", "cancel")]
        )
        calls = [call(seconds, "Shiro") for seconds in (0, 1, 61)]
        direct.apply(streams["friend-calls"], calls)
        yield direct


def run(tables, heading, before, after=""):
    """In a process of its own, since Django's settings are global."""
    section = PAGE.read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    first, *rest = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    code = "\n".join([before, first, after, *rest])
    code = re.sub(r"(?<=[\"=])inorder(?=\")", tables.settings.namespace, code)
    names = {"dbname": "PGDATABASE"}
    variables = {
        names.get(name, f"PG{name.upper()}"): str(value)
        for name, value in conninfo_to_dict(tables.settings.database).items()
    }
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_sqlalchemy_maps_a_keyed_table_and_a_view(tables):
    assert run(tables, "SQLAlchemy", "") == ["cancelled", "[2, 1]"]


def test_django_maps_a_keyed_table_and_a_view(tables):
    before = "import django, django.conf, os"
    after = """
DATABASES["default"]["NAME"] = os.environ["PGDATABASE"]
django.conf.settings.configure(DATABASES=DATABASES, INSTALLED_APPS=["__main__"])
django.apps.AppConfig.path = "."
django.setup()
"""
    assert run(tables, "Django", before + ", django.apps", after) == ["cancelled", "[2, 1]"]
