"""A stream: a source of events, and the tables kept from them."""

import json
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from inorder.schemas import names
from inorder.schemas.columns import GROUPABLE, Column, Kind, find
from inorder.schemas.errors import DeclarationError, InorderError
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.source import E, Source
from inorder.schemas.tables.base import (
    BaseTable,
    Declaration,
    Description,
    Fields,
    Table,
    field_names,
)

POSITION = Column("_position", Kind.INTEGER)
"""An event's place in Kafka as one number, or the lowest if its ID carries an order itself."""

Rows = list[dict[str, Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stream(Source[E]):
    """Declares a stream. A mistake raises `DeclarationError` here, before anything connects."""

    tables: Mapping[str, Declaration] = field(default_factory=dict)
    tie_break: Fields = ()
    """Fields that order events of equal time, ahead of their places in Kafka."""
    history_partitions: int = 1
    """Above 1, the history is hash-partitioned by ID, which spreads contention on its index."""

    def __post_init__(self) -> None:
        try:
            self.check()
            if self.history_partitions not in range(1, 257):
                raise DeclarationError("history_partitions is a number from 1 to 256.")
            if not isinstance(self.tables, Mapping):
                raise DeclarationError('tables maps names to tables, as in {"sales": Totals(...)}.')
            _ = self.order, self.pipeline
        except DeclarationError as error:
            raise DeclarationError(f"Stream {self.name!r}: {error}") from None

    @cached_property
    def pipeline(self) -> Pipeline:
        """The pipeline that runs it. As declared, a stream stands alone."""
        return Pipeline([self])

    @property
    def history(self) -> str:
        return names.history_name(self.name)

    @cached_property
    def order(self) -> tuple[Column, ...]:
        """An event's time, the fields that break ties, and its ID."""
        ties = [
            find(self.columns, name, "tie_break", GROUPABLE, ordered=True) for name in self._ties
        ]
        for optional in (column.name for column in ties if column.optional):
            raise DeclarationError(f"tie_break needs a value in every event; require {optional!r}.")
        return tuple(dict.fromkeys([self.columns["event_time"], *ties, self.columns["event_id"]]))

    @cached_property
    def full_order(self) -> tuple[Column, ...]:
        """What events sort by: `order`, with the position ahead of an ID that may have no order."""
        if "event_id" in self._ties or self.columns["event_id"].kind is Kind.INTEGER:
            return self.order
        return (*self.order[:-1], POSITION, self.order[-1])

    @property
    def _ties(self) -> tuple[str, ...]:
        return (*self.ties, *field_names(self.tie_break, "tie_break"))

    @property
    def reached(self) -> list[BaseTable]:
        """Every table that its events reach, each after its inputs."""
        return self.pipeline.reached[self.name]

    @property
    def owned(self) -> list[BaseTable]:
        """Those of them that reports list under this stream, so that each is listed once."""
        return [table for table in self.reached if table.streams[0] == self.name]

    @property
    def table_names(self) -> list[str]:
        return [table.name for table in self.reached]

    @property
    def aggregated(self) -> list[Any]:
        """The tables whose deltas a processor computes."""
        return [table for table in self.reached if table.is_aggregated]

    @property
    def indexed(self) -> list[tuple[Column, ...]]:
        """The sets of columns that go into an index together, so their size has a limit."""
        keys = [("event_id",), *(table.keyed_by.get(self.history, ()) for table in self.reached)]
        for table in self.reached:  # a row may copy the event's fields under their own names
            keys += [*table.indexes, *table.keyed_by.values()]
        found = (tuple(self.columns[name] for name in key if name in self.columns) for key in keys)
        return [key for key in dict.fromkeys(found) if key]

    @property
    def needs_only_last_records(self) -> bool:
        """Whether its tables would be right if Kafka kept only each key's last record."""
        readers = self.pipeline.readers(self.history)
        return bool(readers) and all(table.needs_only_last_events for table in readers)

    @property
    def description(self) -> Description:
        """All that decides the history's contents and order, as JSON."""
        order = [column.name for column in self.full_order]
        described = self.reading | {"history_partitions": self.history_partitions, "order": order}
        plain: Description = json.loads(json.dumps(described))
        return plain

    @property
    def fingerprint(self) -> str:
        return self.pipeline.fingerprints[self.name]

    def replay(
        self,
        events: Iterable[E | Mapping[str, Any] | bytes | str],
        *,
        until: datetime | None = None,
    ) -> dict[str, Rows]:
        """The rows that these events would leave in each relation."""
        return replay({self: events}, until=until)


def replay(
    events: Mapping[Stream[Any], Iterable[Any]],
    *,
    tables: Iterable[Table] = (),
    until: datetime | None = None,
) -> dict[str, Rows]:
    """The rows that each stream's events would leave in each relation, `tables` included.

    Timeouts happen up to `until`, which is now unless given.
    """
    try:  # by name, since the client's distribution has the declarations without the engines
        run = pkgutil.resolve_name("inorder.operations.replay:replay")
    except ModuleNotFoundError:
        raise InorderError("replay needs all of inorder, not only its client.") from None
    given = {stream.name: some for stream, some in events.items()}
    found: dict[str, Rows] = run(Pipeline(events, tables), given, until)
    return found
