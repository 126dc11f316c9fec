"""Has PostgreSQL check the SQL in a declaration, and runs it so that it cannot stall a sink."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from inorder.postgres.catalog import columns_of_query
from inorder.postgres.database import Database
from inorder.postgres.errors import StatementTimeoutError, message_of
from inorder.postgres.statements import quote, sql_type, type_name
from inorder.schemas.columns import Column
from inorder.schemas.errors import DeclarationError, InorderError
from inorder.sinks.engines.contract import Transaction

TIMEOUT_S = 30

Stubs = Mapping[str, Iterable[Column]]
"""The columns of each relation that some SQL may read."""

# Classes of SQLSTATE: cardinality violation and data exception are the fault of a row.
_OF_DATA = ("21", "22")
_OF_SQL = (*_OF_DATA, "0A", "3F", "42", "54")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "xmax", "cmin", "cmax", "ctid")
_RELATIVE_TIME = re.compile(
    r"'[^']*\b(now|today|tomorrow|yesterday)\b[^']*'(\s*::\s*text\b)?", re.IGNORECASE
)


class SqlTimeoutError(StatementTimeoutError):
    def __init__(self, table: str, error: psycopg.Error) -> None:
        InorderError.__init__(
            self,
            f"The SQL of table {table!r} was cancelled ({message_of(error)}; it may take "
            f"{TIMEOUT_S} s); make it end sooner, and run `inorder migrate`.",
        )
        self.sqlstate = error.sqlstate


@dataclass
class Attempt:
    failure: str | None = None
    """PostgreSQL's message, if the data made a statement fail."""


def stub(columns: Iterable[Column]) -> str:
    """A query that has these columns and reads nothing. The planner cannot fold its nulls."""
    nulls = ", ".join(f"NULL::{sql_type(c)} AS {quote(c.name)}" for c in columns)
    return f"SELECT {nulls} OFFSET 0"


def over(inputs: Mapping[str, str], query: str) -> str:
    """`query`, in which the name of each input stands for another query."""
    named = ", ".join(f"{quote(name)} AS NOT MATERIALIZED ({sql})" for name, sql in inputs.items())
    return f"{'WITH ' * bool(named)}{named} SELECT * FROM ({query}\n) AS result"


def columns(db: Database, query: str, inputs: Stubs) -> list[Column]:
    """What `query` gives. It writes nothing, and no input need exist. Raises `DeclarationError`."""
    with _explained(db, inputs):
        return columns_of_query(db, _stubbed(query, inputs))


def by_name(given: Iterable[Column]) -> dict[str, Column]:
    """A SELECT's columns as those of a relation. Raises `DeclarationError` for an unfit name."""
    named: dict[str, Column] = {}
    for column in given:
        name = column.name
        if name in named:
            raise DeclarationError(f"its SQL gives two columns {name!r}; rename one with AS.")
        if not name.isidentifier() or name.startswith("_") or name in _SYSTEM_COLUMNS:
            raise DeclarationError(f"its SQL gives a column called {name!r}; rename it with AS.")
        named[name] = column
    return named


def types(columns: Iterable[Column]) -> dict[str, str]:
    return {column.name: type_name(column) for column in columns}


def check(db: Database, query: str, inputs: Stubs) -> None:
    """Refuse SQL whose result depends on anything but its inputs. It needs the right to write."""
    with _explained(db, inputs):
        # Without the names of its columns, which may repeat.
        db.run("create_trial_view", query=_stubbed(query, inputs))
        impurity = db.run("impurity_of_trial_view").fetchone()
        raise psycopg.Rollback
    if impurity is None and (time := _relative_time(db, query, inputs)):
        impurity = "call", time
    match impurity:
        case "relation", name:
            raise DeclarationError(f"its SQL reads {name}{_not_an_input(inputs)}")
        case "user", name:
            raise DeclarationError(
                f"its SQL uses {name}, which is not PostgreSQL's own and may change; "
                "write it out in the SQL, or use it in a View."
            )
        case "call", name:
            raise DeclarationError(
                f"its SQL uses {name}, so the same events could give other rows; "
                "use the events' own fields, or move that part to a View."
            )


@contextmanager
def running(tx: Transaction, table: str, *, is_bounded: bool = True) -> Iterator[None]:
    """For statements that hold a user's SQL: fixed settings, the ordinary planner and a timeout.

    Work that is not bounded, such as reading a whole history, may take as long as it needs.
    """
    tx.db.run("enter_user_sql", timeout=str(int(TIMEOUT_S * 1000) * is_bounded))
    try:
        yield
    except psycopg.errors.QueryCanceled as error:
        raise SqlTimeoutError(table, error) from None
    tx.db.run("leave_user_sql")


@contextmanager
def attempt(db: Database) -> Iterator[Attempt]:
    """A savepoint. If a row makes a statement fail, the block is undone and `failure` says why."""
    outcome = Attempt()
    try:
        with db.connection.transaction():
            yield outcome
    except psycopg.Error as error:
        if not (error.sqlstate or "").startswith(_OF_DATA):
            raise
        outcome.failure = message_of(error)


def _stubbed(query: str, inputs: Stubs) -> str:
    return over({name: stub(columns) for name, columns in inputs.items()}, query)


def _relative_time(db: Database, query: str, inputs: Stubs) -> str | None:
    """A literal such as 'now' becomes a constant as it is parsed, and leaves no trace in a view.

    PostgreSQL reads it as a time if it refuses other text in its place.
    """
    for quoted in re.finditer(r"'[^']*'", query):
        if found := _RELATIVE_TIME.match(query, quoted.start()):
            other = f"{query[: found.start(1)]}never'{query[found.end() :]}"
            try:
                with db.connection.transaction():
                    columns_of_query(db, _stubbed(other, inputs))
            except psycopg.errors.InvalidDatetimeFormat:
                return quoted[0]
            except (psycopg.DataError, psycopg.ProgrammingError):
                continue
    return None


@contextmanager
def _explained(db: Database, inputs: Stubs) -> Iterator[None]:
    try:
        with db.connection.transaction():
            yield
    except psycopg.errors.UndefinedTable as error:
        raise DeclarationError(
            f"PostgreSQL refuses its SQL: {message_of(error)}; it can read {', '.join(inputs)}."
        ) from None
    except psycopg.Error as error:
        if not (error.sqlstate or "").startswith(_OF_SQL):
            raise
        cure = " ".join((error.diag.message_hint or "Correct it.").split())
        raise DeclarationError(f"PostgreSQL refuses its SQL: {message_of(error)}. {cure}") from None


def _not_an_input(inputs: Stubs) -> str:
    return (
        f", whose changes it would miss; read only {', '.join(inputs)}, without a schema's name, "
        "or join the rest in a View."
    )
