"""`python -m benchmarks.compare`: inorder, its peers and the limit, by turns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from inorder.schemas.errors import InorderError

from . import limit
from .backlog import Backlog, published
from .chart import chart
from .peers import PEERS
from .product import Inorder
from .race import Contender, Result, race
from .report import describe, table, write_json
from .session import Session, progress, session, shared_options
from .workloads.bundled import BUNDLED
from .workloads.model import Shape

NAMES = ["inorder", "limit", *PEERS]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--runs", default=5, type=click.IntRange(1), help="Runs of each contender.")
@click.option("--once", multiple=True, type=click.Choice(NAMES), help="Add one run of this one.")
@click.option(
    "--out",
    default="build/compare",
    type=click.Path(path_type=Path),
    help="Where to write, without .json and .svg.",
)
@shared_options
def main(
    names: Sequence[str],
    runs: int,
    once: Sequence[str],
    out: Path,
    processors: int,
    sinks: int,
    timeout: float,
    **knobs: Any,
) -> None:
    """Drain one backlog with each of the contenders named (by default, all) and check its tables.

    The files are written after every run, so an interrupted comparison keeps what it has.
    """
    shape = Shape(**knobs)
    turns = dict.fromkeys(names or NAMES, runs) | dict.fromkeys(once, 1)
    contenders: dict[str, Contender] = {"inorder": Inorder(processors, sinks), **PEERS}
    results: dict[str, list[Result]] = {}
    out.parent.mkdir(parents=True, exist_ok=True)
    with session(BUNDLED) as bench:
        for name in PEERS.keys() & turns:
            PEERS[name].runtime.command()  # builds it now, not between runs
        for lap in range(runs):
            due = [name for name, count in turns.items() if lap < count]
            for events, group in _by_backlog(due, lap, shape.events).items():
                dataset = bench.dataset(replace(shape, events=events))
                with published(dataset, bench.services) as backlog:
                    for name in group:
                        progress(f"Run {lap + 1} of {turns[name]}: {name}")
                        try:
                            result = _run(name, contenders, backlog, bench, timeout)
                        except InorderError as error:
                            click.echo(f"{name} failed: {error}", err=True)
                            continue
                        click.echo(describe(name, result))
                        results.setdefault(name, []).append(result)
                        write_json(Path(f"{out}.json"), shape, results)
                        Path(f"{out}.svg").write_text(chart(results))
        click.echo(table(results))
        if failed := [name for name, count in turns.items() if len(results.get(name, [])) < count]:
            raise InorderError(f"Runs of {', '.join(failed)} failed. Logs are in {bench.folder}")
        if any(run.wrong_rows for run in results.get("inorder", [])):
            raise InorderError(f"inorder got rows wrong. Logs are in {bench.folder}")


def _by_backlog(names: Sequence[str], lap: int, events: int) -> dict[int, list[str]]:
    """Contenders by the size of their backlog, in an order that shifts with each lap."""
    groups: dict[int, list[str]] = {}
    for index in range(len(names)):
        name = names[(index + lap) % len(names)]
        most = PEERS[name].max_events if name in PEERS else None
        groups.setdefault(min(events, most or events), []).append(name)
    return groups


def _run(
    name: str,
    contenders: Mapping[str, Contender],
    backlog: Backlog,
    bench: Session,
    timeout_s: float,
) -> Result:
    if name == "limit":
        return limit.load(backlog.dataset, bench.services, timeout_s)
    return race(contenders[name], backlog, bench.new_folder(name), timeout_s)


if __name__ == "__main__":
    main()
