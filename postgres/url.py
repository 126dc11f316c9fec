"""Reads a PostgreSQL URL so that no error can come to show its password."""

from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from inorder.schemas.errors import InorderError


def parse_database_url(url: str) -> dict[str, Any]:
    if not url:
        raise InorderError(
            "No PostgreSQL is configured: set INORDER_DATABASE to its URL, or run `inorder up`."
        )
    # libpq would take the rest of such a password for the host, and quote it in its error.
    login, at, _ = url.partition("://")[2].partition("?")[0].rpartition("@")
    try:
        if at and ("@" in login or "/" in login):
            raise psycopg.ProgrammingError
        given = conninfo_to_dict(url)
        host, port = str(given.get("host", "")), str(given.get("port", ""))
        if "@" in host[1:] or not set(port) <= set("0123456789,"):
            raise psycopg.ProgrammingError
    except psycopg.ProgrammingError:
        raise InorderError(
            "The database URL is not like postgresql://user:password@host:5432/name; "
            "percent-encode any @ / ? # % or space in the password."
        ) from None
    return given
