"""Looks up, indexes and drops the relations of the pipeline's schema."""

import hashlib
from collections.abc import Iterable, Sequence

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas.columns import Column, Kind
from inorder.schemas.tables.base import OtherColumn


def kind_of(db: Database, relation: str) -> str | None:
    """`TABLE`, `VIEW`, `MATERIALIZED VIEW`, `FUNCTION` or None."""
    kind: str | None = db.value("relation_kind", relation, db.namespace)
    return kind


def columns_in(db: Database, relation: str) -> list[Column]:
    return [_column(*found) for found in db.run("relation_columns", relation, db.namespace)]


def columns_of_query(db: Database, query: str) -> list[Column]:
    """The columns that a query would give. It is checked, but not run."""
    described = db.execute(f"SELECT * FROM ({query}\n) AS result LIMIT 0").description or []
    types = db.run("type_names", [column.type_code for column in described])
    return [_column(column.name, name) for column, (name,) in zip(described, types, strict=True)]


def detach(db: Database, relation: str) -> list[str]:
    """Free a relation's inputs for change. Returns what gives its readers their rights again."""
    kind = kind_of(db, relation)
    if kind == "VIEW":
        nulls = [
            f"NULL::{kind} AS {quote(name)}" for kind, name in db.run("column_types", relation)
        ]
        db.execute(f"CREATE OR REPLACE VIEW {quote(relation)} AS SELECT {', '.join(nulls)}")
    return drop(db, relation) if kind in ("MATERIALIZED VIEW", "FUNCTION") else []


def drop(db: Database, relation: str) -> list[str]:
    """Drop a relation if it exists. Returns the statements that give its readers their rights."""
    kind = kind_of(db, relation)
    grants = [grant for (grant,) in db.run("relation_grants", relation, db.namespace)]
    if kind:
        db.execute(f"DROP {kind} {quote(relation)}{' CASCADE' * (kind == 'FUNCTION')}")
    return grants


def set_indexes(
    db: Database, relation: str, indexes: Iterable[Sequence[str]], drop: bool = True
) -> None:
    """Each is named after its columns. With `drop`, ours that are not among them go."""
    prefix = f"_{relation[:48]}_by_"
    wanted = {prefix + _index_digest(relation, index): index for index in indexes}
    present = {name for (name,) in db.run("index_names", relation) if name.startswith(prefix)}
    for name in sorted(present - wanted.keys()) if drop else ():
        db.execute(f"DROP INDEX {quote(name)}")
    for name in sorted(wanted.keys() - present):
        key = ", ".join(map(quote, wanted[name]))
        db.execute(f"CREATE INDEX {quote(name)} ON {quote(relation)} ({key})")


def _index_digest(relation: str, columns: Sequence[str]) -> str:
    """A history's index is named after the key that comes before `event_time`."""
    named = ",".join(columns[:-1] if relation.endswith("_history") else [relation, *columns])
    return hashlib.sha256(named.encode()).hexdigest()[:8]


def _column(name: str, type_: str) -> Column:
    if type_ in set(Kind):
        return Column(name, Kind(type_), optional=True)
    return OtherColumn(name, Kind.TEXT, optional=True, type=type_)
