"""Spells a declaration's names and constants in SQL."""

from datetime import timedelta
from functools import cache
from typing import Any

from psycopg import sql


@cache
def quote(name: str) -> str:
    return sql.Identifier(name).as_string()


def literal(value: Any) -> str:
    return sql.Literal(value).as_string()


def interval(duration: timedelta) -> str:
    """In microseconds, because adding days to a time would follow the session's zone."""
    return f"interval '{duration // timedelta(microseconds=1)} microseconds'"
