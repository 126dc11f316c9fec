"""A connection, its transactions and its locks.

No state outlives a transaction, so PgBouncer in transaction mode works.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import TransactionStatus

from inorder.postgres.errors import ClashError, explain
from inorder.postgres.keepalive import KEEP_ALIVE, SILENCE_S
from inorder.postgres.statements import literal, quote, statement
from inorder.postgres.url import parse_database_url
from inorder.schemas import Settings
from inorder.schemas.errors import UnreachableError

T = TypeVar("T")

MAX_ATTEMPTS = 100
_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "inorder",
}
_SECOND_LOOK_S = 0.5


@dataclass(frozen=True)
class Encoded:
    """A parameter that is already in the binary format of the type to which it is cast."""

    data: bytes


class _EncodedDumper(Dumper):
    format = psycopg.pq.Format.BINARY

    def dump(self, obj: Encoded) -> bytes:
        return obj.data


psycopg.adapters.register_dumper(Encoded, _EncodedDumper)


class Database:
    """One lazily opened connection. Not to be shared between threads."""

    def __init__(self, settings: Settings, role: Literal["sink", "command"] = "command") -> None:
        self.namespace = settings.namespace
        self.id = random.getrandbits(31)
        """Marks rows that only this connection updates, so that it never waits for them."""
        self._parameters = {
            **_CONNECTION_DEFAULTS,
            **parse_database_url(settings.database),
            "client_encoding": "utf8",
        }
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None
        self._setup = statement(
            "transaction_settings",
            schema=quote(settings.namespace),
            application=literal(f"inorder {role} {settings.namespace}"),
            silence=literal(f"{SILENCE_S}s"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connection(self) -> psycopg.Connection[tuple[Any, ...]]:
        if self._connection is None or self._connection.closed:
            with self.explaining():
                self._connection = psycopg.connect(
                    **self._parameters,
                    autocommit=True,
                    prepare_threshold=None,
                    cursor_factory=psycopg.RawCursor,
                )
        return self._connection

    def close(self) -> None:
        if self._connection:
            KEEP_ALIVE.discard(self._connection)
            self._connection.close()

    @contextmanager
    def transaction(self, *, snapshot: bool = False) -> Iterator[None]:
        """Commit the block, or none of it. With `snapshot`, all its reads see one moment.

        Inside another transaction, it is a savepoint.
        """
        with self.explaining():
            if self._status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with self.connection.transaction():
                    yield
                return
            try:
                self._begin("REPEATABLE READ" if snapshot else "READ COMMITTED")
                yield
                assert self._connection
                self._connection.commit()
            finally:
                self._end()

    def transact(self, work: Callable[[], T]) -> T:
        """Run `work` in a transaction, again and again while others are in its way."""
        for _ in range(MAX_ATTEMPTS):
            try:
                with self.transaction():
                    return work()
            except ClashError as error:
                clash = error
                self.end_frozen_transactions()
                time.sleep(random.uniform(0, 0.1))
        raise clash

    def execute(self, query: str, *parameters: Any) -> psycopg.Cursor[tuple[Any, ...]]:
        assert self._connection, "no transaction is open"
        return self._connection.execute(query.encode(), parameters or None)

    def run(
        self, name: str, /, *parameters: Any, **fragments: str
    ) -> psycopg.Cursor[tuple[Any, ...]]:
        """Execute a named statement."""
        return self.execute(statement(name, **fragments), *parameters)

    def value(self, name: str, /, *parameters: Any, **fragments: str) -> Any:
        """The first column of a named statement's first row, or None."""
        row = self.run(name, *parameters, **fragments).fetchone()
        return row[0] if row else None

    def lock(self, name: str, mode: Literal["exclusive", "shared", "try"] = "exclusive") -> bool:
        """Hold the lock called `name` until the transaction ends. Only `try` can give False."""
        return self.value(f"lock_{mode}", self.lock_name(name)) is not False

    def lock_name(self, name: str) -> str:
        return f"inorder {self.namespace} {name}"

    def use_indexes(self) -> None:
        """Plan this transaction's look-ups by index: statistics lag behind a growing table."""
        self.run("use_indexes")

    def end_frozen_transactions(self) -> int:
        """End those of this pipeline's connections whose client has stopped in mid-statement.

        The server ends the ones that stop between statements, but none of its timeouts reaches a
        client that froze inside a COPY or while it received rows.
        """

        def frozen() -> set[tuple[Any, ...]]:
            with self.transaction():
                return set(self.run("waiting_for_client", self.namespace, SILENCE_S))

        if not (suspects := frozen()):
            return 0
        time.sleep(_SECOND_LOOK_S)
        pids = [pid for pid, *_ in suspects & frozen()]
        with self.transaction():
            return int(self.value("terminate", pids))

    def lock_holders(self) -> list[str]:
        """The sessions that have held locks on this pipeline's tables for some seconds."""
        with self.transaction():
            return [holder for (holder,) in self.run("lock_holders", self.namespace)]

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn psycopg's errors into ours."""
        try:
            yield
        except psycopg.Error as error:
            explained = explain(error, self.namespace)
            if isinstance(explained, UnreachableError):
                self.close()  # after a failover, a new connection finds the new primary
            raise explained from None

    @property
    def _status(self) -> int:
        is_open = self._connection and not self._connection.closed
        return self.connection.pgconn.transaction_status if is_open else TransactionStatus.UNKNOWN

    def _begin(self, level: str) -> None:
        """In one round trip. A connection that the server closed while it was idle is replaced."""

        def begin() -> None:
            connection = self.connection
            unlimited = statement("no_transaction_timeout")
            extra = unlimited if connection.info.server_version >= 170_000 else ""
            connection.execute(f"BEGIN ISOLATION LEVEL {level}; {self._setup}; {extra}".encode())
            KEEP_ALIVE.add(connection)

        was_open = self._status == TransactionStatus.IDLE
        try:
            begin()
        except psycopg.Error:
            if not (was_open and self._status == TransactionStatus.UNKNOWN):
                raise
            begin()

    def _end(self) -> None:
        """Roll back whatever is still open, or else drop the connection."""
        if self._connection:
            KEEP_ALIVE.discard(self._connection)
            with suppress(psycopg.Error):
                self._connection.rollback()
            if self._status != TransactionStatus.IDLE:
                self.close()
