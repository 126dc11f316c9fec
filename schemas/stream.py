"""A stream: a model, where its events come from, and the tables kept from them."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from inorder.schemas import names
from inorder.schemas.columns import GROUPABLE, Column, Columns, Kind, columns_of, find
from inorder.schemas.columns import nested_column as column_at
from inorder.schemas.description import describe, fingerprint
from inorder.schemas.errors import DeclarationError
from inorder.schemas.formats import Format
from inorder.schemas.keyed import KEY_KINDS, KeyedTable, build_keyed
from inorder.schemas.settings import Settings
from inorder.schemas.tables import Fields, Latest, State, Table, Totals, field_names
from inorder.schemas.totals import TotalsTable, build_totals
from inorder.schemas.windows import Hopping, Tumbling, Window, check_reorder, find_zone

E = TypeVar("E", bound=BaseModel)


class Record(Enum):
    """What a Kafka record can supply for a model that lacks an ID or a time."""

    POSITION = "position"
    TIMESTAMP = "timestamp"


class FirstOf(tuple[str, ...]):
    """A Kafka key taken from the first of these fields that is not null."""

    def __new__(cls, *fields: str) -> "FirstOf":
        return super().__new__(cls, fields)


@dataclass(frozen=True, eq=False)
class Stream(Generic[E]):
    """Declares a stream. A mistake raises `DeclarationError` here, before anything connects."""

    name: str
    model: type[E]
    _: KW_ONLY
    key: str | FirstOf | None = None
    """The field by which producers partition, and by which `State` and `Latest` tables go."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    reorder: Window | None = None
    grace: timedelta | None = None
    topic: str | None = None
    """An existing topic to read. By default `<namespace>.<name>` is created."""
    format: Format | None = None
    start: Literal["earliest", "latest"] | datetime = "earliest"
    """Where in the topic to begin, as of the `migrate` that adds the stream."""
    id: str | Literal[Record.POSITION] = "event_id"
    """The field that identifies an event. `meta.id` reaches into a nested model."""
    time: str | Literal[Record.TIMESTAMP] = "event_time"
    zone: str | None = None
    """The zone of times that come without one. Without it they are refused."""
    tie_break: Fields = ()
    """Fields that order events of equal time, ahead of their IDs."""
    history_partitions: int = 1
    """Above 1, the history is hash-partitioned by ID, which spreads contention on its index."""

    def __post_init__(self) -> None:
        names.check_name(self.name, "stream", dashes=True)
        try:
            self._check_source()
            for name in self.key_fields:
                find(self.columns, name, "key", KEY_KINDS)
            _ = self.order
            names.check_distinct(self.relations)
        except DeclarationError as error:
            raise DeclarationError(f"Stream {self.name!r}: {error}") from None

    @cached_property
    def columns(self) -> Columns:
        """An event's columns: `event_id`, `event_time`, then the model's fields."""
        fields = columns_of(self.model)
        for name in fields:
            names.check_field(name)
        event_id = self._essential("event_id", "id", self.id, KEY_KINDS, Kind.TEXT)
        event_time = self._essential("event_time", "time", self.time, {Kind.TIME}, Kind.TIME)
        essentials = {"event_id": event_id, "event_time": event_time}
        return essentials | {name: c for name, c in fields.items() if name not in essentials}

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
    def key_fields(self) -> tuple[str, ...]:
        return field_names(self.key or ())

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

    def reorder_under(self, settings: Settings) -> tuple[Window, timedelta]:
        """The reorder window and the grace: each as declared, or else as in `settings`."""
        return (
            self.reorder or settings.reorder,
            settings.grace if self.grace is None else self.grace,
        )

    def source_topic(self, namespace: str) -> str:
        return self.topic or f"{namespace}.{self.name}"

    def ordered_topic(self, namespace: str) -> str:
        return f"{namespace}.{self.name}.ordered"

    def processor_group(self, namespace: str) -> str:
        return f"{namespace}.{self.name}.processors"

    def replay(
        self, events: Iterable[E | Mapping[str, Any] | bytes | str]
    ) -> dict[str, list[dict[str, Any]]]:
        """The rows that these events would leave in each relation, with no services needed."""
        # The one import that points outwards; it is here so that producers never load Polars.
        from inorder.processors.replay import replay

        return replay(self, events)

    def _check_source(self) -> None:
        if not (isinstance(self.model, type) and issubclass(self.model, BaseModel)):
            raise DeclarationError("the model must be a subclass of Event, or of BaseModel.")
        for name, table in self.tables.items():
            names.check_name(name, "table")
            if not isinstance(table, State | Latest | Totals):
                raise DeclarationError(f"the table {name!r} must be a State, Latest or Totals.")
            for column in table.columns if isinstance(table, Totals) else ():
                names.check_field(column, names.MAX_NAME)
        if not isinstance(self.reorder, Tumbling | Hopping | None):
            raise DeclarationError("reorder takes Tumbling(size) or Hopping(size, hop).")
        check_reorder(self.reorder or Tumbling(timedelta(seconds=1)), self.grace or timedelta(0))
        if not isinstance(self.format, Format | None):
            raise DeclarationError("format takes Avro(), Protobuf(message) or JsonSchema().")
        if self.history_partitions not in range(1, 257):
            raise DeclarationError("history_partitions is a number from 1 to 256.")
        if self.zone is not None:
            find_zone(self.zone)
        if self.start not in ("earliest", "latest") and not getattr(self.start, "tzinfo", None):
            raise DeclarationError("start is 'earliest', 'latest' or a datetime with a zone.")

    def _essential(
        self, name: str, role: str, source: str | Record, kinds: Iterable[Kind], fallback: Kind
    ) -> Column:
        if source != name and name in self.model.model_fields:
            raise DeclarationError(
                f"{role}= takes the place of the field {name!r}; remove that field "
                "(derive the model from pydantic's BaseModel rather than Event)."
            )
        if isinstance(source, Record):
            if source is not (Record.POSITION if role == "id" else Record.TIMESTAMP):
                raise DeclarationError("use id=Record.POSITION and time=Record.TIMESTAMP.")
            return Column(name, fallback)
        column = find({source: column_at(self.model, source, role)}, source, role, kinds)
        return replace(column, name=name, optional=False)

    @staticmethod
    def _build(name: str, build: Any, *arguments: Any) -> Any:
        try:
            return build(name, *arguments)
        except DeclarationError as error:
            raise DeclarationError(f"table {name!r}: {error}") from None
