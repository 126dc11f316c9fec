"""Results as text and as JSON."""

import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median

import psutil

from .race import Result
from .workloads.model import Shape

Results = Mapping[str, Sequence[Result]]


def median_rate(runs: Sequence[Result]) -> float:
    return median(run.events_per_s for run in runs)


def describe(name: str, run: Result) -> str:
    """One run in a few lines, with an example from each table that is wrong."""
    cpu = ", ".join(f"{stage} {used:.1f}" for stage, used in run.cpu_us_per_event.items())
    memory = ", ".join(f"{stage} {peak:,.0f}" for stage, peak in run.peak_mb.items())
    lines = [
        f"{name}: {run.events_per_s:,.0f} events/s ({run.events:,} in {run.seconds:.2f} s,"
        f" after {run.startup_s:.1f} s of start-up), {run.wrong_rows:,} wrong rows",
        f"  CPU per event, µs: {cpu}",
        *([f"  Peak memory per worker, MB: {memory}"] if memory else []),
    ]
    lines += [
        f"  {verdict.table}: {verdict.wrong_rows:,} of {verdict.expected_rows:,}; {verdict.example}"
        for verdict in run.verdicts
        if verdict.wrong_rows
    ]
    return "\n".join(lines)


def table(results: Results) -> str:
    """Markdown. Figures are medians, but memory and wrong rows are those of the worst run."""
    header = ["Contender", "Events", "Events/s", "Range", "Start-up, s", "CPU per event, µs"]
    rows = []
    for name, runs in results.items():
        rates = [run.events_per_s for run in runs]
        peak_mb = max((peak for run in runs for peak in run.peak_mb.values()), default=0)
        cells = [
            name,
            f"{runs[0].events:,}",
            f"{median_rate(runs):,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}",
            f"{median(run.startup_s for run in runs):.1f}" if peak_mb else "",
            f"{median(sum(run.cpu_us_per_event.values()) for run in runs):.1f}",
            f"{peak_mb:,.0f}" if peak_mb else "",
            f"{max(run.wrong_rows for run in runs):,}",
        ]
        rows.append(cells)
    return markdown([*header, "Largest worker, MB", "Wrong rows"], rows)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of figures, whose first column names the rows."""
    head, *body = (f"| {' | '.join(cells)} |" for cells in [header, *rows])
    return "\n".join([head, "|---" + "|--:" * (len(header) - 1) + "|", *body])


def write_json(file: Path, shape: Shape, results: Results) -> None:
    document = {
        "machine": {
            "cores": len(os.sched_getaffinity(0)),
            "architecture": platform.machine(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "python": platform.python_version(),
        },
        "shape": asdict(shape),
        "contenders": {
            name: {"median_events_per_s": median_rate(runs), "runs": list(map(asdict, runs))}
            for name, runs in results.items()
        },
    }
    file.write_text(json.dumps(document, indent=1) + "\n")
