"""The named statements in `.sql` files, and the fragments that fill their `{blanks}`.

Only a declaration's names and constants become fragments, quoted by psycopg. Anything that comes
from an event or a request travels as a parameter.
"""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from psycopg import sql

from inorder.schemas.columns import Column, Kind
from inorder.schemas.filters import Filter
from inorder.schemas.windows import micros

_STATEMENTS: dict[str, str] = {}


def load_statements(package: str) -> None:
    """Make known the statements of a package and of those inside it. It calls this on import."""
    for file in Path(str(files(package))).rglob("*.sql"):
        _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text(), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            assert name not in _STATEMENTS, f"two statements are called {name}"
            _STATEMENTS[name] = re.sub(r"^--.*\n", "", text, flags=re.MULTILINE).strip().rstrip(";")


def statement(name: str, /, **fragments: str) -> str:
    """The statement that follows `-- name: <name>` in one of the files."""
    return _STATEMENTS[name].format(**fragments)


@cache
def quote(name: str) -> str:
    return sql.Identifier(name).as_string()


def literal(value: Any) -> str:
    return sql.Literal(value).as_string()


def interval(duration: timedelta) -> str:
    """In microseconds, because adding days to a time would follow the session's zone."""
    return f"interval '{micros(duration)} microseconds'"


def listed(columns: Iterable[Column], of: str = "") -> str:
    """`"a", "b"`, or with `of="t"`, `t."a", t."b"`."""
    return ", ".join(f"{of}{'.' if of else ''}{quote(column.name)}" for column in columns)


def assigned(columns: Iterable[Column], source: str) -> str:
    return ", ".join(f"{quote(column.name)} = {source}.{quote(column.name)}" for column in columns)


def sql_type(column: Column) -> str:
    """Text sorts by its bytes, as it does in the processors, whatever the database's locale."""
    return 'text COLLATE "C"' if column.kind is Kind.TEXT else column.kind


def defined(columns: Iterable[Column]) -> str:
    return ", ".join(f"{quote(column.name)} {sql_type(column)}" for column in columns)


def condition(where: Filter) -> str:
    def passes(name: str, value: Any) -> str:
        return f"{quote(name)} IS NULL" if value is None else f"{quote(name)} = {literal(value)}"

    tests = (" OR ".join(passes(name, value) for value in values) for name, values in where.items())
    return " AND ".join(f"({test})" for test in tests) or "true"


load_statements("inorder.postgres")
