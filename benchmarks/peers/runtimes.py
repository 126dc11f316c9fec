"""Builds each peer's own environment in the cache, once for each version of its sources."""

import hashlib
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from inorder.schemas.errors import InorderError
from inorder.stack.install import cache_folder, install_once
from inorder.stack.process import Process

SOURCES = Path(__file__).parent
JVM_FLAGS = ("-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-Xmn768m", "-Xms2g", "-Xmx12g")

Commands = Sequence[Sequence[str | Path]]


@dataclass(frozen=True)
class Python:
    script: str
    requirements: Sequence[str]

    def command(self) -> list[str | Path]:
        def steps(venv: Path) -> Commands:
            return [
                [_program("uv"), "venv", "--python", sys.executable, venv],
                [_program("uv"), "pip", "install", "--python", venv, *self.requirements],
            ]

        venv = _built(self.script, " ".join(self.requirements), steps)
        return [venv / "bin" / "python", SOURCES / f"{self.script}.py"]


@dataclass(frozen=True)
class Java:
    """A folder with a pom that lists the jars, and sources whose main class is `Job`."""

    folder: str
    flags: Sequence[str] = JVM_FLAGS

    def command(self) -> list[str | Path]:
        home = SOURCES / self.folder
        pom, sources = home / "pom.xml", sorted(home.glob("*.java"))

        def steps(out: Path) -> Commands:
            fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={out}"]
            return [
                [_program("mvn"), "-B", "-q", "-f", pom, *fetch],
                [_program("javac"), "-cp", out / "*", "-d", out, *sources],
            ]

        out = _built(self.folder, "".join(file.read_text() for file in [pom, *sources]), steps)
        return [
            _program("java"),
            *self.flags,
            "-Djava.io.tmpdir=.",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", f"{out}:{out / '*'}:{home}", "Job"),
        ]


def _built(name: str, recipe: str, steps: Callable[[Path], Commands]) -> Path:
    folder = cache_folder() / "peers" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    def builder(log: Path) -> Process:
        script = " && ".join(shlex.join(map(str, step)) for step in steps(folder))
        return Process("The build", ["sh", "-c", script], log)

    return install_once(name, folder, builder)


def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise InorderError(f"This peer needs `{name}` on PATH. Install it, or leave the peer out.")
