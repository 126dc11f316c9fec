"""Looks up, alters, indexes and drops the relations of the pipeline's schema."""

import hashlib
from collections.abc import Iterable, Sequence

from psycopg.errors import FeatureNotSupported

from inorder.postgres.database import Database
from inorder.postgres.errors import message_of
from inorder.postgres.statements import quote, sql_type, type_name
from inorder.schemas.columns import Column, Kind
from inorder.schemas.errors import InorderError
from inorder.schemas.tables.base import OtherColumn


def kind_of(db: Database, relation: str) -> str | None:
    """`TABLE`, `VIEW`, `MATERIALIZED VIEW`, `FUNCTION` or None."""
    kind: str | None = db.value("relation_kind", relation, db.namespace)
    return kind


def columns_in(db: Database, relation: str) -> list[Column]:
    return [_column(*found) for found in db.run("relation_columns", relation, db.namespace)]


def types_in(db: Database, relation: str) -> dict[str, str]:
    return {column.name: type_name(column) for column in columns_in(db, relation)}


def widens(old: str, new: str) -> bool:
    """Whether a column of one type can take another, with every value still the same."""
    return old == Kind.INTEGER and new in (Kind.DECIMAL, Kind.TEXT)


def convert(db: Database, table: str, columns: Sequence[Column]) -> None:
    """Give columns their types, in one pass over the table. Their indexes stay."""
    changes = ", ".join(
        f"ALTER {quote(c.name)} TYPE {sql_type(c)} USING {quote(c.name)}::text::{type_name(c)}"
        for c in columns
    )
    try:
        if changes:
            db.execute(f"ALTER TABLE {quote(table)} {changes}")
    except FeatureNotSupported as error:
        user = (error.diag.message_detail or message_of(error)).removeprefix("rule _RETURN on ")
        raise InorderError(
            f"A column of {table} cannot change its type, as {user}; drop that, run "
            "`inorder migrate`, and create it again."
        ) from None


def rename(db: Database, relation: str, name: str) -> str:
    """Returns the name that it has afterwards. A function keeps its own, as nobody calls it."""
    if kind_of(db, relation) in ("FUNCTION", None):
        return relation
    set_indexes(db, relation, [])
    for suffix in ("pkey", "key"):
        index, renamed = quote(f"_{relation}_{suffix}"), quote(f"_{name}_{suffix}")
        db.execute(f"ALTER INDEX IF EXISTS {index} RENAME TO {renamed}")
    db.execute(f"ALTER TABLE {quote(relation)} RENAME TO {quote(name)}")
    return name


def rename_column(db: Database, relation: str, column: str, name: str) -> None:
    db.execute(f"ALTER TABLE {quote(relation)} RENAME COLUMN {quote(column)} TO {quote(name)}")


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
    wanted = _named(relation, indexes)
    ours = {n for (n,) in db.run("index_names", relation) if n.startswith(_index_prefix(relation))}
    for name in sorted(ours - wanted.keys()) if drop else ():
        db.execute(f"DROP INDEX {quote(name)}")
    for name in sorted(wanted.keys() - ours):
        key = ", ".join(map(quote, wanted[name]))
        db.execute(f"CREATE INDEX {quote(name)} ON {quote(relation)} ({key})")


def missing_indexes(db: Database, relation: str, indexes: Iterable[Sequence[str]]) -> set[str]:
    return _named(relation, indexes).keys() - {name for (name,) in db.run("index_names", relation)}


def stage_copy(db: Database, name: str, query: str, indexes: Iterable[Sequence[str]]) -> None:
    """Keep a query's rows in a temporary table until the commit."""
    db.execute(f"CREATE TEMP TABLE {quote(name)} ON COMMIT DROP AS {query}")
    for index in indexes:
        db.execute(f"CREATE INDEX ON pg_temp.{quote(name)} ({', '.join(map(quote, index))})")
    db.execute(f"ANALYZE pg_temp.{quote(name)}")


def _named(relation: str, indexes: Iterable[Sequence[str]]) -> dict[str, Sequence[str]]:
    return {_index_prefix(relation) + _index_digest(relation, index): index for index in indexes}


def _index_prefix(relation: str) -> str:
    return f"_{relation[:48]}_by_"


def _index_digest(relation: str, columns: Sequence[str]) -> str:
    """A history's index is named after the key that comes before `event_time`."""
    named = ",".join(columns[:-1] if relation.endswith("_history") else [relation, *columns])
    return hashlib.sha256(named.encode()).hexdigest()[:8]


def _column(name: str, type_: str) -> Column:
    if type_ in set(Kind):
        return Column(name, Kind(type_), optional=True)
    return OtherColumn(name, Kind.TEXT, optional=True, type=type_)
