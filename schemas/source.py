"""Where a stream's records come from, and how they become events."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from inorder.schemas import names
from inorder.schemas.columns import KEY_KINDS, Column, Columns, Kind, columns_of, find
from inorder.schemas.columns import nested_column as column_at
from inorder.schemas.errors import DeclarationError
from inorder.schemas.formats import Format
from inorder.schemas.settings import Settings
from inorder.schemas.values import to_stored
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
class Source(Generic[E]):
    """The part of a `Stream` that knows no tables."""

    name: str
    model: type[E]
    _: KW_ONLY
    key: str | tuple[str, ...] | None = None
    """The fields by which producers partition, and by which keyed tables go."""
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

    def check(self) -> None:
        """Raises `DeclarationError` for a mistake."""
        names.check_name(self.name, "stream", dashes=True)
        if not (isinstance(self.model, type) and issubclass(self.model, BaseModel)):
            raise DeclarationError("the model must be a subclass of Event, or of BaseModel.")
        if not isinstance(self.reorder, Tumbling | Hopping | None):
            raise DeclarationError("reorder takes Tumbling(size) or Hopping(size, hop).")
        check_reorder(self.reorder or Tumbling(timedelta(seconds=1)), self.grace or timedelta(0))
        if not isinstance(self.format, Format | None):
            raise DeclarationError("format takes Avro(), Protobuf(message) or JsonSchema().")
        if self.zone is not None:
            find_zone(self.zone)
        if self.start not in ("earliest", "latest") and not getattr(self.start, "tzinfo", None):
            raise DeclarationError("start is 'earliest', 'latest' or a datetime with a zone.")
        _ = self.columns
        for name in self.key_fields:
            find(self.columns, name, "key", KEY_KINDS)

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

    @property
    def key_fields(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else tuple(self.key or ())

    @property
    def ties(self) -> tuple[str, ...]:
        """The columns by which the format itself orders events of equal time."""
        return ()

    @property
    def deleted(self) -> str | None:
        """A boolean column that marks the events which remove their key from a `Latest` table."""
        return None

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """The stored value that a column has in a record without it, where that is a constant."""
        zone = find_zone(self.zone) if self.zone else None
        return {
            name: to_stored(self.columns[name], zone)(field.default)
            for name, field in self.model.model_fields.items()
            if field.default not in (PydanticUndefined, None)
        }

    @cached_property
    def reading(self) -> dict[str, Any]:
        """All that decides which values are stored for a record, as JSON."""
        aliases = {name: info.validation_alias for name, info in self.model.model_fields.items()}
        return {
            "topic": self.topic,
            "format": self.format and type(self.format).__name__,
            "id": str(self.id),
            "time": str(self.time),
            "zone": self.zone,
            "columns": {
                name: {
                    "kind": column.kind,
                    "optional": column.optional,
                    "choices": sorted(map(str, column.choices or ())),
                    "alias": str(aliases.get(name) or name),
                }
                for name, column in self.columns.items()
            },
        }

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
