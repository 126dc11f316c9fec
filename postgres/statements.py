"""The named statements in `.sql` files, and the fragments that fill their `{blanks}`.

Only a declaration's names and constants become fragments, quoted by psycopg. Anything that comes
from an event or a request travels as a parameter.
"""

import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from inorder.schemas.columns import Column, Kind
from inorder.schemas.sql import interval, literal, quote
from inorder.schemas.tables.base import OtherColumn

__all__ = ["interval", "literal", "quote"]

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


def listed(columns: Iterable[Column], of: str = "") -> str:
    """`"a", "b"`, or with `of="t"`, `t."a", t."b"`."""
    return ", ".join(f"{of}{'.' if of else ''}{quote(column.name)}" for column in columns)


def assigned(columns: Iterable[Column], source: str) -> str:
    return ", ".join(f"{quote(column.name)} = {source}.{quote(column.name)}" for column in columns)


def type_name(column: Column) -> str:
    return column.type if isinstance(column, OtherColumn) else column.kind


def sql_type(column: Column) -> str:
    """Text sorts by its bytes, as it does in the processors, whatever the database's locale."""
    return 'text COLLATE "C"' if type_name(column) == Kind.TEXT else type_name(column)


def defined(columns: Iterable[Column]) -> str:
    return ", ".join(f"{quote(column.name)} {sql_type(column)}" for column in columns)


class Parameters(list[Any]):
    """The parameters of a statement that is put together from parts."""

    def bind(self, value: Any, kind: str) -> str:
        self.append(value)
        return f"${len(self)}::{kind}"


load_statements("inorder.postgres")
