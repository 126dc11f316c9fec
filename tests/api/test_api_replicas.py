"""deploy/nginx.conf, run for real in front of two replicas."""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx2
import pytest

from inorder.api.intake import MAX_BODY_BYTES
from inorder.stack.folder import is_listening, port_for
from inorder.stack.process import Process
from tests.support.api import APPLIED, BOOK, READ, TOKENS, WRITE, address_of, bearer, book
from tests.support.pipeline import eventually

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIG = Path(__file__).parents[2] / "deploy" / "nginx.conf"
SENDERS = 8

pytestmark = [
    pytest.mark.real_kafka,
    pytest.mark.skipif(not NGINX and not os.environ.get("CI"), reason="nginx is not installed"),
]


def nginx(folder, port, replicas):
    """The shipped file, with its addresses changed and its working files in `folder`."""
    config = CONFIG.read_text().replace("listen 8000", f"listen 127.0.0.1:{port}")
    for number, url in enumerate(replicas, 1):
        config = config.replace(f"api-{number}:8000", url.removeprefix("http://"))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ {temporary}\n{config} }}"
    )
    command = [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return Process("nginx", command, folder / "nginx.log")


@pytest.fixture
def balanced(pipeline, tmp_path):
    """A client of nginx, and the replicas."""
    replicas = [pipeline.spawn("api --port 0", **TOKENS) for _ in range(2)]
    port = port_for(tmp_path, "nginx")
    balancer = nginx(tmp_path, port, [address_of(replica) for replica in replicas])
    balancer.start()
    try:
        balancer.wait_until(lambda: is_listening(port))
        options = {"headers": bearer(WRITE), "timeout": 60, "trust_env": False}
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
            yield client, replicas
    finally:
        balancer.stop()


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
