"""deploy/nginx.conf, run for real in front of two replicas."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx2
import pytest

from inorder.api.intake import MAX_BODY_BYTES
from tests.support.api import APPLIED, BOOK, READ, TOKENS, WRITE, address_of, bearer, book, nginx
from tests.support.pipeline import eventually

SENDERS = 8

pytestmark = pytest.mark.real_kafka


@pytest.fixture
def balanced(pipeline, tmp_path):
    """A client of nginx, and the replicas."""
    replicas = [pipeline.spawn("api --port 0", **TOKENS) for _ in range(2)]
    options = {"headers": bearer(WRITE), "timeout": 60, "trust_env": False}
    with (
        nginx(tmp_path, map(address_of, replicas)) as url,
        httpx2.Client(base_url=url, **options) as client,
    ):
        yield client, replicas


def test_killing_a_replica_under_load_loses_and_doubles_nothing(pipeline, balanced):
    client, replicas = balanced
    acknowledged, unsure, stop = {}, [], threading.Event()

    def send(sender):
        """Even senders retry under a key. Odd ones have none, so they must not."""
        for number in count():
            if stop.is_set():
                return
            names = [f"{sender}-{number}-{n}" for n in range(1 + number % 3 * 10)]
            request = {
                "json": [book(name) for name in names],
                "headers": {} if sender % 2 else {"Idempotency-Key": names[0]},
                "params": APPLIED if sender < 4 else None,
            }
            while (answer := client.post(BOOK, **request)).status_code == 503:
                assert answer.headers["Retry-After"]
                unsure.extend(names)
                if sender % 2:
                    break
            else:
                acknowledged.update(zip(names, answer.json()["ids"], strict=True))

    def more_are_acknowledged():
        goal = len(acknowledged) + 1000
        eventually(lambda: len(acknowledged) > goal or any(s.done() for s in senders))

    with ThreadPoolExecutor(SENDERS) as pool:
        senders = [pool.submit(send, sender) for sender in range(SENDERS)]
        try:
            more_are_acknowledged()
            replicas[0].send_signal(signal.SIGSTOP)
            time.sleep(0.3)  # so that it is sure to die with requests in hand
            replicas[0].kill()
            more_are_acknowledged()
        finally:
            stop.set()
    assert [sender.result() for sender in senders] == [None] * SENDERS
    assert unsure, "the kill should have cut some request short"

    pipeline.drain()
    rows = pipeline.query("SELECT reservation_id, event_id::text FROM reservations_history")
    stored = dict(map(dict.values, rows))
    assert len(stored) == len(rows)
    assert acknowledged.items() <= stored.items()
    assert stored.keys() - acknowledged.keys() <= set(unsure)
    assert pipeline.value("SELECT sum(events) FROM reservation_actions_1m") == len(rows)
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0

    # The rest of the file, while it is running.
    client.post(BOOK, json=book("a/b"), params=APPLIED).raise_for_status()
    assert client.get("/tables/reservations/a%2Fb", headers=bearer(READ)).status_code == 200
    assert client.get("/healthz", headers={"Host": "shop.example"}).status_code == 403
    json = {"Content-Type": "application/json"}
    assert client.post(BOOK, content=b"[]".ljust(MAX_BODY_BYTES), headers=json).status_code == 202
    too_large = client.post(BOOK, content=b"[]".ljust(MAX_BODY_BYTES + 1), headers=json)
    assert too_large.status_code == 413
    assert f"{MAX_BODY_BYTES:,} bytes" in too_large.json()["detail"]
