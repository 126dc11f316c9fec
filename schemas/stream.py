"""A stream: a source of events, and the tables kept from them."""

import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from inorder.schemas import names
from inorder.schemas.columns import GROUPABLE, Column, find
from inorder.schemas.description import describe, fingerprint
from inorder.schemas.errors import DeclarationError
from inorder.schemas.keyed import KeyedTable, build_keyed
from inorder.schemas.source import E, Source
from inorder.schemas.tables import Fields, Latest, State, Table, Totals, field_names
from inorder.schemas.totals import TotalsTable, build_totals


@dataclass(frozen=True, eq=False, kw_only=True)
class Stream(Source[E]):
    """Declares a stream. A mistake raises `DeclarationError` here, before anything connects."""

    tables: Mapping[str, Table] = field(default_factory=dict)
    tie_break: Fields = ()
    """Fields that order events of equal time, ahead of their IDs."""
    history_partitions: int = 1
    """Above 1, the history is hash-partitioned by ID, which spreads contention on its index."""

    def __post_init__(self) -> None:
        try:
            self.check()
            for name, table in self.tables.items():
                names.check_name(name, "table")
                if not isinstance(table, State | Latest | Totals):
                    raise DeclarationError(f"the table {name!r} must be a State, Latest or Totals.")
                for column in table.columns if isinstance(table, Totals) else ():
                    names.check_field(column, names.MAX_NAME)
            if self.history_partitions not in range(1, 257):
                raise DeclarationError("history_partitions is a number from 1 to 256.")
            _ = self.order
            names.check_distinct(self.relations)
        except DeclarationError as error:
            raise DeclarationError(f"Stream {self.name!r}: {error}") from None

    @cached_property
    def order(self) -> tuple[Column, ...]:
        """The columns by which events sort."""
        ties = [find(self.columns, f, "tie_break", GROUPABLE) for f in field_names(self.tie_break)]
        for optional in (column.name for column in ties if column.optional):
            raise DeclarationError(f"tie_break needs a value in every event; require {optional!r}.")
        return tuple(dict.fromkeys([self.columns["event_time"], *ties, self.columns["event_id"]]))

    @cached_property
    def keyed(self) -> Mapping[str, KeyedTable]:
        """The `State` and `Latest` tables."""
        key = self.key if isinstance(self.key, str) else None
        return {
            name: self._build(name, build_keyed, table, self.columns, key, self.order)
            for name, table in self.tables.items()
            if isinstance(table, State | Latest)
        }

    @cached_property
    def totals(self) -> Mapping[str, TotalsTable]:
        return {
            name: self._build(name, build_totals, table, self.columns, self.keyed)
            for name, table in self.tables.items()
            if isinstance(table, Totals)
        }

    def totals_over(self, source: KeyedTable | None) -> list[TotalsTable]:
        """The totals that take deltas from a keyed table's rows or, for None, from the events."""
        return [t for t in self.totals.values() if t.over is source and t.takes_deltas]

    @property
    def aggregated(self) -> list[TotalsTable]:
        """The tables whose deltas a processor computes."""
        return self.totals_over(None)

    @property
    def indexed(self) -> list[tuple[Column, ...]]:
        """The sets of columns that go into an index together, so their size has a limit."""
        keys = ((table.key,) for table in self.keyed.values())
        return [(self.columns["event_id"],), *keys, *(t.by for t in self.totals.values())]

    @property
    def table_names(self) -> list[str]:
        """Every table that this stream's events reach."""
        return list(self.tables)

    @property
    def history(self) -> str:
        return names.history_name(self.name)

    @property
    def relations(self) -> list[str]:
        """The public relations that this stream adds to the database."""
        return [self.history, *self.keyed, *self.totals, *(f"{t}_summary" for t in self.totals)]

    @cached_property
    def description(self) -> dict[str, Any]:
        """All that decides the tables' contents, as JSON."""
        return describe(self)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.description)

    def replay(
        self, events: Iterable[E | Mapping[str, Any] | bytes | str]
    ) -> dict[str, list[dict[str, Any]]]:
        """The rows that these events would leave in each relation, with no services needed."""
        replay = pkgutil.resolve_name("inorder.operations.replay:replay")
        tables: dict[str, list[dict[str, Any]]] = replay(self, events)
        return tables

    @staticmethod
    def _build(name: str, build: Any, *arguments: Any) -> Any:
        try:
            return build(name, *arguments)
        except DeclarationError as error:
            raise DeclarationError(f"table {name!r}: {error}") from None
