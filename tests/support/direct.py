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
from inorder.schemas import Table, Tumbling
from inorder.schemas.pipeline import Pipeline
from inorder.sinks import progress, registry, tables
from inorder.sinks.delivery import Delivery, deliver
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Transaction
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

    def declare(self, *declared, accept_loss=False, **options):
        """Migrate to these streams and tables, and restart the processors with them."""
        own = [each for each in declared if isinstance(each, Table)]
        pipeline = Pipeline([each for each in declared if each not in own], own)
        migrate_database(self.db, pipeline, self._begin, accept_loss, **options)
        self.streams, streams = pipeline, pipeline.values()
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
        self.tick()

    def tick(self, through=None):
        """Do all the upkeep that there is, with timeouts up to `through` or else the watermarks."""
        for name in self.streams.tables:
            while self.db.transact(lambda name=name: tick(self.db, self.streams, name, through)):
                pass

    def differences(self):
        return [d for stream in self.streams.values() for d in audit(self.db, stream).differences]

    def _begin(self, stream, is_new):
        if not is_new:
            return
        progress.set_offsets(self.db, stream.name, {0: progress.Offset("ordered", 0, 0)})
        starts = dict.fromkeys(range(PARTITIONS), progress.Position("source", 0, 0))
        progress.set_positions(self.db, stream.name, starts)

    def _step(self, stream, fetch):
        stream = self.streams[stream.name]
        if outputs := list(self._processors[stream.name].step(fetch)):
            offsets = self.db.transact(lambda: progress.offsets(self.db, stream.name))
            numbered = enumerate(outputs, offsets[0].next_offset)
            deliveries = [Delivery(0, at, batches.decode(output.value)) for at, output in numbered]
            try:
                deliver(self.db, stream, deliveries, offsets, optimistic=True)
            except ClashError:
                deliver(self.db, stream, deliveries, offsets, optimistic=False)


def tick(db, pipeline, name, through=None):
    """One turn of a table's upkeep, in the caller's transaction. Returns whether work is left."""
    (engine,) = engines(db, pipeline, [pipeline.tables[name]])
    return tables.tick(pipeline, engine, Transaction(db), through)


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
