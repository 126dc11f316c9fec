"""`Latest`: a copy of each key's newest event."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from inorder.schemas.columns import Column
from inorder.schemas.tables.base import Declaration, Description, Fields, Inputs
from inorder.schemas.tables.filters import Where
from inorder.schemas.tables.keyed import KeyedInput, KeyedTable, Step, copied, plain_rows

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, kw_only=True)
class Latest(Declaration):
    """One row a key: the fields `keep` of its newest event that matches `where`."""

    keep: Fields
    key: Fields | None = None
    """The stream's key, unless given."""
    where: Where = field(default_factory=dict)
    feed: bool = False
    """Whether each new row is recorded in `changes`."""

    def build(self, name: str, inputs: Inputs) -> "LatestTable":
        history = inputs.own("declare it in that stream's tables")
        assert history.stream
        source = KeyedInput.of(history.stream, self.key, self.where)
        row = copied(source, self.keep)
        return LatestTable(name=name, inputs=(history,), sources=(source,), row=row, feed=self.feed)


@dataclass(frozen=True, eq=False, kw_only=True)
class LatestTable(KeyedTable):
    @property
    def _deleted(self) -> str | None:
        return self.sources[0].stream.deleted

    @property
    def newest_wins(self) -> bool:
        return not self._deleted

    @property
    def needs_only_last_events(self) -> bool:
        (source,) = self.sources
        return not (source.where or self.feed) and self.key == source.stream.key_fields

    def reads(self, source: KeyedInput) -> Sequence[Column]:
        return [*self.row, *([source.stream.columns[self._deleted]] if self._deleted else [])]

    def stepper(self, events: Sequence["pl.DataFrame"], inputs: Sequence[int]) -> Step:
        rows = plain_rows(events[0], self.row)
        deletes = events[0][self._deleted].to_list() if self._deleted else None
        return lambda _, index: None if deletes and deletes[index] else rows[index]

    def newest_rows(self, events: "pl.DataFrame") -> "pl.DataFrame":
        return events

    def rules(self) -> Description:
        return {"machine": None}
