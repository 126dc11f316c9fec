"""The application's own database, which holds the outbox and what IDs are drawn from."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import psycopg

from inorder.postgres.errors import NotMigratedError, explain
from inorder.postgres.url import parse_database_url
from inorder.schemas.errors import InorderError

INSTALL_SQL = files("inorder.producers").joinpath("install.sql").read_text()
"""For an application's own migrations, in place of `install`."""


def install(database: str) -> None:
    """Create the schema `inorder_app` in the database at this URL. Safe to repeat."""
    with connect(database) as connection, connection.transaction():
        connection.execute(INSTALL_SQL.encode())


@contextmanager
def connect(database: str) -> Iterator[psycopg.Connection[Any]]:
    """A connection in autocommit mode, whose failures become one-line errors."""
    parameters = {"connect_timeout": 10, **parse_database_url(database)}
    try:
        with psycopg.connect(**parameters, autocommit=True, prepare_threshold=None) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            yield connection
    except psycopg.Error as error:
        explained = explain(error, "inorder_app", "its URL")
        if isinstance(explained, NotMigratedError):
            explained = InorderError(
                "This database has no inorder_app tables; run `inorder relay --install` on it."
            )
        raise explained from None


def draw(database: str, query: bytes, parameters: dict[str, Any]) -> tuple[Any, ...] | None:
    """Run a statement that hands something out, and return its row once a crash cannot undo it.

    Each call connects anew, so there is no connection for a fork to share or for idleness to cut.
    """
    with connect(database) as connection, connection.transaction():
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        return connection.execute(query, parameters).fetchone()
