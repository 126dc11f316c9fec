"""A workload's events, its Kafka records and its expected tables, as files in a folder."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from filelock import FileLock

from inorder.stack.install import cache_folder

from .report import progress
from .workloads.dice import Dice
from .workloads.model import Events, Shape, Table, Topic, Workload

CHUNK = 250_000  # events made, and later published, at a time
LATEST_S = 300
HORIZON = datetime(2026, 2, 28, 23, 45, tzinfo=UTC)
"""Only the closing events pass it. They also pass midnight, so they have a day of their own."""
MARGIN = timedelta(minutes=30)
CACHE = cache_folder() / "benchmarks"


@dataclass(frozen=True)
class Dataset:
    """Everything about a backlog but the broker."""

    workload: Workload
    shape: Shape
    folder: Path
    tables: Sequence[Table]

    def arrivals(self, topic: Topic) -> pl.LazyFrame:
        """The topic's events in arrival order, with `is_repeat` on each."""
        return pl.scan_parquet(self.folder / topic.stream / "events-*")

    def records(self, topic: Topic) -> Iterator[pl.DataFrame]:
        return map(pl.read_parquet, sorted((self.folder / topic.stream).glob("records-*")))

    @property
    def events(self) -> Events:
        return {
            topic.stream: self.arrivals(topic).filter(is_repeat=False).drop("is_repeat")
            for topic in self.workload.topics
        }


def cached(workload: Workload, shape: Shape, cache: Path = CACHE) -> Dataset:
    """Generate the dataset, unless this version of the code already has."""
    sources = [Path(__file__), *sorted((Path(__file__).parent / "workloads").glob("*.py"))]
    recipe = [repr(shape), pl.__version__, *(file.read_text() for file in sources)]
    digest = hashlib.sha256("".join(recipe).encode()).hexdigest()[:8]
    folder = cache / f"{workload.name}-{shape.events}-{digest}"
    dataset = Dataset(workload, shape, folder, [])
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            progress(f"Generating {shape.events:,} events into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            _generate(dataset)
            (folder / "complete").touch()
    tables = workload.oracle(dataset.events, HORIZON)
    stored = [replace(t, rows=pl.scan_parquet(folder / f"{t.name}.parquet")) for t in tables]
    return replace(dataset, tables=stored)


def _generate(dataset: Dataset) -> None:
    shape, folder = dataset.shape, dataset.folder
    start = HORIZON - MARGIN - timedelta(seconds=shape.events // shape.per_second)
    for topic in dataset.workload.topics:
        (files := folder / topic.stream).mkdir(parents=True)
        for number, chunk in enumerate(arrivals(dataset.workload, topic, shape, start)):
            events = chunk.drop("arrival_ms")
            events.write_parquet(files / f"events-{number:06}.parquet", compression="lz4")
            records = topic.records(events.drop("is_repeat"))
            records.write_parquet(files / f"records-{number:06}.parquet", compression="lz4")
    for table in dataset.workload.oracle(dataset.events, HORIZON):
        table.rows.sink_parquet(folder / f"{table.name}.parquet", compression="lz4")


def arrivals(
    workload: Workload, topic: Topic, shape: Shape, start: datetime
) -> Iterator[pl.DataFrame]:
    """Chunks in order of `arrival_ms`. Records still on their way at the end join a later one."""
    dice, shares = Dice(f"{shape.seed} {topic.stream}"), sum(t.share for t in workload.topics)
    count, start_ms = shape.events * topic.share // shares, int(start.timestamp() * 1000)

    def slot_ms(slot: pl.Expr) -> pl.Expr:
        return slot * shares * 1000 // (topic.share * shape.per_second) + start_ms

    on_the_way: list[pl.DataFrame] = []
    for first in range(0, count, CHUNK):
        size = min(CHUNK, count - first)
        drawn = topic.draw(dice, shape, first, size)
        event_ms = drawn.select(slot_ms(pl.col("slot")) + pl.col("after_ms")).to_series()
        if "event_id" not in drawn.columns:
            drawn = drawn.with_columns(
                event_id=dice.uuids(size, None if shape.random_ids else event_ms)
            )
        events = drawn.drop("slot", "after_ms").with_columns(event_time=as_time(pl.lit(event_ms)))
        events = events.with_columns(pl.col(pl.Duration) + pl.col("event_time"))  # a time after it
        records = pl.concat([*on_the_way, _disorder(events, dice, shape)])
        records = records.sort("arrival_ms", maintain_order=True)
        is_last = first + size == count
        arrived = (pl.col("arrival_ms") < slot_ms(pl.lit(first + size, pl.Int64))) | is_last
        on_the_way = [records.filter(~arrived)]
        yield records.filter(arrived)


def as_time(epoch_ms: pl.Expr) -> pl.Expr:
    return (epoch_ms.cast(pl.Int64) * 1000).cast(pl.Datetime("us", "UTC"))


def _disorder(events: pl.DataFrame, dice: Dice, shape: Shape) -> pl.DataFrame:
    luck = dice.uniform(events.height)
    delay_ms = (
        pl.when(luck < shape.late)
        .then(dice.between(0, LATEST_S * 1000, events.height))
        .when(luck < shape.late + shape.delayed)
        .then(dice.between(1_000, 5_000, events.height))
        .otherwise(0)
    )
    sent = events.with_columns(
        arrival_ms=pl.col("event_time").dt.epoch("ms") + delay_ms, is_repeat=False
    )
    again = sent.filter(dice.uniform(sent.height) < shape.repeated)
    retry_ms = pl.col("arrival_ms") + dice.between(0, 5_000, again.height)
    return pl.concat([sent, again.with_columns(arrival_ms=retry_ms, is_repeat=True)])
