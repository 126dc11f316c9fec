"""The processor's core and the sink's transaction on real PostgreSQL, with no Kafka between.

The test decides every batch, partition and tick of the clock, and a run takes milliseconds.
"""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from inorder.operations.audit import audit
from inorder.operations.migrate import migrate_database
from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError
from inorder.processors import batches
from inorder.processors.core import Fetch, Processor
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas import Tumbling
from inorder.sinks import progress, registry, totals
from inorder.sinks.delivery import Delivery, deliver
from inorder.sinks.store import store
from tests.support.pipeline import Tables, as_record

PARTITIONS = 3
NOW = datetime(2030, 1, 1, tzinfo=UTC)


class Direct(Tables):
    def __init__(self, settings, *streams):
        super().__init__(settings)
        self.db = Database(settings, "sink")
        self.now = int(NOW.timestamp() * 1e6)
        self._ends = defaultdict(Counter)
        self.declare(*streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.db.close()
        self.drop()

    def declare(self, *streams, accept_loss=False):
        """Migrate to these declarations, and restart the processors with them."""
        self.streams = {stream.name: stream for stream in streams}
        migrate_database(self.db, self.streams, self._begin, accept_loss)
        reorder = Tumbling(timedelta(seconds=5)), timedelta(seconds=1)
        self._processors = {
            s.name: Processor(
                s,
                Decoder(s),
                reorder,
                "source",
                {p: self._ends[s.name][p] for p in range(PARTITIONS)},
            )
            for s in streams
        }

    def send(self, stream, events, partition=0):
        """One fetch of dicts or bytes, and whatever it releases. The rest stays held."""
        values, ends = [as_record(event) for event in events], self._ends[stream.name]
        records = Records.of(
            "source",
            values,
            partitions=[partition] * len(values),
            offsets=range(ends[partition], ends[partition] + len(values)),
            timestamps_ms=[self.now // 1000] * len(values),
        )
        ends[partition] += len(values)
        self._step(stream, Fetch(self.now, records if values else None, dict(ends)))

    def flush(self):
        """Let the wall clock pass every window."""
        self.now += 10_000_000
        for stream in self.streams.values():
            self._step(stream, Fetch(self.now))

    def apply(self, stream, *fetches):
        """Send each list of events, and see it applied before the next."""
        for events in fetches:
            self.send(stream, events)
            self.flush()

    def roll_up(self):
        with self.db.transaction():
            for stream in self.streams.values():
                for table in (table for table in stream.totals.values() if table.takes_deltas):
                    assert totals.roll_up(self.db, table)

    def differences(self):
        return [d for stream in self.streams.values() for d in audit(self.db, stream).differences]

    def _begin(self, stream):
        progress.set_offsets(self.db, stream.name, {0: progress.Offset("ordered", 0, 0)})
        starts = dict.fromkeys(range(PARTITIONS), progress.Position("source", 0, 0))
        progress.set_positions(self.db, stream.name, starts)

    def _step(self, stream, fetch):
        if outputs := list(self._processors[stream.name].step(fetch)):
            offsets = self.db.transact(lambda: progress.offsets(self.db, stream.name))
            numbered = enumerate(outputs, offsets[0].next_offset)
            deliveries = [Delivery(0, at, batches.decode(output.value)) for at, output in numbered]
            try:
                deliver(self.db, stream, deliveries, offsets, optimistic=True)
            except ClashError:
                deliver(self.db, stream, deliveries, offsets, optimistic=False)


def write(db, stream, events):
    """What a sink does within its transaction."""
    count = len(events)
    records = Records.of(
        "source",
        list(map(as_record, events)),
        partitions=[0] * count,
        offsets=range(count),
        timestamps_ms=[int(NOW.timestamp() * 1000)] * count,
    )
    store(db, stream, registry.enter(db, stream), "source", Decoder(stream).decode(records).events)


def write_all(settings, stream, batches):
    with Database(settings, "sink") as db:
        for events in batches:
            db.transact(lambda events=events: write(db, stream, events))


def waiting(direct):
    return direct.value(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE wait_event_type = 'Lock' AND application_name = %s",
        f"inorder sink {direct.settings.namespace}",
    )
