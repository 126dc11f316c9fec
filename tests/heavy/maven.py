"""Java programs from Maven Central, kept in the cache that the local stack uses."""

import hashlib
import shutil

import pytest

from inorder.stack.install import cache_folder, install_once
from inorder.stack.process import Process
from tests.support.services import skip_if_not_fetched

PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"


def fetched(name, version, goal, *options):
    """The folder into which a goal of Maven's dependency plugin has copied its files."""
    if not shutil.which("mvn"):
        pytest.skip("needs Maven")
    cache = cache_folder()
    folder = cache / f"{name}-{hashlib.sha256(version.encode()).hexdigest()[:8]}"
    command = ["mvn", "--batch-mode", "--quiet", f"-Dmaven.repo.local={cache / 'maven'}"]
    command += [f"-DoutputDirectory={folder}", *options, f"{PLUGIN}:{goal}"]
    with skip_if_not_fetched():
        return install_once(name, folder, lambda log: Process("Maven", command, log))
