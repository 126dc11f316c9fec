"""Seeded traffic for the streams in `streams.py`, and the mixed clients that publish it."""

import threading
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, repeat
from pathlib import Path

import polars as pl
from confluent_kafka import Producer

START_MS = 1_700_000_000_000
TICK_MS = 50
"""Event times are multiples of this, so that some tie and the ID has to decide."""
PAUSE_S, TRICKLE = 0.1, 4
KINDS = ["named", "friend_added", "friend_removed", "servant_acquired"]
STEPS = ["placed", "paid", "shipped", "returned"]
KEYS = {
    "reservations": "reservation_id",
    "friend-calls": "caller_id",
    "user-activity": "user_id",
    "orders": "order_id",
    "payments": "order_ref",
}
STREAMS = str(Path(__file__).with_name("streams.py"))
REDECLARED = str(Path(__file__).with_name("redeclared.py"))

# They disagree about a key's partition, as clients in different languages do.
CLIENTS = [
    {"compression.type": "lz4", "partitioner": "murmur2_random"},
    {"compression.type": "snappy", "partitioner": "consistent_random"},
    {"compression.type": "zstd", "partitioner": "murmur2_random"},
    {"compression.type": "gzip", "partitioner": "fnv1a_random"},
]


def moment(epoch_ms):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=epoch_ms)


class Traffic:
    """`events` has each stream's distinct valid events, and `broken` the records to be refused.

    `records` is what gets published, in order: about one in twenty is a repeat, and one in ten is
    delayed, a tenth of those by as much as ten minutes. `stragglers` follow once those are applied:
    one record in fifty, and the first few again. So, however the timing falls, keys need repairs.
    `settled` has every record from before `settled_ms`. They go first, so that they can be pruned.
    """

    def __init__(self, seed, size, span_s):
        self._salts = count(seed * 1000)
        self._size = size = -(-size // len(KEYS))
        n, roll = pl.int_range(size), self._roll
        users = 50 + size // 100
        step = pl.when(roll(10) == 0).then(roll(4)).otherwise(n // 100 % 4)
        fields = {
            "reservations": {
                "reservation_id": pl.format("r{}", n // 3 + roll(200)),
                "user_id": pl.format("u{}", roll(users)),
                "action": pl.lit(pl.Series(["register", "cancel"])).gather(roll(2)),
            },
            "friend-calls": {
                "friend": pl.format("ステンノ{}", 200 // (1 + roll(200))),
                "caller_id": pl.format("c{}", roll(users)),
            },
            "user-activity": {
                "user_id": pl.format("u{}", roll(users)),
                "kind": pl.lit(pl.Series(KINDS)).gather(roll(4)),
                "name": pl.format("n{}", n),
            },
            "orders": {
                "order_id": pl.format("o{}", n // 400 * 100 + n % 100),
                "kind": pl.lit(pl.Series(STEPS)).gather(step),
                "amount": roll(1000),
            },
            "payments": {
                "order_ref": pl.format("o{}", n // 400 * 100 + roll(100)),
                "amount": roll(1000),
            },
        }
        time = START_MS + n * span_s * 1000 // size // TICK_MS * TICK_MS
        self.events = {
            stream: pl.select(event_id=self._ids(), event_time=time, **columns)
            for stream, columns in fields.items()
        }
        records = [self._sent(stream, events) for stream, events in self.events.items()]
        everything = pl.concat(records).sort("at", maintain_order=True).drop("at")
        self.settled_ms = START_MS + span_s * 100
        self.broken = everything.filter(~pl.col("value").str.ends_with("}"))
        is_settled = pl.col("time") < self.settled_ms
        self.settled, everything = everything.filter(is_settled), everything.filter(~is_settled)
        orders = self.events["orders"].filter(pl.col("event_time") >= self.settled_ms)["event_id"]
        cut_short = self.broken["value"].str.extract('"event_id":"([^"]*)')
        self.forgettable = orders.filter(~orders.is_in(cut_short.implode())).to_list()
        is_whole, straggles = pl.col("value").str.ends_with("}"), pl.int_range(pl.len()) % 50 == 49
        self.records = everything.filter(~straggles)
        again = self.records.head(40).filter(is_whole)
        self.stragglers = pl.concat([everything.filter(straggles), again])

    def _roll(self, sides):
        return (pl.int_range(self._size).hash(next(self._salts)) % sides).cast(pl.Int64)

    def _ids(self):
        """Distinct UUIDv7s in no order. Decimal digits are hexadecimal ones too."""
        digits = self._roll(10**8).cast(pl.String).str.zfill(8)
        serial = pl.int_range(self._size).cast(pl.String).str.zfill(12)
        return pl.format("{}-0000-7000-8000-{}", digits, serial)

    def _sent(self, stream, events):
        roll, value, time = self._roll, pl.col("value"), pl.col("event_time")
        delay = pl.when(roll(100) == 0).then(roll(600_000)).when(roll(10) == 0).then(roll(3000))
        first = events.select(
            stream=pl.lit(stream),
            key=KEYS[stream],
            value=pl.struct(pl.all()).struct.json_encode(),
            time=time,
            at=time + delay.otherwise(0),
        )
        again = first.with_columns(pl.col("at") + roll(600_000))
        cut_short = again.filter(roll(1000) == 0).with_columns(value.str.head(-1))
        return pl.concat([first, again.filter(roll(20) == 0), cut_short])


class Publisher:
    """Sends the records from a thread: a few at all times, and more as `release` allows."""

    def __init__(self, pipeline, records):
        self._ticks = iter(())
        self._topics = {stream: pipeline.topic(stream) for stream in KEYS}
        self._records = records
        self._failures = []
        patient = {
            "bootstrap.servers": pipeline.settings.kafka,
            "enable.idempotence": True,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 0,
            "topic.metadata.refresh.interval.ms": 2000,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._failures.append(error),
        }
        self._producers = [Producer(patient | client) for client in CLIENTS]
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._trickle, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failed, *_):
        """Unless the run has failed, return once Kafka has acknowledged every record."""
        self._stop.set()
        self._thread.join()
        if failed:
            return
        for producer in self._producers:
            self._send(producer, self._records.height // 2 + 1)
        self._send(self._producers[0], self._records.height)
        unsent = sum(producer.flush(120) for producer in self._producers)
        assert (unsent, self._failures[:1]) == (0, []), "the load could not be published"

    def release(self, share, seconds):
        """Send this share of what is left, evenly. So a slow machine gets no growing backlog."""
        ticks = int(seconds / PAUSE_S)
        self._ticks = repeat(int(self._records.height * share / ticks), ticks)

    def _trickle(self):
        producers = cycle(self._producers)
        while not self._stop.wait(PAUSE_S):
            self._send(next(producers), max(next(self._ticks, 0), TRICKLE))

    def _send(self, producer, size):
        now, self._records = self._records.head(size), self._records.slice(size)
        for stream, key, value, _ in now.iter_rows():
            producer.produce(self._topics[stream], value, key)
        producer.poll(0)
