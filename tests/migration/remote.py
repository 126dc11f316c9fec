"""Runs on the released code. Each line of input calls a function, and is answered with a line.

One process serves a whole test, since importing the product costs more than any of these calls.
"""

import json
import sys
import threading
import time
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from datetime import datetime
from itertools import islice

from confluent_kafka import Consumer, TopicPartition

from inorder.cli.main import inorder
from inorder.processors.agent import run_processor
from inorder.schemas import Settings
from inorder.schemas.catalog import load_streams
from inorder.sinks.changes import follow
from inorder.sinks.database import Database
from inorder.sinks.prune import prune as prune_stream
from inorder.sinks.worker import run_sink

settings = Settings.load()
streams = load_streams(settings.streams).values()


@contextmanager
def running(*workers):
    stop = threading.Event()
    threads = [threading.Thread(target=run, args=[settings, stop], daemon=True) for run in workers]
    for thread in threads:
        thread.start()
    yield
    stop.set()
    for thread in threads:
        thread.join()


def command(*arguments):
    assert not inorder(arguments, standalone_mode=False)


def drain():
    with running(run_processor, run_sink):
        command("wait", "--timeout", "90")


def process():
    """Move all that is published to the ordered topics, where no sink reads it."""
    with running(run_processor):
        for stream in streams:
            topic = f"{settings.namespace}.{stream.name}"
            properties = {"bootstrap.servers": settings.kafka, "group.id": f"{topic}.processors"}
            with Consumer(properties) as group:
                for number in group.list_topics(topic).topics[topic].partitions:
                    partition = TopicPartition(topic, number)
                    _, end = group.get_watermark_offsets(partition)
                    while max(group.committed([partition])[0].offset, 0) < end:
                        time.sleep(0.05)


def prune(horizon):
    with Database(settings) as db:
        for stream in streams:
            prune_stream(db, stream, datetime.fromisoformat(horizon))


def changes(reader, count):
    feed = follow("orders", reader=reader, idle_timeout=0.1)
    return [asdict(change) for change in islice(feed, count)]


for line in sys.stdin:
    name, *arguments = json.loads(line)
    with redirect_stdout(sys.stderr):
        answer = globals()[name](*arguments)
    print(json.dumps(answer, default=str), flush=True)
