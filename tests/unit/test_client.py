"""The small client in client/. tests/heavy/test_client_install.py installs it for real."""

import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
FULL, CLIENT = (tomllib.loads((p / "pyproject.toml").read_text()) for p in (ROOT, ROOT / "client"))


def installed_with(requirements, extra=""):
    """The names of the distributions that these requirements bring."""
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
            yield canonicalize_name(requirement.name)
            for each in requirement.extras or [""]:
                yield from installed_with(metadata.requires(requirement.name) or (), each)


def test_the_client_has_the_version_and_the_requirements_of_the_whole():
    for name in ("version", "requires-python"):
        assert CLIENT["project"][name] == FULL["project"][name]
    assert set(CLIENT["project"]["dependencies"]) <= set(FULL["project"]["dependencies"])


def test_an_application_imports_only_what_the_client_installs():
    script = (
        "import sys; before = set(sys.modules); import tests.support.client_program;"
        "print(*set(sys.modules) - before)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    folders = {name.split(".")[1] for name in modules if name.startswith("inorder.")}
    assert folders == set(CLIENT["tool"]["hatch"]["build"]["hooks"]["custom"]["folders"])

    owners = metadata.packages_distributions()
    tops = {name.partition(".")[0] for name in modules} - {"inorder", "tests"}
    needed = {canonicalize_name(owner) for top in tops for owner in owners.get(top, ())}
    assert "pydantic" in needed
    assert needed <= set(installed_with(CLIENT["project"]["dependencies"]))
