"""The INSERT, on whichever kind of connection the application has."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from psycopg.pq import TransactionStatus

from inorder.producers.timeline import After, Timeline
from inorder.schemas.errors import InorderError
from inorder.schemas.source import E, Record
from inorder.schemas.stream import Stream

_INSERT = "INSERT INTO inorder_app.outbox (stream, key, value, stamped) VALUES "
_FOR_DRIVER = _INSERT + "(%(stream)s, %(key)s, %(value)s, %(stamped)s)"
_FOR_SQLALCHEMY = _INSERT + "(:stream, :key, :value, :stamped)"


def add(
    connection: Any, stream: Stream[E], event: E | Mapping[str, Any], *, after: After = None
) -> E:
    """Check an event as `Producer.send` does, and insert it in the open transaction.

    `connection` is psycopg's, Django's, or SQLAlchemy's `Connection` or `Session`.
    """
    if hasattr(connection, "__aenter__"):
        raise InorderError("This connection is for asyncio; use `await outbox.add_async(...)`.")
    added, row = _encode(stream, event, after)
    if _is_sqlalchemy(connection):
        connection.execute(import_module("sqlalchemy").text(_FOR_SQLALCHEMY), row)
    else:
        with connection.cursor() as cursor:
            _check_in_transaction(cursor.connection)
            cursor.execute(_FOR_DRIVER, row)
    return added


async def add_async(
    connection: Any, stream: Stream[E], event: E | Mapping[str, Any], *, after: After = None
) -> E:
    """As `add`, on an `AsyncConnection` of psycopg or SQLAlchemy, or an `AsyncSession`."""
    added, row = _encode(stream, event, after)
    if _is_sqlalchemy(connection):
        await connection.execute(import_module("sqlalchemy").text(_FOR_SQLALCHEMY), row)
    else:
        _check_in_transaction(connection)
        await connection.execute(_FOR_DRIVER, row)
    return added


def _encode(
    stream: Stream[E], event: E | Mapping[str, Any], after: After
) -> tuple[E, dict[str, Any]]:
    if stream.id is Record.POSITION:
        raise InorderError(
            f"A relay may send an event twice, and {stream.name!r} has no ID by which to count "
            "it once; give the model an ID field."
        )
    added, (value, key, stamped, _) = Timeline().encode(stream, event, after)
    return added, {"stream": stream.name, "key": key, "value": value, "stamped": stamped}


def _is_sqlalchemy(connection: Any) -> bool:
    return any(base.__module__.startswith("sqlalchemy.") for base in type(connection).__mro__)


def _check_in_transaction(connection: Any) -> None:
    if connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE:
        raise InorderError(
            "No transaction is open, so the event would commit apart from your change; put both "
            "in `with connection.transaction():`, or Django's `transaction.atomic()`."
        )
