"""The docs are true: their walk-throughs run, and their commands, links and test names exist."""

import os
import re
import shlex
import sys
from pathlib import Path

import click
import pytest

from inorder.cli.main import inorder
from inorder.stack.process import Process
from inorder.stack.services import local_services

ROOT = Path(__file__).parents[2]
PAGES = [
    *ROOT.glob("*.md"),
    *(p for d in ("docs", "examples", "benchmarks") for p in (ROOT / d).rglob("*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


@pytest.fixture(scope="module")
def servers(services, tmp_path_factory):
    """Servers of their own, since the docs use the default namespace."""
    if not services.real_kafka:
        pytest.skip("Apache Kafka could not be fetched")
    with local_services(tmp_path_factory.mktemp("docs")) as started:
        yield started


def walk_through(page, servers, folder, before="", namespace="inorder"):
    """Save each Python block that names its file, then type each `$` line into one shell.

    Where the page shows a command's output, it must be just that.
    """
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    assert steps
    lines = [
        f"{{ {command.replace('inorder.', f'{namespace}.')}\n}} > {n}.out"
        for n, (command, _) in enumerate(steps)
    ]
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), str(servers.postgres.bin_folder), os.environ["PATH"]]
    )
    env = os.environ | servers.environment | {"PATH": path, "INORDER_NAMESPACE": namespace}
    Process(
        "the walk-through",
        ["bash", "-exc", "\n".join([before, *lines])],
        folder / "log",
        env=env,
        cwd=folder,
    ).run()
    for number, (command, shown) in enumerate(steps):
        assert not shown or (folder / f"{number}.out").read_text() == shown, command


UP = "inorder migrate\ninorder processor &\ninorder sink &"


@pytest.mark.xdist_group("docs")
def test_the_tutorial(servers, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    walk_through(ROOT / "docs" / "tutorial.md", servers, tmp_path)


@pytest.mark.xdist_group("docs")
def test_the_orders_example(servers, tmp_path):
    example = ROOT / "examples" / "orders"
    before = f"cp {example}/*.* .\nexport INORDER_STREAMS=orders.py\n{UP}"
    walk_through(example / "README.md", servers, tmp_path, before, namespace="example")


@pytest.mark.xdist_group("docs")
def test_the_readme(servers, tmp_path):
    walk_through(
        ROOT / "README.md",
        servers,
        tmp_path,
        f"export INORDER_STREAMS=wallets.py\n{UP}",
        namespace="readme",
    )


@each_page
def test_commands_and_their_flags_exist(page):
    shell = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    written = re.findall(r"(?:^|\$ |run |&& |\| )inorder ([^\n#|&;>]*)", shell, re.MULTILINE)
    written += re.findall(r"`inorder ([a-z][^`\n]*)`", page.read_text())
    for line in written:
        name, *words = shlex.split(line)
        command = (
            inorder if name.startswith("-") else inorder.get_command(click.Context(inorder), name)
        )
        assert command, line
        flags = {
            flag
            for parameter in command.get_params(click.Context(command))
            for flag in parameter.opts
        }
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words))) <= flags, line


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_tests_behind_the_guarantees_exist():
    code = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "guarantees.md").read_text())
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
