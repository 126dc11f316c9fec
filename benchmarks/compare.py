"""`python -m benchmarks.compare`: inorder and its peers drain one backlog, by turns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import click

from inorder.schemas.errors import InorderError

from . import limit
from .backlog import published
from .check import expect_right
from .dataset import cached
from .peers import PEERS, Peer
from .product import Inorder, at_commit
from .race import Contender, Result, describe, figures, race, rate
from .report import Row, progress, report, save
from .session import command, session
from .workloads.bundled import BUNDLED
from .workloads.model import Shape
from .workloads.nexmark import NEXMARK, NEXMARK_SHAPE

_FLINK = Peer("flink", {"GRACE_SECONDS": "4"})  # the watermark of Flink's own Nexmark
JOBS = {
    "bundled": (BUNDLED, Shape(), PEERS),
    "nexmark": (
        NEXMARK,
        NEXMARK_SHAPE,
        {"flink": _FLINK, "flink-without-history": replace(_FLINK, keeps_history=False)},
    ),
}


@command
@click.argument("names", nargs=-1)
@click.option("--job", default="bundled", type=click.Choice(list(JOBS)))
@click.option("--events", type=click.IntRange(20_000), help="1M, or 2M of Nexmark, unless given.")
@click.option("--runs", default=1, type=click.IntRange(1), help="Runs of each contender.")
@click.option("--once", multiple=True, metavar="NAME", help="Add one run of this contender.")
@click.option("--timeout", default=600.0, help="Seconds that one run may take.")
def main(
    names: Sequence[str],
    job: str,
    events: int | None,
    runs: int,
    once: Sequence[str],
    timeout: float,
) -> None:
    """Drain one backlog with each of NAMES, and check every row.

    The contenders are inorder, inorder@COMMIT, limit, and the job's peers: hand-written,
    kafka-streams and flink, or for Nexmark flink and flink-without-history. By default, inorder
    and the peers run. The JSON is written after every run, so an interruption loses only one.
    """
    workload, shape, peers = JOBS[job]
    turns = dict.fromkeys(names or ["inorder", *peers], runs) | dict.fromkeys(once, 1)
    contenders = {name: _contender(name, peers) for name in turns}
    dataset = cached(workload, replace(shape, events=events or shape.events))
    title, failures = f"{job}-{dataset.shape.events}", []
    results: dict[str, list[Result]] = {name: [] for name in turns}
    with session() as bench, published(dataset, bench.services) as backlog:
        for lap in range(runs):
            due = [name for name, count in turns.items() if lap < count]
            for name in due[lap % len(due) :] + due[: lap % len(due)]:
                try:
                    if contender := contenders[name]:
                        result = race(contender, dataset, backlog, bench.new_folder(), timeout)
                    else:
                        result = limit.load(dataset, bench.services)
                except InorderError as error:
                    progress(f"{name} failed: {error}")
                    failures.append(name)
                    backlog.clear()
                    continue
                describe(name, result)
                results[name].append(result)
                save(title, _rows(results), results)
        report(title, _rows(results), results)
        if failures:
            raise InorderError(f"Runs of {', '.join(failures)} failed.")
        expect_right(v for each in results.values() for run in each for v in run.verdicts)


def _contender(name: str, peers: Mapping[str, Peer]) -> Contender | None:
    """None stands for the limit. What needs building is built now, not between runs."""
    try:
        if name in peers:
            peers[name].command()
            return peers[name]
        if name.startswith("inorder@"):
            return at_commit(name.removeprefix("inorder@"))
    except InorderError as error:
        raise click.ClickException(str(error)) from error
    if name not in ("inorder", "limit"):
        known = ", ".join(["inorder", "inorder@COMMIT", "limit", *peers])
        raise click.UsageError(f"{name!r} is no contender; choose from {known}.")
    return Inorder() if name == "inorder" else None


def _rows(results: Mapping[str, Sequence[Result]]) -> list[Row]:
    rows: list[Row] = []
    for name, runs in results.items():
        if runs:
            ours = results.get("inorder")
            ratio = {"inorder's rate is": f"{rate(ours) / rate(runs):.2f}x"} if ours else {}
            rows.append({"Contender": name, **figures(runs), **ratio})
    return rows


if __name__ == "__main__":
    main()
