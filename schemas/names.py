"""The names of the relations behind a stream, and the rules that keep them apart."""

import re
from collections.abc import Iterable

from inorder.schemas.errors import DeclarationError

MAX_NAME = 48  # PostgreSQL cuts names at 63 bytes, and we add suffixes
MAX_FIELD = 63

# The history's own columns, and those that PostgreSQL gives every table.
RESERVED_FIELDS = frozenset(
    {"received_at", "applied_at", "kafka_partition", "kafka_offset", "released_late"}
    | {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}
)
RESERVED_RELATIONS = frozenset({"dead_letters", "anomalies", "changes", "progress"})


def history_name(stream: str) -> str:
    return stream.replace("-", "_") + "_history"


def check_name(name: str, what: str, *, dashes: bool = False) -> None:
    letters = "a-z0-9_-" if dashes else "a-z0-9_"
    if not isinstance(name, str) or not re.fullmatch(f"[a-z][{letters}]*", name):
        raise DeclarationError(
            f"The {what} name {name!r} must start with a letter and hold only {letters}."
        )
    if len(name) > MAX_NAME:
        raise DeclarationError(f"The {what} name {name!r} is too long; use {MAX_NAME} at most.")


def check_field(name: str, longest: int = MAX_FIELD) -> None:
    if name in RESERVED_FIELDS or name.startswith("_"):
        raise DeclarationError(
            f"The name {name!r} is taken by a column that every table may have; rename it "
            f"(a field can keep its spelling in records with alias={name!r})."
        )
    if not name.isidentifier() or len(name.encode()) > longest:
        raise DeclarationError(
            f"The column name {name!r} must be an identifier of at most {longest} bytes."
        )


def check_distinct(relations: Iterable[str]) -> None:
    seen = set(RESERVED_RELATIONS)
    for name in relations:
        if name in seen:
            raise DeclarationError(f"Two relations would be called {name!r}; rename a table.")
        seen.add(name)
