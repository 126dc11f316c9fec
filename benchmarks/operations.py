"""`python -m benchmarks.operations`: one large drain, then reads and commands on its tables."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import click
import polars as pl

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.schemas import Settings
from inorder.stack.process import Process

from .backlog import new_namespace, published
from .dataset import Dataset
from .live import await_flow, play, schedules
from .meters import peak_mb
from .product import Deployment, Inorder, running
from .race import drain
from .reads import Read, time_reads
from .report import describe, markdown
from .session import Session, progress, session
from .workloads.bundled import BUNDLED
from .workloads.model import Shape

SAMPLES = 5_000  # keys to read, drawn from the events: a popular friend is read more often


@click.command(context_settings={"show_default": True})
@click.option("--events", default=Shape.events, type=click.IntRange(20_000))
@click.option("--rate", default=20_000, type=click.IntRange(100), help="Live events a second.")
@click.option("--seconds", default=15.0, type=click.FloatRange(1), help="Of reads under load.")
@click.option("--timeout", default=1800.0, help="Seconds that the drain may take.")
def main(events: int, rate: int, seconds: float, timeout: float) -> None:
    """Time a drain, `publish`, reads under live load, `rebuild` and `audit`. Checks them all."""
    with session(BUNDLED) as bench, published(bench.dataset(Shape(events)), bench.services) as log:
        progress("Draining")
        folder = bench.new_folder("inorder")
        result = drain(Inorder().enter(log, folder), log, timeout)
        progress(describe("Drain", result))
        if result.wrong_rows:
            raise click.ClickException(f"Some rows are wrong. The logs are in {folder}")
        largest_mb = max(result.peak_mb.values())
        rows = [_row("Drain", events, result.seconds, largest_mb), *_publish(bench, log.dataset)]
        deployment = Deployment.of(log, folder)
        reads, stored = _read_under_load(deployment, log.dataset, rate, seconds)
        # The first audit vouches for the live traffic, and the second for the rebuild.
        audit = _timed("`audit`", deployment.command("audit"), stored)
        rows += [audit, _timed("`rebuild`", deployment.command("rebuild"), stored)]
        deployment.command("audit").run()
    click.echo(markdown(["Operation", "Events", "Seconds", "Events/s", "Peak memory, MB"], rows))
    header = [f"Read, beside {rate:,} events/s", "Reads", "p50, ms", "p99, ms", "Max, ms"]
    click.echo(f"\n{markdown(header, reads)}")


def _publish(bench: Session, dataset: Dataset) -> Iterator[list[str]]:
    """The reservations as files, into a namespace of their own."""
    folder = bench.new_folder("dataset")
    deployment = Deployment(bench.services, new_namespace(), bench.new_folder("inorder"))
    deployment.command("migrate").run()
    topics = Topics(Cluster(Settings.from_variables(deployment.environment)))
    topic = topics.find(f"{deployment.namespace}.reservations")
    events = (
        pl.scan_parquet(dataset.arrivals(BUNDLED.topics[0]))
        .filter(is_repeat=False)
        .drop("is_repeat")
        .with_columns(pl.col("event_time").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"))
    )
    count = events.select(pl.len()).collect().item()
    events.sink_ndjson(folder / "events.jsonl")
    events.sink_csv(folder / "events.csv")
    for number, (name, suffix) in enumerate([("JSON Lines", "jsonl"), ("CSV", "csv")], 1):
        command = deployment.command("publish", "reservations", str(folder / f"events.{suffix}"))
        yield _timed(f"`publish`, {name}", command, count)
        if (found := sum(topics.ends(topic).values())) != number * count:
            raise click.ClickException(f"Kafka holds {found:,} records, not {number * count:,}.")


def _read_under_load(
    deployment: Deployment, dataset: Dataset, rate: int, seconds: float
) -> tuple[list[list[str]], int]:
    """A row for each kind of read, and how many events are stored afterwards."""
    progress("Reading under load")
    settle_s = 7  # until the first reorder window has closed
    with (
        running(deployment.workers()) as workers,
        ThreadPoolExecutor() as threads,
        ProcessPoolExecutor(1, get_context("spawn")) as reader,  # away from the senders' GIL
    ):
        reads = list(_reads(dataset))
        plan = [list(schedule) for schedule in schedules(rate, settle_s + seconds)]
        reader.submit(int).result()
        await_flow(deployment, workers)
        senders = play(threads, deployment, list(plan), time.time())
        time.sleep(settle_s)
        place = deployment.services.database, deployment.namespace
        timings = reader.submit(time_reads, *place, reads, seconds).result()
        closers = len(BUNDLED.topics) * dataset.shape.partitions
        stored = dataset.shape.events + closers + sum(sender.result() for sender in senders)
        deployment.command("wait", "--timeout", "300").run()
    deployment.expect_stored(stored)
    rows = []
    for read, ms in zip(reads, map(pl.Series, timings), strict=True):
        figures = (f"{ms.quantile(share):.2f}" for share in (0.5, 0.99, 1))
        rows.append([read.name, f"{len(ms):,}", *figures])
    return rows, stored


def _reads(dataset: Dataset) -> Iterator[Read]:
    """Live traffic only adds, so the oracle gives the least that each answer can be."""
    tables = {table.name: table.rows for table in dataset.tables}

    def sample(history: str, key: str) -> pl.LazyFrame:
        return tables[history].select(pl.col(key).sample(SAMPLES, seed=1))

    def cases(keys: pl.LazyFrame, least: pl.LazyFrame) -> Sequence[tuple[str, int]]:
        joined = keys.join(least, keys.collect_schema().names(), "left", maintain_order="left")
        return joined.fill_null(0).collect().rows()

    friends = sample("friend_calls_history", "friend")
    query = "SELECT calls FROM friend_call_counts WHERE friend = %s"
    yield Read("One friend's total", query, cases(friends, tables["friend_call_counts"]))
    keys = sample("reservations_history", "reservation_id").with_columns(least=1)
    query = "SELECT 1, * FROM reservations WHERE reservation_id = %s"
    yield Read("One reservation's state", query, keys.collect().rows())
    newest = tables["friend_calls_history"].select(pl.max("event_time")).collect().item()
    since = newest - timedelta(hours=1)
    for name in ("friend_calls_1m", "friend_calls_5m"):
        hour = tables[name].filter(pl.col("window_start") >= since)
        query = f"SELECT calls, * FROM {name} WHERE friend = %s AND window_start >= '{since}'"
        least = hour.group_by("friend").agg(pl.sum("calls"))
        yield Read(f"One friend's last hour of `{name}`", query, cases(friends, least))


def _timed(name: str, command: Process, events: int) -> list[str]:
    """The whole command, with its start-up."""
    progress(f"Running {name}")
    began, most_mb = time.monotonic(), 0.0
    with running([command]):
        while command.running:
            most_mb = max(most_mb, peak_mb(command))
            time.sleep(0.01)
    if command.returncode:
        raise command.failure()
    return _row(name, events, time.monotonic() - began, most_mb)


def _row(name: str, events: int, seconds: float, most_mb: float) -> list[str]:
    return [name, f"{events:,}", f"{seconds:.1f}", f"{events / seconds:,.0f}", f"{most_mb:,.0f}"]


if __name__ == "__main__":
    main()
