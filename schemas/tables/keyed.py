"""Tables with one row a key, which its events lead to one step at a time.

A row is a tuple of values as frames hold them, with times as epoch microseconds.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from inorder.schemas.columns import GROUPABLE, Column, Columns, find
from inorder.schemas.errors import DeclarationError
from inorder.schemas.source import FirstOf
from inorder.schemas.tables.base import BaseTable, Description, Fields, Inheritance, field_names
from inorder.schemas.tables.filters import Filter, Where, build_filter

if TYPE_CHECKING:
    import polars as pl

    from inorder.schemas.stream import Stream

Row = tuple[Any, ...]
Step = Callable[[Row | None, int], Row | None]
"""From a key's row and an event's index to its next row. None is no row. Raises `Refuse`."""


class Refuse(Exception):
    """Raise it to leave the row as it is, and list the event in `anomalies` with this reason."""


@dataclass(frozen=True, eq=False)
class KeyedInput:
    """The events of one stream that a table folds."""

    stream: "Stream[Any]"
    key: tuple[Column, ...]
    where: Filter

    @classmethod
    def of(cls, stream: "Stream[Any]", key: Fields | None, where: Where) -> "KeyedInput":
        key = key or (None if isinstance(stream.key, FirstOf) else stream.key)
        if not key:
            raise DeclarationError("it needs a key; give key= to the table, or one to the stream.")
        if (fields := field_names(key, "key")) == ("event_id",):
            raise DeclarationError(
                "each event would be a key of its own; use a field that they share."
            )
        if "event_time" in fields:
            raise DeclarationError(
                "event_time orders a key's events; use another field as the key."
            )
        columns = (find(stream.columns, name, "key", GROUPABLE) for name in fields)
        required = tuple(replace(column, optional=False) for column in columns)
        return cls(stream, required, build_filter(stream.columns, where))


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyedTable(BaseTable):
    sources: tuple[KeyedInput, ...]
    row: tuple[Column, ...]
    """What a row holds besides its key."""

    is_input = is_stamped = True
    has_status: ClassVar[bool] = False
    """Whether a row starts with `status`. A feed then records only changes of that."""

    def __post_init__(self) -> None:
        taken = [*self.key, *(column.name for column in self.row), "updated_at"]
        for clash in (name for name in taken if taken.count(name) > 1):
            raise DeclarationError(
                f"the field {clash!r} clashes with the table's own column of that name; "
                "leave it out, or rename it and give it the old name as its alias."
            )

    @abstractmethod
    def reads(self, source: KeyedInput) -> Sequence[Column]:
        """The columns of an event that a step needs."""

    @abstractmethod
    def stepper(self, events: Sequence["pl.DataFrame"], inputs: Sequence[int]) -> Step:
        """`inputs` says for each index which source it is of, and so which frame has the event."""

    @abstractmethod
    def rules(self) -> Description:
        """What decides a step, as JSON."""

    @property
    def has_timeouts(self) -> bool:
        return False

    def next_due(self, old: Row | None, new: Row | None, time: int, due: int | None) -> int | None:
        """When the row times out, after a step at `time`. Raises `Refuse`."""
        raise NotImplementedError

    def time_out(self, row: Row, time: int) -> Row | None:
        """The step that a timeout takes. Raises `Refuse`."""
        raise NotImplementedError

    def newest_rows(self, events: "pl.DataFrame") -> "pl.DataFrame":
        """The rows that these events would give, in a table where `newest_wins`."""
        raise NotImplementedError

    @property
    def newest_wins(self) -> bool:
        """Whether a key's last event alone decides its row, and always leaves one."""
        return False

    @property
    def label(self) -> str | None:
        """The field that says, in `anomalies`, what an event was."""
        return None

    def status_of(self, row: Row | None) -> str | None:
        return None

    @property
    def expects(self) -> Filter:
        """What one of each key's events should match."""
        return {}

    @property
    def key_columns(self) -> tuple[Column, ...]:
        return self.sources[0].key

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.key_columns)

    @cached_property
    def columns(self) -> Columns:
        return {c.name: c for c in (*self.key_columns, *self.row) if not c.name.startswith("_")}

    @property
    def time(self) -> str | None:
        return "event_time" if "event_time" in self.columns else None

    @property
    def lookups(self) -> Mapping[str, tuple[str, ...]]:
        return {s.stream.history: tuple(column.name for column in s.key) for s in self.sources}

    def describe(self) -> Description:
        return self.rules() | {
            "kind": "keyed",
            "inputs": self.lookups,
            "columns": {name: column.kind for name, column in self.columns.items()},
            "where": self.sources[0].where,
            "order": [column.name for source in self.sources for column in source.stream.order],
            "by_position": [s.stream.order != s.stream.full_order for s in self.sources],
            "required": [name for name, column in self.columns.items() if not column.optional],
        }

    def inherit(self, old: Description) -> Inheritance:
        """Each key goes on from the row that its pruned events had led to."""
        new = self.description
        altered = {
            name for name, kind in new["columns"].items() if old["columns"].get(name) != kind
        }
        if old["inputs"] != new["inputs"] or altered & {*self.key, "status"}:
            return Inheritance()
        rules = ("where", "order", *self.rules().keys() - {"unmatched"})
        changed = altered or any(old.get(name, new[name]) != new[name] for name in rules)
        loss = "would keep what its pruned events led to under the earlier declaration"
        return Inheritance(True, dict.fromkeys(altered), loss if changed else None)


def copied(source: KeyedInput, keep: Fields) -> tuple[Column, ...]:
    """The columns that a row copies from an event: those in `keep`, then its place in the order."""
    stream, own = source.stream, {column.name for column in source.key}
    kept = (find(stream.columns, name, "keep") for name in field_names(keep, "keep"))
    columns = {c.name: c for c in (*kept, *stream.full_order) if c.name not in own}
    return tuple(columns.values())


def plain_rows(frame: "pl.DataFrame", columns: Sequence[Column]) -> list[Row]:
    values = (frame[column.name].to_physical().to_list() for column in columns)
    return list(zip(*values, strict=True))
