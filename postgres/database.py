"""A connection, its transactions and locks, and what its errors mean.

No state outlives a transaction, so PgBouncer in transaction mode works.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import psycopg
from psycopg import errors
from psycopg.adapt import Dumper

from inorder.broker.clients import SESSION_TIMEOUT_S
from inorder.postgres.errors import ClashError, NotMigratedError
from inorder.postgres.statements import literal, quote, statement
from inorder.postgres.url import parse_database_url
from inorder.schemas import InorderError, Settings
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
_CLASHES = (
    errors.DeadlockDetected,
    errors.LockNotAvailable,
    errors.SerializationFailure,
    errors.UniqueViolation,
)
# A restore passes through all of these: it drops keys first and builds them last.
_MISSING = (errors.UndefinedTable, errors.InvalidSchemaName, errors.InvalidColumnReference)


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
            self._connection.close()

    @contextmanager
    def transaction(self, *, snapshot: bool = False) -> Iterator[None]:
        """Commit the block, or none of it. With `snapshot`, all its reads see one moment."""
        level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
        with self.explaining(), self.connection.transaction():
            self.execute(f"SET TRANSACTION ISOLATION LEVEL {level}; {self._setup}")
            yield

    def transact(self, work: Callable[[], T]) -> T:
        """Run `work` in a transaction, again and again while others are in its way."""
        for _ in range(MAX_ATTEMPTS):
            try:
                with self.transaction():
                    return work()
            except ClashError as error:
                clash = error
                self.evict_frozen_sinks()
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

    def evict_frozen_sinks(self) -> int:
        """End the transactions of this pipeline's sinks that have stopped talking mid-way.

        No server timeout reaches a client that froze inside a COPY, and its locks hold up the
        sink that has taken over its partitions.
        """
        with self.transaction():
            sinks = f"inorder sink {self.namespace}"
            return int(self.value("evict_frozen", sinks, SESSION_TIMEOUT_S))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn psycopg's errors into ours, by the response that each calls for."""
        try:
            yield
        except _CLASHES as error:
            raise ClashError(f"Another transaction is in the way: {_brief(error)}.") from None
        except _MISSING:
            raise NotMigratedError(f"tables in the schema {self.namespace}") from None
        except (errors.InsufficientPrivilege, errors.ProgramLimitExceeded) as error:
            raise InorderError(f"PostgreSQL refused a statement: {_brief(error)}.") from None
        except (psycopg.OperationalError, errors.ReadOnlySqlTransaction) as error:
            self.close()
            raise explain_outage(error) from None


def explain_outage(error: psycopg.Error) -> InorderError:
    text = _brief(error)
    if any(sign in text for sign in ("authentication failed", "no password", "pg_hba.conf")):
        return InorderError(f"PostgreSQL refused us ({text}); check INORDER_DATABASE.")
    return UnreachableError(
        f"PostgreSQL does not answer ({text}); check INORDER_DATABASE, "
        "or start one with `inorder up`."
    )


def _brief(error: psycopg.Error) -> str:
    first_line = error.diag.message_primary or str(error).partition("\n")[0]
    return " ".join(first_line.removeprefix("connection failed: ").split())
