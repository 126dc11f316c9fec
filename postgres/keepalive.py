"""Tells PostgreSQL that a process is busy in the middle of a transaction, and not frozen.

The server ends a transaction that stays silent for `SILENCE_S`, which frees the locks of a paused
or partitioned host. While Python computes, a thread sends an empty query now and then.
"""

import threading
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import PipelineStatus, TransactionStatus

SILENCE_S = 6
PING_S = 1.5

_OPEN = TransactionStatus.INTRANS, TransactionStatus.INERROR


class KeepAlive:
    def __init__(self) -> None:
        self._connections: set[psycopg.Connection[Any]] = set()
        self._thread: threading.Thread | None = None

    def add(self, connection: psycopg.Connection[Any]) -> None:
        if not (self._thread and self._thread.is_alive()):  # a fork leaves the thread behind
            if self._thread:
                self._connections.clear()  # the parent's
            self._thread = threading.Thread(target=self._run, name="keepalive", daemon=True)
            self._thread.start()
        self._connections.add(connection)

    def discard(self, connection: psycopg.Connection[Any]) -> None:
        """Once this returns, no ping is using the connection."""
        self._connections.discard(connection)
        with connection.lock:
            pass

    def _run(self) -> None:
        while True:
            time.sleep(PING_S)
            for connection in self._connections.copy():
                if connection.lock.acquire(blocking=False):  # else a statement is under way
                    try:
                        self._ping(connection)
                    finally:
                        connection.lock.release()

    def _ping(self, connection: psycopg.Connection[Any]) -> None:
        """An empty query takes no snapshot, and is allowed even after an error."""
        libpq = connection.pgconn
        with suppress(psycopg.Error):  # the owner's next statement will meet it too
            if (
                connection in self._connections
                and libpq.transaction_status in _OPEN
                and libpq.pipeline_status == PipelineStatus.OFF
            ):
                libpq.exec_(b"")


KEEP_ALIVE = KeepAlive()
