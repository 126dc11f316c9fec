"""`python -m benchmarks.features`: each kind of table and of input, beside the bundled job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from inorder.schemas.errors import InorderError

from .backlog import published
from .check import expect_right
from .dataset import cached
from .product import ROOT, Inorder
from .race import Result, describe, figures, race, rate
from .report import Row, progress, report, save
from .session import command, session
from .workloads.bundled import BUNDLED
from .workloads.formats import FORMATS, registry
from .workloads.model import Shape, Workload
from .workloads.orders import ORDERS
from .workloads.variants import DAYLONG, KINDS

Case = tuple[Workload, Mapping[str, Any]]
"""A workload, and how its shape differs from the usual."""

GROUPS: dict[str, dict[str, Case]] = {
    "tables": {workload.name: (workload, {}) for workload in KINDS},
    "formats": {workload.name: (workload, {}) for workload in FORMATS},
    "shapes": {
        "64-partitions": (BUNDLED, {"partitions": 64}),
        "one-key": (BUNDLED, {"keys": 1, "friends": 1}),
        "random-ids": (BUNDLED, {"random_ids": True}),
        "fifth-late": (BUNDLED, {"late": 0.2}),
        "orders": (ORDERS, {}),
        "daylong": (DAYLONG, {}),
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


@command
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *CASES]), metavar="[NAMES]...")
@click.option("--events", default=Shape.events, type=click.IntRange(20_000), help="In each case.")
@click.option("--runs", default=1, type=click.IntRange(1), help="Of each case.")
@click.option("--timeout", default=600.0, help="Seconds that one run may take.")
def main(names: Sequence[str], events: int, runs: int, timeout: float) -> None:
    """Drain a backlog for each of NAMES, which are cases or the groups tables, formats and shapes.

    The bundled job runs first and last, after a run that warms the servers and is not counted.
    """
    names = names or ["tables", "formats"]
    chosen = [case for name in names for case in GROUPS.get(name, [name])]
    datasets = {n: cached(CASES[n][0], replace(Shape(events), **CASES[n][1])) for n in chosen}
    usual, title, failures = cached(BUNDLED, Shape(events)), f"features-{'-'.join(names)}", []
    with session() as bench, registry() as url, published(usual, bench.services) as yardstick:
        path = os.pathsep.join([*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(ROOT)])
        inorder = Inorder({"INORDER_SCHEMA_REGISTRY": url, "PYTHONPATH": path})

        def bundled() -> Result:
            result = race(inorder, usual, yardstick, bench.new_folder(), timeout)
            describe("bundled", result)
            return result

        bundled()
        results = {"bundled": [bundled()]}
        for name, dataset in datasets.items():
            try:
                with published(dataset, bench.services) as backlog:
                    folders = (bench.new_folder() for _ in range(runs))
                    results[name] = [
                        race(inorder, dataset, backlog, each, timeout) for each in folders
                    ]
                describe(name, results[name][-1])
            except InorderError as error:
                progress(f"{name} failed: {error}")
                failures.append(name)
            save(title, _rows(results), results)
        results["bundled"].append(bundled())
        report(title, _rows(results), results)
        if failures:
            raise InorderError(f"{', '.join(failures)} failed.")
        expect_right(v for each in results.values() for run in each for v in run.verdicts)


def _rows(results: Mapping[str, Sequence[Result]]) -> list[Row]:
    usual = rate(results["bundled"])
    return [
        {"Case": name, "Of bundled": f"{rate(runs) / usual:.0%}", **figures(runs)}
        for name, runs in results.items()
    ]


if __name__ == "__main__":
    main()
