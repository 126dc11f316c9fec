import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASED = "bfd5547"


@pytest.fixture(scope="session")
def released_path(tmp_path_factory):
    """A `PYTHONPATH` under which `inorder` is the released version, taken from the history."""
    repository = Path(__file__).parents[2]
    try:
        archive = subprocess.check_output(["git", "-C", repository, "archive", RELEASED])
    except (OSError, subprocess.CalledProcessError):
        end = pytest.fail if os.environ.get("CI") else pytest.skip
        end(f"Commit {RELEASED} is not in this checkout; fetch the whole history.")
    path = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(path / "inorder", filter="data")
    # As a namespace package it would be merged with today's, and hide nothing that has moved.
    (path / "inorder" / "__init__.py").touch()
    return path
