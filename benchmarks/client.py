"""`python -m benchmarks.client`: the client and `inorder publish` beside raw confluent-kafka."""

import asyncio
import sys
import time
from collections.abc import Callable
from os import environ
from pathlib import Path
from statistics import median

import click
import polars as pl
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from inorder.broker.clients import Cluster
from inorder.producers import AsyncProducer, Producer
from inorder.producers.timeline import Timeline
from inorder.schemas import Settings
from inorder.schemas.bundled import ReservationEvent, reservations
from inorder.stack.process import Process

from .meters import run_for_peak_mb
from .report import report
from .session import session

PARTITIONS = 8
ASYNC_BATCH = 1_000
RAW = "confluent-kafka, ready bytes"


class Contenders:
    """Each method sends the same events once, and returns when Kafka has acknowledged them."""

    def __init__(self, settings: Settings, count: int, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.topic = reservations.source_topic(settings.namespace)
        self.mappings = [
            {"reservation_id": str(n // 2), "user_id": f"user{n % 1000}", "action": "register"}
            for n in range(count)
        ]
        self.events = [ReservationEvent.model_validate(fields) for fields in self.mappings]
        timeline = Timeline()
        self.records = [timeline.encode(reservations, event)[1] for event in self.events]
        lines = folder / "events.jsonl"
        lines.write_bytes(b"\n".join(record.value for record in self.records))
        table = pl.read_ndjson(lines)
        table.write_csv(folder / "events.csv")
        table.write_json(folder / "events.json")
        table.write_parquet(folder / "events.parquet")
        self.peak_mb = 0.0

    def raw(self) -> None:
        """With the same guarantees as the client: idempotent, acks=all, failures reported."""
        failures: list[object] = []
        reporting = {"on_delivery": lambda error, _: failures.append(error)}
        producer = Cluster(self.settings).producer(
            {"delivery.report.only.error": True, **reporting}
        )
        for value, key, _, _ in self.records:
            while True:
                try:
                    producer.produce(self.topic, value, key)
                    break
                except BufferError:
                    producer.poll(0.01)
        if producer.flush(60) or failures:
            raise click.ClickException("The raw producer did not deliver everything.")

    def send(self, *, mappings: bool) -> None:
        with Producer(self.settings) as producer:
            for event in self.mappings if mappings else self.events:
                producer.send(reservations, event)

    async def send_batches(self) -> None:
        async with AsyncProducer(self.settings) as producer:
            for start in range(0, len(self.records), ASYNC_BATCH):
                await producer.send_records(reservations, self.records[start : start + ASYNC_BATCH])

    def publish(self, suffix: str) -> None:
        file = self.folder / f"events.{suffix}"
        command = [sys.executable, "-m", "inorder.cli", "publish", "reservations", str(file)]
        variables = {**environ, **self.settings.variables()}
        child = Process("publish", command, self.folder / "publish.log", env=variables)
        self.peak_mb = run_for_peak_mb(child)

    def by_name(self) -> dict[str, Callable[[], None]]:
        return {
            RAW: self.raw,
            "`Producer.send`, model instances": lambda: self.send(mappings=False),
            "`Producer.send`, mappings without ID or time": lambda: self.send(mappings=True),
            "`AsyncProducer.send_records`, 1,000 a call": lambda: asyncio.run(self.send_batches()),
            "`inorder publish`, JSON Lines": lambda: self.publish("jsonl"),
            "`inorder publish`, CSV": lambda: self.publish("csv"),
            "`inorder publish`, JSON": lambda: self.publish("json"),
            "`inorder publish`, Parquet": lambda: self.publish("parquet"),
        }


def stored(cluster: Cluster, topic: str) -> int:
    with cluster.consumer("benchmark") as consumer:
        partitions = (TopicPartition(topic, number) for number in range(PARTITIONS))
        return sum(consumer.get_watermark_offsets(p, timeout=10)[1] for p in partitions)


@click.command()
@click.option("--events", default=300_000, show_default=True)
@click.option("--runs", default=3, show_default=True)
@click.option("--only", default="", help="Only contenders whose name holds this text.")
def main(events: int, runs: int, only: str) -> None:
    """Times include connecting and, for `inorder publish`, starting Python."""
    bench = click.get_current_context().with_resource(session())
    settings = bench.settings
    cluster = Cluster(settings)
    admin, topic = cluster.admin(), reservations.source_topic(settings.namespace)
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    rates: dict[str, list[float]] = {}
    peaks: dict[str, str] = {}
    contenders = Contenders(settings, events, bench.new_folder())
    contenders.send(mappings=False)  # warms the broker
    chosen = [(n, run) for n, run in contenders.by_name().items() if only in n or n == RAW]
    for name, run in chosen * runs:
        before, started, contenders.peak_mb = stored(cluster, topic), time.perf_counter(), 0
        run()
        rates.setdefault(name, []).append(events / (time.perf_counter() - started))
        peaks[name] = f"{contenders.peak_mb:,.0f}" if contenders.peak_mb else ""
        if (added := stored(cluster, topic) - before) != events:
            raise click.ClickException(f"{name} stored {added:,} of {events:,} events.")
    rows = [
        {
            "Sender": name,
            "Events/s": f"{median(found):,.0f}",
            "Share of raw": f"{median(found) / median(rates[RAW]):.0%}",
            "Peak memory, MB": peaks[name],
        }
        for name, found in rates.items()
    ]
    report("client", rows, rates)


if __name__ == "__main__":
    main()
