"""`python -m benchmarks.drain`: inorder alone."""

from pathlib import Path
from typing import Any

import click

from .backlog import published
from .product import Inorder
from .race import Result, race
from .report import describe, table, write_json
from .session import progress, session, shared_options
from .workloads import WORKLOADS
from .workloads.model import Shape


@click.command(context_settings={"show_default": True})
@click.option("--workload", default="bundled", type=click.Choice(list(WORKLOADS)))
@click.option("--runs", default=1, type=click.IntRange(1))
@click.option("--json", "json_file", type=click.Path(path_type=Path), help="Write results here.")
@shared_options
def main(
    workload: str,
    runs: int,
    json_file: Path | None,
    processors: int,
    sinks: int,
    timeout: float,
    **knobs: Any,
) -> None:
    """Drain a backlog with inorder, time it and check every table. Fails if a row is wrong."""
    shape = Shape(**knobs)
    results: list[Result] = []
    with session(WORKLOADS[workload]) as bench:
        for _ in range(runs):
            with published(bench.dataset(shape), bench.services) as backlog:
                progress("Draining")
                folder = bench.new_folder("inorder")
                results.append(race(Inorder(processors, sinks), backlog, folder, timeout))
            click.echo(describe("inorder", results[-1]))
        if runs > 1:
            click.echo(table({"inorder": results}))
        if json_file:
            write_json(json_file, shape, {"inorder": results})
        if any(result.wrong_rows for result in results):
            raise click.ClickException(f"Some rows are wrong. The logs are in {bench.folder}")


if __name__ == "__main__":
    main()
