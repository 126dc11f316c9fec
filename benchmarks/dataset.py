"""A workload's events in arrival order, and its expected tables, as files in a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from .workloads.dice import Dice
from .workloads.model import EVENTS_PER_SECOND, Shape, Table, Topic, Workload

CHUNK = 250_000  # events made, and later published, at a time
DELAYED = 0.10
REPEATED = 0.01


@dataclass(frozen=True)
class Dataset:
    """Everything about a backlog but the broker. Only the closing events pass `horizon`."""

    workload: Workload
    shape: Shape
    folder: Path
    horizon: datetime
    tables: Sequence[Table]

    def arrivals(self, topic: Topic) -> list[Path]:
        """Parquet files of the topic's records in arrival order, with `is_repeat` on each."""
        return sorted((self.folder / topic.stream).iterdir())


def generate(workload: Workload, shape: Shape, folder: Path, today: datetime) -> Dataset:
    """Write the events, which all happen before `today` begins, and what they must give."""
    seconds = shape.events // EVENTS_PER_SECOND
    midnight = today.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = midnight - timedelta(hours=2 + seconds // 3600)
    horizon = start + timedelta(seconds=seconds, minutes=30)
    events = {}
    for index, topic in enumerate(workload.topics):
        files = folder / topic.stream
        files.mkdir(parents=True)
        topics = len(workload.topics)
        count = len(range(index, shape.events, topics))
        for number, chunk in enumerate(arrivals(topic, shape, count, start, topics)):
            chunk.drop("arrival_ms").write_parquet(
                files / f"{number:06}.parquet", compression="lz4"
            )
        events[topic.stream] = pl.scan_parquet(files).filter(is_repeat=False).drop("is_repeat")
    tables = [_stored(table, folder) for table in workload.oracle(events, horizon)]
    return Dataset(workload, shape, folder, horizon, tables)


def arrivals(
    topic: Topic, shape: Shape, count: int, start: datetime, topics: int
) -> Iterator[pl.DataFrame]:
    """Chunks in order of `arrival_ms`. Records still on their way at the end join a later one."""
    dice = Dice(f"{shape.seed} {topic.stream}")
    start_ms = int(start.timestamp() * 1000)

    def slot_ms(slot: pl.Expr) -> pl.Expr:
        return slot * topics * 1000 // EVENTS_PER_SECOND + start_ms

    on_the_way: list[pl.DataFrame] = []
    for first in range(0, count, CHUNK):
        size = min(CHUNK, count - first)
        drawn = topic.draw(dice, shape, first, size)
        event_ms = drawn.select(slot_ms(pl.col("slot")) + pl.col("after_ms")).to_series()
        events = drawn.drop("slot", "after_ms").with_columns(
            event_id=dice.uuids(size, None if shape.random_ids else event_ms),
            event_time=event_ms.cast(pl.Datetime("ms", "UTC")).dt.cast_time_unit("us"),
        )
        records = pl.concat([*on_the_way, _disorder(events, dice, shape)])
        records = records.sort("arrival_ms", maintain_order=True)
        is_last = first + size == count
        arrived = (pl.col("arrival_ms") < slot_ms(pl.lit(first + size, pl.Int64))) | is_last
        on_the_way = [records.filter(~arrived)]
        yield records.filter(arrived)


def _disorder(events: pl.DataFrame, dice: Dice, shape: Shape) -> pl.DataFrame:
    luck = dice.uniform(events.height)
    delay_ms = (
        pl.when(luck < shape.late)
        .then(dice.between(0, 300_000, events.height))
        .when(luck < shape.late + DELAYED)
        .then(dice.between(1_000, 5_000, events.height))
        .otherwise(0)
    )
    sent = events.with_columns(
        arrival_ms=pl.col("event_time").dt.epoch("ms") + delay_ms, is_repeat=False
    )
    again = sent.filter(dice.uniform(sent.height) < REPEATED)
    retry_ms = pl.col("arrival_ms") + dice.between(0, 5_000, again.height)
    return pl.concat([sent, again.with_columns(arrival_ms=retry_ms, is_repeat=True)])


def _stored(table: Table, folder: Path) -> Table:
    """The same table, computed once instead of at each use."""
    file = folder / f"{table.name}.parquet"
    table.rows.sink_parquet(file, compression="lz4")
    return replace(table, rows=pl.scan_parquet(file))
