"""What every kind of table has in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from inorder.schemas import names
from inorder.schemas.columns import Column, Columns
from inorder.schemas.errors import DeclarationError
from inorder.schemas.windows import Window

if TYPE_CHECKING:
    from inorder.schemas.stream import Stream

Fields = str | Sequence[str]
Description = dict[str, Any]


def field_names(fields: Fields, role: str) -> tuple[str, ...]:
    found = (fields,) if isinstance(fields, str) else fields
    if not isinstance(found, list | tuple) or not all(isinstance(name, str) for name in found):
        raise DeclarationError(f"{role} is {fields!r}; give a field's name, or a list of names.")
    return tuple(dict.fromkeys(found))


@dataclass(frozen=True, kw_only=True)
class OtherColumn(Column):
    """A column that a user's SQL gives, of a type that no field has. It is read as text."""

    type: str


@dataclass(frozen=True, eq=False)
class Input:
    """A relation that a table reads: a stream's history, or another table."""

    name: str
    columns: Columns | None
    """None where only PostgreSQL can tell them. The table's engine then has them."""
    streams: tuple[str, ...]
    """The streams whose events reach it."""
    stream: "Stream[Any] | None" = None
    """The stream, if this is its history."""
    key: tuple[str, ...] = ()
    """The key, if this is a table."""


class Inputs(Protocol):
    """What a declaration may read. Both methods raise `DeclarationError`."""

    def own(self, cure: str) -> Input:
        """The history of the stream in whose `tables` it stands."""

    def find(self, name: str, role: str) -> Input: ...


@dataclass(frozen=True)
class Inheritance:
    """What a table that is rebuilt after a prune can take over from its earlier self."""

    applies: bool = False
    """Whether the state that pruning left is kept at all."""
    sources: Mapping[str, str | None] = field(default_factory=dict)
    """For a column of that state, the earlier one that fills it, if not its namesake."""
    loss: str | None = "would lack the events that were pruned"


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseTable(ABC):
    """A checked declaration. Operations, routes and panels know no more of a table than this."""

    name: str
    inputs: tuple[Input, ...]
    indexes: tuple[tuple[str, ...], ...] = ()
    window: Window | None = None
    feed: bool = False
    was: str | None = None
    read_by: tuple[tuple[str, ...], ...] = ()
    """For each table kept from this one, the columns by which that looks rows up, if any."""

    is_input: ClassVar[bool] = False
    """Whether other tables may be kept from this one."""
    has_anomalies: ClassVar[bool] = False
    """Whether it can refuse an event."""
    is_stamped: ClassVar[bool] = False
    """Whether its rows also have `updated_at`."""

    @property
    @abstractmethod
    def columns(self) -> Columns | None:
        """The columns for readers, or None where only PostgreSQL can tell them."""

    @property
    @abstractmethod
    def key(self) -> tuple[str, ...]:
        """The columns by which rows are looked up."""

    @abstractmethod
    def describe(self) -> Description:
        """All that decides the table's rows, as JSON. A change rebuilds the table."""

    @property
    def unique(self) -> tuple[str, ...] | None:
        """The columns in which no two rows agree, if there are such."""
        return self.key

    @property
    def time(self) -> str | None:
        """The column to which a range of time applies."""
        return None

    @property
    def measures(self) -> tuple[str, ...]:
        """The columns that are worth a chart."""
        return ()

    @property
    def relations(self) -> tuple[str, ...]:
        """The names that it takes in the schema, other than those that start with `_`."""
        return (self.name,)

    @property
    def lookups(self) -> Mapping[str, tuple[str, ...]]:
        """For each input that it reads by key, the columns of that key. `migrate` indexes them."""
        return {}

    @property
    def keyed_by(self) -> Mapping[str, tuple[str, ...]]:
        """For each input, the columns whose values become the table's key as they are."""
        return self.lookups

    @property
    def needs_sql(self) -> bool:
        """Whether only PostgreSQL can work out its rows, even for `replay`."""
        return False

    @property
    def is_aggregated(self) -> bool:
        """Whether processors work out what each batch adds to it."""
        return False

    @property
    def is_quick_by_key(self) -> bool:
        """Whether reading one key's rows costs little however large the inputs are."""
        return True

    @property
    def needs_only_last_events(self) -> bool:
        """Whether a topic that keeps only each Kafka key's last record would do."""
        return False

    def inherit(self, old: Description) -> Inheritance:
        """`old` describes a table of the same kind."""
        return Inheritance()

    @cached_property
    def description(self) -> Description:
        """`describe`, as it comes back from the database."""
        plain: Description = json.loads(json.dumps(self.describe()))
        return plain

    @cached_property
    def streams(self) -> tuple[str, ...]:
        """The streams whose events reach it. The first answers for it in reports."""
        return tuple(dict.fromkeys(name for source in self.inputs for name in source.streams))


@dataclass(frozen=True, eq=False)
class Declaration(ABC):
    """What a user writes to declare a table."""

    _: KW_ONLY
    indexes: Sequence[Fields] = ()
    """Further indexes, each a column's name or a list of names."""
    was: str | None = None
    """The table's former name, if `migrate` is to rename it."""

    @abstractmethod
    def build(self, name: str, inputs: Inputs) -> BaseTable:
        """Raises `DeclarationError` for a mistake."""


@dataclass(frozen=True, eq=False)
class Table:
    """Declares, at module level, a table that is not of one stream alone."""

    name: str
    declaration: Declaration

    def __post_init__(self) -> None:
        check_declared(self.name, self.declaration)


def check_declared(name: str, declaration: object) -> None:
    names.check_name(name, "table")
    if not isinstance(declaration, Declaration):
        raise DeclarationError(
            f"the table {name!r} must be a State, Latest, Fold, Totals, Query or View."
        )
