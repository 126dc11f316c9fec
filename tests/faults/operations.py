"""What operators and applications do to the pipeline while it is being broken."""

import json
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

import httpx2
import polars as pl

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations import forget, migrate, prune
from inorder.postgres.database import Database
from inorder.schemas import InorderError
from inorder.schemas.catalog import load_streams
from inorder.schemas.errors import UnreachableError
from inorder.sinks.changes import follow
from inorder.stack.workers import run_api
from tests.faults.crew import BrokenPromiseError
from tests.faults.load import REDECLARED, START_MS, STREAMS, moment

PATIENCE_S = 120
PRUNED = "user-activity", "orders", "payments"


class Operator:
    """Each action is tried until it is done, as a person would after an outage."""

    def __init__(self, pipeline, traffic, sinks):
        self._pipeline, self._traffic, self._sinks = pipeline, traffic, sinks
        self._stack, self._api = ExitStack(), None
        self.horizon_ms, self.forgotten = START_MS, set()
        self._changes, self._followed = {}, True

    def __enter__(self):
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_):
        self._followed = False
        self._stack.close()

    def prune(self, rng=None):
        """Only events that were applied before the first fault are old enough."""
        if rng:
            self.horizon_ms += (self._traffic.settled_ms - self.horizon_ms) // 3 + 1
        for name in PRUNED if self.horizon_ms > START_MS else ():
            self._do(
                lambda db, streams, name=name: prune.prune(
                    db, streams[name], moment(self.horizon_ms)
                )
            )

    def forget(self, rng=None):
        """Some of these events are applied, some are on their way, and some are not yet sent."""
        if rng:
            self.forgotten |= set(rng.sample(self._traffic.forgettable, 20))

        def erase(db, streams):
            orders = streams["orders"]
            topics = Topics(Cluster(self._pipeline.settings))
            forget.forget(db, orders, orders.columns["event_id"], sorted(self.forgotten), topics)

        if self.forgotten:
            self._do(erase)

    def migrate(self, _):
        """Sinks are replaced. The processors keep the old declaration until something ends them."""
        settings = self._pipeline.settings
        settings = replace(settings, streams=REDECLARED if settings.streams == STREAMS else STREAMS)
        self._do(lambda *_: migrate.migrate(settings))
        self._pipeline.settings, self._api = settings, None
        self._stack.close()
        for sink in list(self._sinks.workers):
            self._sinks.kill(sink)
            self._sinks.add()

    def post(self, rng):
        """Events that the publisher sends too, sooner or later, with `wait=applied`."""
        if self._api is None:
            folder, variables = self._pipeline.folder, self._pipeline.settings.variables()
            self._api = self._stack.enter_context(run_api(variables, folder, folder))
        ids = rng.sample(self._traffic.forgettable, 30)
        ids = sorted({*ids} - self.forgotten)
        events = self._traffic.events["orders"].filter(pl.col("event_id").is_in(ids)).to_dicts()

        def send(*_):
            url = f"{self._api.url}/streams/orders/events?wait=applied"
            answer = httpx2.post(url, json=events, timeout=60, trust_env=False)
            if answer.status_code in (202, 503):
                raise UnreachableError(answer.text)
            if answer.status_code != 200 or not answer.json()["ids"]:
                raise BrokenPromiseError(f"wait=applied answered {answer.text}")

        self._do(send)

    def finish(self):
        """A restore may have undone these, and the runbook says to run them again."""
        self.forget()
        self.prune()

    def feed_problems(self):
        """The reader got every change, no ID named two, and the last of each key is its status."""
        stored = self._pipeline.query(
            "SELECT * FROM changes WHERE table_name = 'orders' ORDER BY id"
        )
        deadline = time.monotonic() + PATIENCE_S
        while (
            skipped := {c["change_id"] for c in stored} - self._changes.keys()
        ) and time.monotonic() < deadline:
            time.sleep(0.2)
        last = {change["key"]: change["new_status"] for change in stored}
        rows = {row["order_id"]: row["status"] for row in self._pipeline.query("TABLE orders")}
        problems = {
            "changes never read": skipped,
            "IDs of several changes": [id_ for id_, said in self._changes.items() if len(said) > 1],
            "keys that end elsewhere": {(k, s) for k, s in last.items() if s} ^ rows.items(),
        }
        return {f"feed: {what}": str(list(found)[:3]) for what, found in problems.items() if found}

    def _follow(self):
        while self._followed:
            with suppress(InorderError):
                changes = follow(
                    "orders", reader="runner", idle_timeout=20, settings=self._pipeline.settings
                )
                for change in changes:
                    said = json.dumps([change.key, change.old_status, change.new_status])
                    self._changes.setdefault(change.id, set()).add(said)
            time.sleep(0.2)

    def _do(self, action):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            settings = self._pipeline.settings
            try:
                with Database(settings) as db:
                    return action(db, load_streams(settings.streams))
            except UnreachableError as outage:
                if time.monotonic() > deadline:
                    raise BrokenPromiseError(f"An operation never got through: {outage}") from None
                time.sleep(0.5)
