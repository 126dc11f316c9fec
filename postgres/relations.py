"""Tables and views as plain values, each of which can give the database its shape.

A relation that exists is altered rather than replaced, so that what users have built on it stays.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from inorder.postgres.catalog import (
    columns_in,
    columns_of_query,
    convert,
    drop,
    kind_of,
    set_indexes,
    types_in,
    widens,
)
from inorder.postgres.database import Database
from inorder.postgres.statements import (
    assigned,
    defined,
    listed,
    literal,
    quote,
    statement,
    type_name,
)
from inorder.schemas.columns import Column, Kind

UPDATED_AT = "updated_at"
_STAMP = f"{UPDATED_AT} timestamptz NOT NULL DEFAULT now()"


@dataclass(frozen=True)
class StoredTable:
    """A table. `migrate` fills a temporary one of the same name, and then installs its rows."""

    name: str
    columns: Sequence[Column]
    _: KW_ONLY
    primary: Sequence[str] = ()

    required: Sequence[str] | None = None
    """If given, required columns are NOT NULL, unless null in one of these FROM items."""
    unique: Sequence[str] | None = None
    """Columns, which may be null, in which no two rows agree. With none, it has a single row."""
    indexes: Sequence[Sequence[str]] = ()
    is_stamped: bool = False
    """Whether it also has `updated_at`."""
    kept: str = ""
    """A condition for the rows that a rebuild cannot work out again, and so carries over."""

    @property
    def unique_index(self) -> str | None:
        """The name of the index on which its rightness rests."""
        if self.primary:
            return f"_{self.name}_pkey"
        return None if self.unique is None else f"_{self.name}_key"

    def stage(self, db: Database) -> None:
        db.execute(f"CREATE TEMP TABLE {quote(self.name)} ({self._body}) ON COMMIT DROP")
        self._index(db)

    def install(self, db: Database) -> None:
        """Make the real table hold what the temporary one does, writing only rows that differ."""
        name, staged = quote(self.name), f"pg_temp.{quote(self.name)}"
        if kind_of(db, self.name) != "TABLE":
            grants = drop(db, self.name)
            room = " WITH (fillfactor = 80)" * bool(self.unique_index)  # for updates
            _run(db, [f"CREATE TABLE {name} ({self._body}){room}", *grants])
        # With no replica identity, a publication of all tables would refuse our updates.
        _alter(db, name, ["REPLICA IDENTITY FULL"])
        present = types_in(db, self.name)
        widened = [c for c in self.columns if widens(present.get(c.name, ""), type_name(c))]
        convert(db, self.name, widened)
        altered = [
            c for c in self.columns if present.get(c.name) != type_name(c) and c not in widened
        ]
        keeps_key = self._keeps_key(db, altered)
        # Matching whole rows is slow, but a foreign key must not see those go that stay.
        by_rows = not self.primary and db.value("is_referenced", self.name)
        if not (keeps_key or by_rows):
            db.execute(f"DELETE FROM {name}")  # TRUNCATE would look empty to older snapshots
            _alter(db, name, [f"DROP CONSTRAINT IF EXISTS {quote(f'_{self.name}_pkey')}"])
        unique = db.value("index_columns", self.name, f"_{self.name}_key")
        if unique and not (keeps_key or (by_rows and unique == list(self.unique or ()))):
            db.execute(f"DROP INDEX {quote(f'_{self.name}_key')}")
        strict = self._never_null(db, staged)
        self._reshape(db, list(present), altered, strict)
        if keeps_key:
            db.run("delete_others", table=name, given=staged, same_key=self._same_key)
            db.execute(self.merge(f"{staged} AS given"))
        elif by_rows:
            for step in ("delete_other_rows", "insert_other_rows"):
                db.run(step, table=name, staged=staged, columns=listed(self.columns))
        else:
            columns = listed(self.columns)
            db.execute(f"INSERT INTO {name} ({columns}) SELECT {columns} FROM {staged}")
        db.run("check_constraints")  # a table with checks pending cannot be altered
        self._index(db)
        changes = [f"ALTER COLUMN {quote(column)} SET NOT NULL" for column in strict]
        _alter(db, name, [*changes, *["REPLICA IDENTITY DEFAULT"] * bool(self.primary)])

    def is_whole(self, db: Database) -> bool:
        """Whether the real table has its columns, with their types, and its unique index."""
        present, unique = types_in(db, self.name), self.unique_index
        has_index = not unique or db.value("index_columns", self.name, unique)
        return bool(has_index) and all(present.get(c.name) == type_name(c) for c in self.columns)

    def merge(self, rows: str, gone: str = "false") -> str:
        """A statement that writes those of `rows`, a FROM item called `given`, that differ."""
        others = [column for column in self.columns if column.name not in self.primary]
        shown, stamp = [column for column in others if not column.name.startswith("_")], "now()"
        if shown != others:
            is_same = f"({listed(shown, 'stored')}) IS NOT DISTINCT FROM ({listed(shown, 'given')})"
            stamp = f"CASE WHEN {is_same} THEN stored.{UPDATED_AT} ELSE now() END"
        return statement(
            "merge_rows",
            table=quote(self.name),
            given=rows,
            same_key=self._same_key,
            gone=gone,
            stored_values=listed(others, "stored"),
            given_values=listed(others, "given"),
            assignments=assigned(others, "given") + f", {UPDATED_AT} = {stamp}" * self.is_stamped,
            columns=listed(self.columns),
            values=listed(self.columns, "given"),
        )

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"stored.{quote(name)} = given.{quote(name)}" for name in self.primary)

    @property
    def _body(self) -> str:
        if not self.is_stamped:
            return defined(self.columns)
        hidden = [column for column in self.columns if column.name.startswith("_")]
        shown = [column for column in self.columns if column not in hidden]
        return ", ".join(filter(None, [defined(shown), _STAMP, defined(hidden)]))

    def _keeps_key(self, db: Database, altered: Sequence[Column]) -> bool:
        """Whether rows can be matched by their key, so that users' references to them stay."""
        if not self.primary or any(column.name in self.primary for column in altered):
            return False
        indexes = (f"_{self.name}_{suffix}" for suffix in ("pkey", "key"))
        return list(self.primary) in (db.value("index_columns", self.name, i) for i in indexes)

    def _reshape(
        self, db: Database, present: list[str], altered: Sequence[Column], strict: Sequence[str]
    ) -> None:
        staying = [column.name for column in self.columns if column not in altered]
        ours = [*staying, *[UPDATED_AT] * self.is_stamped]
        changes = [f"DROP COLUMN {quote(name)}" for name in present if name not in ours]
        changes += [f"ADD COLUMN {defined([column])}" for column in altered]
        changes += [f"ADD COLUMN {_STAMP}"] * (self.is_stamped and UPDATED_AT not in present)
        changes += [f"ALTER COLUMN {quote(n)} DROP NOT NULL" for n in staying if n not in strict]
        _alter(db, quote(self.name), changes)

    def _never_null(self, db: Database, staged: str) -> list[str]:
        if self.required is None:
            return list(self.primary)
        names = [c.name for c in self.columns if not (c.optional or c.name.startswith("_"))]
        for source in (staged, *self.required):
            has = {c.name for c in db.execute(f"SELECT * FROM {source} LIMIT 0").description or ()}
            if asked := [name for name in names if name in has and name not in self.primary]:
                tests = ", ".join(f"bool_or({quote(name)} IS NULL)" for name in asked)
                (found,) = db.execute(f"SELECT {tests} FROM {source}")
                nullable = {name for name, is_null in zip(asked, found, strict=True) if is_null}
                names = [name for name in names if name not in nullable]
        return names

    def _index(self, db: Database) -> None:
        name, unique = quote(self.name), self.unique_index
        if unique and not db.value("index_columns", self.name, unique):
            key = ", ".join(map(quote, self.primary or self.unique or ())) or "(true)"
            db.execute(
                f"ALTER TABLE {name} ADD CONSTRAINT {quote(unique)} PRIMARY KEY ({key})"
                if self.primary
                else f"CREATE UNIQUE INDEX {quote(unique)} ON {name} ({key}) NULLS NOT DISTINCT"
            )
        self.set_indexes(db)

    @property
    def further_indexes(self) -> list[Sequence[str]]:
        key = tuple(self.primary or self.unique or ())
        return [index for index in self.indexes if tuple(index) != key[: len(index)]]

    def set_indexes(self, db: Database) -> None:
        set_indexes(db, self.name, self.further_indexes)


@dataclass(frozen=True)
class View:
    name: str
    query: str

    def install(self, db: Database) -> None:
        """A view can gain columns at its end. For any other change it is made anew."""
        name, grants = quote(self.name), []
        present, wanted = columns_in(db, self.name), columns_of_query(db, self.query)
        if kind_of(db, self.name) == "VIEW" and set(present) <= set(wanted):
            wanted = present + [column for column in wanted if column not in present]
        else:
            grants = drop(db, self.name)
        collated = (f"{quote(c.name)}{_collation(c)} AS {quote(c.name)}" for c in wanted)
        query = f"SELECT {', '.join(collated)} FROM ({self.query}\n) AS result"
        _run(db, [f"CREATE OR REPLACE VIEW {name} AS {query}", *grants])


@dataclass(frozen=True)
class MaterializedView:
    name: str
    query: str
    unique: Sequence[str]
    indexes: Sequence[Sequence[str]] = ()

    @property
    def unique_index(self) -> str:
        return f"_{self.name}_key"

    def install(self, db: Database) -> None:
        name, grants = quote(self.name), drop(db, self.name)
        key = ", ".join(map(quote, self.unique))
        index = (
            f"CREATE UNIQUE INDEX {quote(self.unique_index)} ON {name} ({key}) NULLS NOT DISTINCT"
        )
        _run(db, [f"CREATE MATERIALIZED VIEW {name} AS {self.query}", index, *grants])
        self.set_indexes(db)

    def set_indexes(self, db: Database) -> None:
        set_indexes(db, self.name, self.indexes)


@dataclass(frozen=True)
class Trigger:
    """Runs `body` after each INSERT into `table`, whose rows it finds in `_inserted`."""

    name: str
    table: str
    body: str

    def install(self, db: Database) -> None:
        db.run(
            "create_trigger",
            function=quote(self.name),
            table=quote(self.table),
            body=literal(self.body),
        )


Relation = StoredTable | View | MaterializedView | Trigger


def _collation(column: Column) -> str:
    return ' COLLATE "C"' * (type_name(column) == Kind.TEXT)


def _alter(db: Database, table: str, changes: Sequence[str]) -> None:
    if changes:
        db.execute(f"ALTER TABLE {table} {', '.join(changes)}")


def _run(db: Database, commands: Iterable[str]) -> None:
    for command in commands:
        db.execute(command)
