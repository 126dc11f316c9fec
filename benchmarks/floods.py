"""`python -m benchmarks.floods`: what the worst traffic costs, against normal traffic.

Each workload's floods follow one another into the same tables, each drained by new workers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import click
import polars as pl

from inorder.operations.waiting import backlogs
from inorder.schemas import Settings

from .backlog import SLICE, new_namespace, plain_producer, rendered
from .check import check
from .dataset import generate
from .meters import Meters
from .product import Deployment, running
from .race import cpu_us_per_event
from .report import markdown
from .session import Session, progress, session
from .workloads import WORKLOADS
from .workloads.dice import Dice
from .workloads.floods import FLOODS, Flood, anew, spoiled
from .workloads.model import Shape, Topic, Workload


@dataclass(frozen=True)
class Cost:
    cpu_us: Mapping[str, float]  # per record, by stage
    peak_mb: float

    @property
    def total_us(self) -> float:
        return sum(self.cpu_us.values())


@click.command(context_settings={"show_default": True})
@click.option("--events", default=200_000, type=click.IntRange(20_000), help="In each flood.")
@click.option("--only", multiple=True, help="Run just the floods with this text in their name.")
@click.option("--timeout", default=900.0, help="Seconds that one flood may take.")
def main(events: int, only: Sequence[str], timeout: float) -> None:
    """Measure CPU over all stages, and memory, in each flood. Fails if a row is wrong."""
    rows = []
    with session(WORKLOADS["bundled"]) as bench:
        for name, (normal, *others) in FLOODS.items():
            chosen = [
                f for f in others if any(text in f"{name}: {f.name}" for text in only or [""])
            ]
            floods = [normal, *chosen]
            costs = list(_run(bench, WORKLOADS[name], floods, events, timeout)) if chosen else []
            rows += [
                [
                    f"{name}: {flood.name}",
                    f"{cost.total_us:.1f}",
                    f"{cost.total_us / costs[0].total_us:.1f}",
                    f"{cost.peak_mb:,.0f}",
                    f"{cost.peak_mb / costs[0].peak_mb:.1f}",
                ]
                for flood, cost in zip(floods, costs, strict=False)
            ]
    header = ["Traffic", "CPU per record, µs", "Times normal", "Largest worker, MB"]
    click.echo(markdown([*header, "Times normal"], rows))


def _run(
    bench: Session, workload: Workload, floods: Sequence[Flood], events: int, timeout_s: float
) -> Iterator[Cost]:
    today, folder = datetime.now(UTC), bench.new_folder("inorder")
    first_day = today - timedelta(days=len(floods))
    dataset = generate(workload, Shape(events), bench.new_folder("dataset"), first_day)
    deployment = Deployment(bench.services, new_namespace(), folder, workload.settings)
    deployment.command("migrate", "--partitions", str(Shape.partitions)).run()
    valid: dict[str, list[pl.DataFrame]] = {topic.stream: [] for topic in workload.topics}
    dice, bad = Dice("floods"), 0
    for day, flood in enumerate(floods):
        records = 0
        for topic in workload.topics:
            usual = pl.read_parquet(dataset.arrivals(topic)).drop("is_repeat")
            sent = flood.make(usual, dice, timedelta(days=day))
            closing_time = pl.lit(dataset.horizon + timedelta(days=day))
            closers = anew(usual.head(Shape.partitions), dice, closing_time)
            _publish(deployment, topic, sent, closers, flood.is_bad)
            valid[topic.stream] += [closers] if flood.is_bad else [sent, closers]
            records += sent.height
        bad += records * flood.is_bad
        cost = _drain(deployment, workload, records, timeout_s, flush=flood is floods[-1])
        stages = ", ".join(f"{stage} {used:.1f}" for stage, used in cost.cpu_us.items())
        progress(f"{flood.name}: {cost.peak_mb:.0f} MB; CPU per record, µs: {stages}")
        yield cost
    distinct = {stream: pl.concat(frames).unique().lazy() for stream, frames in valid.items()}
    with deployment.connect() as connection:
        for table in workload.oracle(distinct, today):
            if (verdict := check(connection, deployment.namespace, table)).wrong_rows:
                raise click.ClickException(f"{verdict}. The logs are in {folder}")
    if (dead := deployment.count("dead_letters")) != bad:
        raise click.ClickException(f"{bad:,} records were bad, but {dead:,} are dead letters.")


def _publish(
    deployment: Deployment, topic: Topic, events: pl.DataFrame, closers: pl.DataFrame, is_bad: bool
) -> None:
    producer, name = plain_producer(deployment.services), f"{deployment.namespace}.{topic.stream}"
    producer.list_topics(name)
    records = rendered(topic, events)
    for part in (spoiled(records) if is_bad else records).iter_slices(SLICE):
        for key, value in part.iter_rows():
            producer.produce(name, value, key)
        producer.flush()
    for partition, (key, value) in enumerate(rendered(topic, closers).iter_rows()):
        producer.produce(name, value, key, partition=partition)
    producer.flush()


def _drain(
    deployment: Deployment, workload: Workload, records: int, timeout_s: float, *, flush: bool
) -> Cost:
    """Measure until only the closing events are left. With `flush`, then wait for those too."""
    closers = len(workload.topics) * Shape.partitions
    waiting = backlogs(Settings.from_variables(deployment.environment))
    next(waiting)
    workers = deployment.workers()
    meters = Meters(deployment.services, workers, timeout_s)
    with running(workers):
        first = meters.await_first_read()
        while next(waiting) > closers:
            meters.raise_if_stuck()
        cpu_us = cpu_us_per_event(first, meters.read(), records)
        del cpu_us["harness"]
        peak_mb = max(meters.peak_mb().values())
        for _ in waiting if flush else ():
            meters.raise_if_stuck()
    return Cost(cpu_us, peak_mb)


if __name__ == "__main__":
    main()
