"""What every kind of table promises. To add a kind, add a line to a module in `kinds`."""

import importlib
import pkgutil
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.operations.rebuild import rebuild
from inorder.postgres import transfer
from inorder.postgres.database import Database
from inorder.schemas import replay
from inorder.sinks.engines import folding, keys
from tests.contract import kinds as modules
from tests.contract.kit import (
    HORIZON,
    THROUGH,
    declarations,
    moves,
    pays,
    random_events,
    wrong_tables,
)
from tests.support.direct import tick, write

pytestmark = pytest.mark.parametrize(
    "kinds",
    [
        pytest.param(importlib.import_module(f"{modules.__name__}.{name}").KINDS, id=name)
        for _, name, _ in pkgutil.iter_modules(modules.__path__)
    ],
)


@pytest.fixture(autouse=True)
def _few_events_take_the_paths_of_many(monkeypatch):
    monkeypatch.setattr(folding, "CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(keys, "KEYS_AT_ONCE", 25)
    monkeypatch.setattr(transfer, "CHUNK_ROWS", 60)


@pytest.fixture
def direct(make_direct, kinds):
    return make_direct(*declarations(kinds))


def batches(rng, sent, sizes=(1, 7, 40, 40)):
    """Runs of one stream's events, of random lengths."""
    left = {stream: [e for s, e in sent if s is stream] for stream in (moves, pays)}
    while any(left.values()):
        stream, size = rng.choice([s for s in left if left[s]]), rng.choice(sizes)
        yield stream, left[stream][:size]
        del left[stream][:size]


def feed(direct, rng, sent):
    for stream, events in batches(rng, sent):
        direct.send(stream, events, partition=rng.randrange(3))
        if rng.random() < 0.6:
            direct.flush()
        if rng.random() < 0.15:
            direct.tick(THROUGH)
    direct.flush()


def assert_right(direct, kinds, sent, horizon=None):
    direct.tick(THROUGH)
    assert wrong_tables(direct, kinds, sent, horizon) == {}
    assert direct.differences() == []


def by_time(sent):
    return sorted(sent, key=lambda pair: pair[1]["event_time"])


@pytest.mark.parametrize("arrange", [by_time, list], ids=["in order", "shuffled"])
def test_any_order_any_batches_and_any_repeats(direct, kinds, rng, arrange):
    sent = random_events(rng)
    feed(direct, rng, arrange(sent + rng.sample(sent, 40)))
    assert_right(direct, kinds, sent)


def test_replay_gives_what_the_database_has(direct, kinds, rng, monkeypatch):
    monkeypatch.setenv("INORDER_DATABASE", direct.settings.database)
    sent = random_events(rng)
    for stream, events in batches(rng, sent, [len(sent)]):
        direct.apply(stream, events)
    direct.tick(THROUGH)
    own, other, *tables = declarations(kinds)
    given = {own: [e for s, e in sent if s is moves], other: [e for s, e in sent if s is pays]}
    replayed = replay(given, tables=tables, until=THROUGH)
    for name in (*(kind.name for kind in kinds), "anomalies"):
        stored = direct.query(f"SELECT * FROM {name}")
        assert len(replayed[name]) == len(stored), name
        for row in replayed[name]:
            assert any(all(_same(v, each[c]) for c, v in row.items()) for each in stored), (
                name,
                row,
            )


def _same(replayed, stored):
    """PostgreSQL chooses how many digits a quotient has."""
    return replayed == stored or (hasattr(replayed, "quantize") and abs(replayed - stored) < 1e-12)


class CrashError(Exception):
    pass


def test_two_sinks_that_crash_while_upkeep_audits_and_rebuilds_run(direct, kinds, rng):
    sent, pipeline = random_events(rng), direct.streams

    def sink(work, seed):
        luck = random.Random(seed)
        with Database(direct.settings, "sink") as db:

            def attempt(stream, events):
                write(db, pipeline[stream.name], events)
                if luck.random() < 0.2:
                    raise CrashError

            while work:
                try:
                    db.transact(lambda: attempt(*work[-1]))
                    work.pop()
                except CrashError:
                    db.close()

    shares = [sent[::2] + rng.sample(sent, 20), sent[1::2]]
    with ThreadPoolExecutor() as threads:
        sinks = [threads.submit(sink, list(batches(rng, s, [15])), n) for n, s in enumerate(shares)]
        for name, table in pipeline.tables.items():
            direct.db.transact(lambda name=name: tick(direct.db, pipeline, name, THROUGH))
            if table.streams and rng.random() < 0.4:
                rebuild(direct.db, pipeline[table.streams[0]], name)
                assert direct.differences() == []
        for each in sinks:
            each.result()
    assert_right(direct, kinds, sent)


def test_audit_notices_lost_rows_and_rebuild_brings_them_back(direct, kinds, rng):
    sent = random_events(rng)
    feed(direct, rng, by_time(sent))
    direct.tick(THROUGH)
    stored = (
        "SELECT relname FROM pg_class "
        "WHERE relkind = 'r' AND oid IN (to_regclass(%s), to_regclass(%s))"
    )
    damaged = set()
    for kind in kinds:
        for relation in direct.query(stored, kind.name, f"{kind.name}_summary"):
            name = relation["relname"]
            direct.query(f"DELETE FROM {name} WHERE ctid = (SELECT min(ctid) FROM {name})")
            damaged.add(kind.name)
    assert damaged
    assert damaged <= {difference.table for difference in direct.differences()}
    for name in damaged:
        rebuild(direct.db, direct.streams[direct.streams.tables[name].streams[0]], name)
    assert_right(direct, kinds, sent)


def pruned(direct):
    """Prunes, and gives the horizon unless a table needs the whole history."""
    results = [prune(direct.db, stream, HORIZON) for stream in direct.streams.values()]
    return None if results[0].kept_for else HORIZON


def test_prune_then_late_events_then_forget_then_needless_rebuilds(direct, kinds, rng):
    sent = [
        (s, e) for s, e in random_events(rng) if e["event_time"] >= HORIZON or e.get("key") != 3
    ]
    late = [pair for pair in sent[:60] if pair[1]["event_time"] >= HORIZON]
    feed(direct, rng, by_time([pair for pair in sent if pair not in late]))
    horizon = pruned(direct)
    old = direct.value("SELECT count(*) FROM moves_history WHERE event_time < %s", HORIZON)
    assert (old == 0) == bool(horizon)
    feed(direct, rng, late + rng.sample(sent, 20))
    assert_right(direct, kinds, sent, horizon)

    gone = [e["event_id"] for s, e in late if s is moves][:5]
    stream = direct.streams["moves"]
    assert forget(direct.db, stream, stream.columns["event_id"], list(map(str, gone))).events == 5
    sent = [pair for pair in sent if pair[1]["event_id"] not in gone]
    assert_right(direct, kinds, sent, horizon)

    direct.query("UPDATE _positions SET watermark = %s", THROUGH)
    direct.query("""UPDATE _tables SET description = description || '{"other": true}'""")
    direct.declare(*declarations(kinds))
    assert direct.value("SELECT count(*) FROM _tables WHERE description ? 'other'") == 0
    assert_right(direct, kinds, sent, horizon)


def test_forget_leaves_no_trace_of_a_key_and_takes_nothing_else(direct, kinds, rng):
    sent = random_events(rng)
    sent = [(s, e | {"part": "subject"} if e.get("key") == 3 else e) for s, e in sent]
    feed(direct, rng, by_time(sent))
    direct.tick(THROUGH)
    stream = direct.streams["moves"]
    assert forget(direct.db, stream, stream.columns["key"], ["3"]).events
    feed(direct, rng, [pair for pair in sent if pair[1].get("key") == 3])
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    holds = "SELECT count(*) FROM {} AS found WHERE found::text LIKE '%%subject%%'"
    assert [
        n for (n,) in map(dict.values, direct.query(tables)) if direct.value(holds.format(n))
    ] == []
    assert_right(direct, kinds, [pair for pair in sent if pair[1].get("key") != 3])


def test_migrate_fills_new_tables_which_then_follow_and_can_be_dropped(make_direct, kinds, rng):
    direct, sent = make_direct(moves, pays), random_events(rng)
    relations = (
        "SELECT array_agg(relname ORDER BY relname) FROM pg_class "
        "WHERE relnamespace = current_schema()::regnamespace"
    )
    before = direct.value(relations)
    feed(direct, rng, sent[:150])
    direct.query("UPDATE _positions SET watermark = %s", THROUGH)
    direct.declare(*declarations(kinds))
    assert wrong_tables(direct, kinds, sent[:150]) == {}
    assert direct.value("SELECT count(*) FROM changes") == 0
    feed(direct, rng, sent[150:])
    assert_right(direct, kinds, sent)
    direct.declare(replace(moves, tables={}), pays, accept_loss=True)
    assert direct.value(relations) == before
