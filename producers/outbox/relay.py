"""Forwards the outbox to Kafka. A row is deleted only once Kafka has its event."""

import logging
import threading
import time
from typing import Any

import psycopg

from inorder.producers.blocking import Producer
from inorder.producers.database import connect
from inorder.producers.records import Outgoing
from inorder.schemas.catalog import Streams
from inorder.schemas.errors import InorderError, UnreachableError
from inorder.schemas.source import Record

BATCH_ROWS = 5_000
BATCH_BYTES = 16 << 20
IDLE_S = 0.1  # polling, because NOTIFY would make the application's commits queue for one lock
RETRY_S = 1
WARN_EVERY_S = 60

log = logging.getLogger("inorder.relay")

# No cursor is kept, so a row whose transaction commits late is never passed over.
_TAKE = """
WITH locked AS (
    SELECT id, octet_length(value) AS size FROM inorder_app.outbox
    WHERE stream = ANY(%(streams)s) ORDER BY id LIMIT %(rows)s FOR UPDATE SKIP LOCKED
), fitting AS (
    SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM locked) AS sized
    WHERE before < %(bytes)s
), taken AS (
    DELETE FROM inorder_app.outbox WHERE id = ANY(ARRAY(SELECT id FROM fitting)) RETURNING *
)
SELECT stream, value, key, stamped, added_at FROM taken ORDER BY id
"""
_STRAY = "SELECT stream FROM inorder_app.outbox WHERE stream <> ALL(%s) LIMIT 1"


class Relay:
    """Any number may run. After a crash, one batch may be sent again, and counts once."""

    def __init__(self, database: str, streams: Streams, producer: Producer) -> None:
        self._database = database
        self._streams = streams
        self._producer = producer
        self.forwarded = 0

    def drain(self) -> None:
        """Forward what is waiting, apart from rows that another relay holds."""
        with connect(self._database) as connection:
            while self._forward(connection):
                pass
            if stray := self._stray(connection):
                raise InorderError(stray)

    def run(self, stop: threading.Event) -> None:
        """Forward until `stop` is set, waiting out outages."""
        while not stop.is_set():
            try:
                with connect(self._database) as connection:
                    self._follow(connection, stop)
            except UnreachableError as error:
                log.warning("Waiting: %s", error)
                stop.wait(RETRY_S)

    def _follow(self, connection: psycopg.Connection[Any], stop: threading.Event) -> None:
        look_at = 0.0
        while not stop.is_set():
            if not self._forward(connection):
                stop.wait(IDLE_S)
            if time.monotonic() > look_at:
                look_at = time.monotonic() + WARN_EVERY_S
                if stray := self._stray(connection):
                    log.warning("%s", stray)

    def _forward(self, connection: psycopg.Connection[Any]) -> int:
        limits = {"streams": list(self._streams), "rows": BATCH_ROWS, "bytes": BATCH_BYTES}
        with connection.transaction():
            # Frees the rows of a frozen relay for the others.
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            rows = connection.execute(_TAKE, limits, binary=True).fetchall()
            for name, value, key, stamped, added_at in rows:
                stream = self._streams[name]
                at_ms = int(added_at.timestamp() * 1000) if stream.time is Record.TIMESTAMP else 0
                self._producer.send_records(stream, [Outgoing(value, key, stamped, at_ms)])
            self._producer.flush()
        self.forwarded += len(rows)
        return len(rows)

    def _stray(self, connection: psycopg.Connection[Any]) -> str | None:
        row = connection.execute(_STRAY, [list(self._streams)]).fetchone()
        return row and (
            f"The outbox keeps events of the stream {row[0]!r}, which this relay does not know; "
            "check INORDER_STREAMS."
        )
