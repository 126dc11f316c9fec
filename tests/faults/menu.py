"""The faults. Each returns once whatever it broke has been put back."""

import os
import shutil
import signal
import subprocess
import time
import uuid

import psycopg
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from tests.faults.load import KEYS, START_MS
from tests.faults.operations import Operator
from tests.faults.wire import COMMIT, COPY, lose_answer, lose_statement

PAST_THE_SESSION_S = 7.5
TRAP_TIMEOUT_S = 20
MISSED = "missed"
"""What a fault returns if it found no moment to strike. It is then not counted."""


def kill(crew, rng):
    victim = rng.choice(crew.workers)
    victim.check()
    crew.kill(victim)
    crew.add()


def terminate(crew, rng):
    crew.terminate(rng.choice(crew.workers))
    crew.add()


def freeze(crew, rng):
    victim = rng.choice(crew.workers)
    victim.process.send_signal(signal.SIGSTOP)
    _thaw(victim.process)


def scale(crew, _):
    """From one worker to three, or back."""
    if len(crew.workers) == 1:
        crew.add()
        crew.add()
    else:
        for worker in crew.workers[:-1]:
            crew.terminate(worker)


def kill_in_copy(crew, rng):
    victim = rng.choice(crew.workers)
    if not _signal_in_copy(victim, signal.SIGKILL):
        return MISSED
    crew.kill(victim)
    return crew.add()


def freeze_in_copy(crew, rng):
    victim = rng.choice(crew.workers)
    return _thaw(victim.process) if _signal_in_copy(victim, signal.SIGSTOP) else MISSED


def lose_commit(crew, rng):
    return _at_commit(rng.choice(crew.workers), lose_statement)


def lose_commit_answer(crew, rng):
    return _at_commit(rng.choice(crew.workers), lose_answer)


def stop_postgres(stage, rng):
    _outage(stage.services.postgres, stage.services.postgres.stop, rng)


def crash_postgres(stage, rng):
    _outage(stage.services.postgres, stage.services.postgres.kill, rng)


def restore_postgres(stage, rng):
    """Put back a copy of the whole server that is some seconds old."""
    postgres, backup = stage.services.postgres, stage.pipeline.folder / "backup"
    options = ["--checkpoint=fast", "--no-sync", "--no-manifest", f"--pgdata={backup}"]
    subprocess.run(
        [postgres.bin_folder / "pg_basebackup", *options, "-d", postgres.url], check=True
    )
    time.sleep(rng.uniform(1, 3))
    owner = postgres.data_folder.stat()
    postgres.kill()
    shutil.rmtree(data := postgres.data_folder.resolve())
    shutil.move(backup, data)
    for path in (data, *data.rglob("*")):
        os.chown(path, owner.st_uid, owner.st_gid)
    postgres.start()


def make_read_only(stage, rng):
    """As a managed database does when it is nearly full."""
    with psycopg.connect(stage.services.postgres.url, autocommit=True) as admin:
        admin.execute("SET default_transaction_read_only = off")
        for value, seconds in (("on", rng.uniform(2, 4)), ("off", 0)):
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            admin.execute("SELECT pg_reload_conf()")
            time.sleep(seconds)


def fill_disk(stage, rng):
    """PostgreSQL refuses writes or, if its log cannot grow, stops."""
    if stage.disk is None:
        return MISSED
    with stage.disk.full():
        time.sleep(rng.uniform(3, 6))
    time.sleep(1)
    return None if stage.services.postgres.process.running else stage.services.postgres.start()


def stop_broker(stage, rng):
    broker = rng.choice(stage.services.brokers)
    _outage(broker, broker.stop, rng)


def crash_broker(stage, rng):
    broker = rng.choice(stage.services.brokers)
    _outage(broker, broker.kill, rng)


def freeze_broker(stage, rng):
    broker = rng.choice(stage.services.brokers)
    broker.process.send_signal(signal.SIGSTOP)
    _thaw(broker.process)


def add_partition(stage, rng):
    admin, topic = stage.pipeline.admin(), stage.pipeline.topic(rng.choice(list(KEYS)))
    partitions = len(admin.list_topics(topic, timeout=30).topics[topic].partitions)
    admin.create_partitions([NewPartitions(topic, partitions + 1)])[topic].result()


def abort_transaction(stage, rng):
    """Valid events that must never count, left undecided for a moment."""
    kafka = stage.pipeline.settings.kafka
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": "ghost", "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for n in range(100):
        fields = f'"event_time":{START_MS},"friend":"ghost","caller_id":"c"'
        ghost = f'{{"event_id":"{uuid.UUID(int=rng.getrandbits(128))}",{fields}}}'
        producer.produce(stage.pipeline.topic("friend-calls"), ghost, str(n))
    producer.flush(60)
    time.sleep(1)
    producer.abort_transaction(60)


def _signal_in_copy(worker, number):
    return worker.wire.at([COPY], lambda *_: worker.process.send_signal(number), TRAP_TIMEOUT_S)


def _at_commit(worker, strike):
    return None if worker.wire.at([COPY, COMMIT], strike, TRAP_TIMEOUT_S) else MISSED


def _thaw(process):
    time.sleep(PAST_THE_SESSION_S)
    process.send_signal(signal.SIGCONT)


def _outage(server, end, rng):
    end()
    time.sleep(rng.uniform(0.5, 2))
    server.start()


KILLS = {kill, kill_in_copy}
_OF_WORKERS = {kill: 3, terminate: 3, freeze: 2, scale: 3}

# For each part of the pipeline, the weights of its faults. None leaves it alone for a round.
MENU = {
    "processor": _OF_WORKERS,
    "sink": _OF_WORKERS
    | {kill_in_copy: 2, freeze_in_copy: 2, lose_commit: 2, lose_commit_answer: 2},
    "postgres": {
        None: 3,
        stop_postgres: 5,
        crash_postgres: 5,
        restore_postgres: 2,
        make_read_only: 3,
        fill_disk: 3,
    },
    "operator": {None: 2, Operator.prune: 2, Operator.forget: 2, Operator.post: 3},
    "kafka": {
        None: 6,
        crash_broker: 2,
        stop_broker: 1,
        freeze_broker: 2,
        add_partition: 2,
        abort_transaction: 3,
    },
}
