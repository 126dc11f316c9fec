"""Fetch the programs that the local stack lacks, once, into a cache folder."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from inorder.schemas.errors import InorderError
from inorder.stack.process import Process, ProcessError

POM = Path(__file__).with_name("pom.xml")
OLDEST_JAVA = 17


class InstallError(InorderError):
    """A program could not be fetched."""


def cache_folder() -> Path:
    """`INORDER_CACHE`, else the user's cache folder."""
    chosen = os.environ.get("INORDER_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("inorder")).expanduser().resolve()


def install_once(title: str, target: Path, installer: Callable[[Path], Process]) -> Path:
    """Fill `target` by running `installer(log)`, unless an earlier run completed.

    Concurrent callers wait for one another, and what an interrupted run left is thrown away.
    """
    # A marker rather than a rename, because installed programs have their own path written in.
    complete = target / ".complete"
    if complete.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _progress(f"Installing {title} into {target.parent}"), FileLock(f"{target}.lock"):
            if not complete.exists():
                shutil.rmtree(target, ignore_errors=True)
                installer(Path(f"{target}.log")).run()
                complete.touch()
    except OSError as error:
        raise InstallError(
            f"Cannot install {title}: {error}. Set INORDER_CACHE to a folder you can write to."
        ) from error
    except ProcessError as error:
        raise InstallError(
            f"Cannot install {title}; check the network and try again. {error}"
        ) from error
    return target


def conda_prefix(title: str, cache: Path, *specs: str) -> Path:
    """The folder that holds conda-forge packages such as `postgresql=18`, and what they need."""
    prefix = cache / "-".join(specs).replace("=", "-")
    downloads = cache / "conda"
    command = [
        sys.executable,
        "-P",
        "-m",
        "inorder.stack.conda",
        str(prefix),
        str(downloads),
        *specs,
    ]
    return install_once(title, prefix, lambda log: Process("The installer", command, log))


def java(cache: Path) -> Path:
    """A `java` that can run Kafka: the one on PATH if it is new enough, else conda-forge's."""
    found = shutil.which("java")
    if found and _java_version(found) >= OLDEST_JAVA:
        return Path(found)
    return _java_and_maven(cache) / "lib" / "jvm" / "bin" / "java"


def kafka_jars(cache: Path) -> Path:
    """The folder of jars that pom.xml resolves to."""
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"

    def maven(log: Path) -> Process:
        env = dict(os.environ)
        program = shutil.which("mvn")
        if program is None:
            prefix = _java_and_maven(cache)
            program = str(prefix / "bin" / "mvn")
            env["JAVA_HOME"] = str(prefix / "lib" / "jvm")
        command = [
            program,
            "--batch-mode",
            "--quiet",
            "--strict-checksums",
            "--update-snapshots",  # Else Maven remembers a failed download for a day.
            f"-Dmaven.repo.local={cache / 'maven'}",
            f"-DoutputDirectory={jars}",
            "-DincludeScope=runtime",
            f"--file={POM}",
            "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        ]
        return Process("Maven", command, log, env=env)

    return install_once("Apache Kafka", jars, maven)


def _java_and_maven(cache: Path) -> Path:
    return conda_prefix("Java and Maven", cache, "openjdk=21", "maven=3")


def _java_version(program: str) -> int:
    """The major version, or 0 for a `java` that does not run, as macOS ships."""
    banner = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(\d+)', banner)
    return int(match[1]) if match else 0


@contextmanager
def _progress(message: str) -> Iterator[None]:
    console = Console(stderr=True)
    if not console.is_terminal:
        print(f"{message} ...", file=sys.stderr)
        yield
        return
    columns = SpinnerColumn(finished_text="✓"), TextColumn("{task.description}", markup=False)
    with Progress(*columns, TimeElapsedColumn(), console=console) as progress:
        task = progress.add_task(message, total=1)
        yield
        progress.advance(task)
