"""What every engine answers. Sinks and operations call nothing else, and name no kind of table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation
from inorder.postgres.statements import Parameters, listed
from inorder.postgres.transfer import bound
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.tables.base import BaseTable, Description
from inorder.sinks.engines.memory import Frames, Replayed

T = TypeVar("T", bound=BaseTable)

SIGN = Column("_sign", Kind.INTEGER)

Scope = pl.DataFrame
"""A part of a table that is checked or repaired at once: some keys or, without columns, all."""


@dataclass
class Transaction:
    """A transaction that is open, in which look-ups are planned by index."""

    db: Database
    optimistic: bool = False
    """Whether to count on there being no conflict. One fails the transaction, and nothing else."""
    is_backfill: bool = False
    """Whether `migrate` is filling temporary tables. Feeds record nothing then."""
    repaired: int = 0
    """The keys that a late event made an engine work out again."""
    repairs: list[str] = field(default_factory=list)
    """The IDs of the late events that did so."""
    has_applied: bool = False
    """Whether an engine has followed a change of its inputs."""
    is_unfinished: bool = False
    """Set by a tick that has left work for the next."""
    last: list[Callable[[], None]] = field(default_factory=list)
    """What to do just before the commit, because others wait for it."""

    def __post_init__(self) -> None:
        self.db.use_indexes()

    @contextmanager
    def ordinary_planner(self) -> Iterator[None]:
        """For users' SQL, and for whatever reads whole tables."""
        self.db.run("use_any_plan")
        yield
        self.db.use_indexes()


@dataclass(frozen=True)
class Partials:
    """What processors have aggregated of a frame of events."""

    covered: pl.Series
    """Whether each event is in them."""
    deltas: Mapping[str, Sequence[pl.DataFrame]]
    """By the name of each table in `Stream.aggregated`."""


class Change(ABC):
    """The rows that a history or a table has gained and lost in this transaction."""

    @abstractmethod
    def rows(self, columns: Sequence[Column], parameters: Parameters) -> str:
        """A query for these columns of those rows, and for `_sign`: 1 if gained, -1 if lost."""


@dataclass(frozen=True)
class FrameChange(Change):
    """A history's change is always of this form. Only `forget` takes events out of one."""

    added: pl.DataFrame
    removed: pl.DataFrame
    partials: Partials | None = None

    def rows(self, columns: Sequence[Column], parameters: Parameters) -> str:
        columns = [*columns, SIGN]
        signed = [
            frame.select(
                *(c.name for c in columns[:-1]),
                pl.repeat(sign, pl.len(), dtype=pl.Int64).alias(SIGN.name),
            )
            for sign, frame in ((1, self.added), (-1, self.removed))
        ]
        collated = (
            listed([c]) + ' COLLATE "C"' * (c.kind is Kind.TEXT) + f" AS {listed([c])}"
            for c in columns
        )
        return f"SELECT {', '.join(collated)} FROM {bound(pl.concat(signed), columns, parameters)}"


Changes = Mapping[str, Change]
"""By the name of the history or table."""


class Subject(NamedTuple):
    """Whom to forget: the events of a history in which `column` has one of `values`."""

    history: str
    column: Column
    values: list[str]
    """As PostgreSQL spells them."""


class Comparison(NamedTuple):
    """Two queries with these columns, which give the same rows if a relation is right."""

    relation: str
    columns: Sequence[str]
    expected: str
    actual: str
    parameters: Sequence[Any] = ()


class Remark(NamedTuple):
    """Something that the events themselves say, and that a person may want to look into."""

    table: str
    what: str
    total: int
    examples: list[str]


class Engine(ABC, Generic[T]):
    """Keeps one table. It holds no state of its own, so threads and transactions share it."""

    survives_prune: ClassVar[bool] = True
    """Whether it can do without old events. If not, `prune` leaves the histories that it reads."""

    def __init__(self, db: Database, table: T, inputs: Mapping[str, Columns]) -> None:
        """`db` is for having PostgreSQL check SQL, when none of the relations need exist."""
        self.table, self.name = table, table.name
        self.columns: Columns = table.columns or {}
        """What readers see."""

    @classmethod
    def of(cls, db: Database, table: T, inputs: Mapping[str, Columns]) -> "Engine[T]":
        """This engine, or another that suits the table better."""
        return cls(db, table, inputs)

    @staticmethod
    def in_memory(table: T, inputs: Frames, until: datetime) -> Replayed:
        """The table with no database, where it needs no SQL."""
        raise NotImplementedError

    @property
    def description(self) -> Description:
        """The table's, with whatever else decides its relations. A change rebuilds it."""
        return self.table.description

    def check(self, db: Database) -> None:
        """Raise `DeclarationError` for what only PostgreSQL can find. `migrate` calls it."""

    @abstractmethod
    def relations(self) -> list[Relation]:
        """What `migrate` creates, in this order."""

    @abstractmethod
    def apply(self, tx: Transaction, changes: Changes) -> Change | None:
        """Follow the inputs, some of which have changed. Take all locks in one pass."""

    def next_scope(self, tx: Transaction, previous: Scope | None) -> Scope | None:
        """Scopes that together cover the table, each of bounded size."""
        return Scope() if previous is None else None

    @abstractmethod
    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        """What the relations should hold, by the inputs and by what `prune` has left."""

    @abstractmethod
    def repair(self, tx: Transaction, scope: Scope) -> Change | None:
        """Make them hold that, while sinks and readers go on."""

    def forget(self, tx: Transaction, changes: Changes, subject: Subject) -> Change | None:
        """As `apply`, and erase the subject from whatever else the engine has kept."""
        return self.apply(tx, changes) if self.is_fed_by(changes) else None

    def seal(self, tx: Transaction, scope: Scope, horizon: datetime) -> None:
        """Get ready, a scope at a time, to do without the events before `horizon`."""

    def prune(self, tx: Transaction, horizon: datetime) -> None:
        """Then, just before they are deleted, in that transaction. Any plan may be used."""

    def tick(self, tx: Transaction, complete_through: datetime | None) -> Change | None:
        """Do a bounded amount of what no event sets off, such as roll-ups and timeouts."""
        return None

    def pause(self, tick_s: float) -> float | None:
        """Seconds from one tick, which took this long, to the next. None if it needs no ticks."""
        return None

    @property
    def follows_clock(self) -> bool:
        """Whether a tick may have work even though nothing was written."""
        return False

    @property
    def queues(self) -> list[str]:
        """The relations that ticks drain."""
        return []

    def remarks(self, tx: Transaction, most: int) -> list[Remark]:
        """What `audit` notes beside anomalies."""
        return []

    def statuses(self, tx: Transaction, scope: Scope) -> Mapping[str, str]:
        """By event ID, the status that each accepted event of these keys led to, if any."""
        return {}

    @property
    def stored_in(self) -> str:
        """The relation whose size says what reading all of the table costs."""
        return self.name

    def is_fed_by(self, changes: Changes) -> bool:
        return any(source.name in changes for source in self.table.inputs)


def propagate(
    tx: Transaction,
    engines: Iterable[Engine[Any]],
    changes: Mapping[str, Change | None],
    subject: Subject | None = None,
) -> None:
    """Pass changes on through every chain of tables. The transaction should commit next."""
    made = {name: change for name, change in changes.items() if change}
    for engine in engines:
        change = None
        if subject:
            change = engine.forget(tx, made, subject)
        elif engine.is_fed_by(made):
            change, tx.has_applied = engine.apply(tx, made), True
        if change:
            made[engine.name] = change
    while tx.last:
        tx.last.pop(0)()


def scopes(tx: Transaction, engine: Engine[Any]) -> Iterator[Scope]:
    scope = None
    while (scope := engine.next_scope(tx, scope)) is not None:
        yield scope
