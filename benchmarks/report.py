"""Results as a Markdown table and as JSON."""

import json
import os
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import psutil

FOLDER = Path(os.environ.get("BENCHMARK_RESULTS", "build/benchmarks"))

Row = Mapping[str, str]
"""A table's cells, by their headings. The first names the row."""


def report(name: str, rows: Sequence[Row], runs: Any = None) -> None:
    """Print the table, and write it to `<name>.json` with the runs behind it."""
    click.echo(f"\n{markdown(rows)}\n")
    save(name, rows, runs)


def save(name: str, rows: Sequence[Row], runs: Any = None) -> None:
    machine = {
        "cores": len(os.sched_getaffinity(0)),
        "architecture": platform.machine(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
    }
    document = {"machine": machine, "arguments": sys.argv[1:], "table": rows, "runs": runs}
    FOLDER.mkdir(parents=True, exist_ok=True)
    text = json.dumps(document, indent=1, default=asdict, ensure_ascii=False)
    (FOLDER / f"{name}.json").write_text(text + "\n")


def markdown(rows: Sequence[Row]) -> str:
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [header, *([row.get(heading, "") for heading in header] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |" for line in cells)
    return "\n".join([head, "|---" + "|--:" * (len(header) - 1) + "|", *body])


def progress(message: str) -> None:
    click.echo(f"{time.strftime('%H:%M:%S')} {message}", err=True)
