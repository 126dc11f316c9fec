"""Where a stream's records come from, and how they become events."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from types import UnionType
from typing import Any, Generic, Literal

from pydantic import BaseModel, PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo
from typing_extensions import TypeVar

from inorder.schemas import formats, names
from inorder.schemas.code import digest
from inorder.schemas.columns import KEY_KINDS, Column, Columns, Kind, columns_of, find, merged
from inorder.schemas.columns import nested_column as column_at
from inorder.schemas.errors import DeclarationError
from inorder.schemas.formats import CloudEvents, Debezium, Envelope, Format, Framed
from inorder.schemas.markers import Attribute, Epoch, Was, marker
from inorder.schemas.markers import Record as Record
from inorder.schemas.models import Origin, default_of, origins_of, tag_of
from inorder.schemas.settings import Settings
from inorder.schemas.storable import members_of
from inorder.schemas.values import to_stored
from inorder.schemas.windows import Hopping, Tumbling, Window, check_reorder, find_zone

E = TypeVar("E", bound=BaseModel, default=Any)


class FirstOf(tuple[str, ...]):
    """A Kafka key taken from the first of these fields that is not null."""

    def __new__(cls, *fields: str) -> "FirstOf":
        return super().__new__(cls, fields)


@dataclass(frozen=True, eq=False)
class Source(Generic[E]):
    """The part of a `Stream` that knows no tables."""

    name: str
    model: type[E] | UnionType
    """A model, or a union of models that differ in a `Literal` field."""
    _: KW_ONLY
    key: str | Sequence[str] | None = None
    """The fields by which producers partition, and by which keyed tables go."""
    reorder: Window | None = None
    grace: timedelta | None = None
    topic: str | None = None
    """An existing topic to read. By default `<namespace>.<name>` is created."""
    format: Format | None = None
    start: Literal["earliest", "latest"] | datetime = "earliest"
    """Where in the topic to begin, as of the `migrate` that adds the stream."""
    id: str | Sequence[str] | Literal[Record.POSITION] = "event_id"
    """The field or fields that identify an event. `meta.id` reaches into a nested model."""
    time: str | Literal[Record.TIMESTAMP] = "event_time"
    zone: str | None = None
    """The zone of times that come without one. Without it they are refused."""
    others: Literal["dead-letter", "skip"] = "dead-letter"
    """What becomes of a record whose type is none of the models'."""
    version: int | str | None = None
    """Stands in for the models' code, if that reads a value which differs between processes."""

    def check(self) -> None:
        """Raises `DeclarationError` for a mistake."""
        names.check_name(self.name, "stream", dashes=True)
        self._check_options()
        for model in self.models:
            try:
                model.model_rebuild()
            except PydanticUndefinedAnnotation as error:
                raise DeclarationError(f"define {error.name} before the stream.") from None
        check_reorder(self.reorder or Tumbling(timedelta(seconds=1)), self.grace or timedelta(0))
        _ = self.tzinfo, self.columns, self.tag
        for name in self.key_fields:
            find(self.columns, name, "key", KEY_KINDS)
        for name, field in self.fields.items():
            if marker(field, Epoch):
                find(self.columns, name, "Epoch", {Kind.TIME, Kind.DATE, Kind.JSON})
            if (was := marker(field, Was)) and was.name in self.fields:
                raise DeclarationError(f"{name!r} was {was.name!r}, which is still a field.")
        for name, origin in self.origins.items():
            if isinstance(origin, Attribute) and not isinstance(self.format, CloudEvents):
                raise DeclarationError(f"{name!r} is an Attribute; add format=CloudEvents().")
            if origin is Record.TYPE and not isinstance(self.format, Framed | CloudEvents):
                raise DeclarationError(
                    f"{name!r} is Record.TYPE, but these records have no name; "
                    "set format=, or take the type from a field or a Header."
                )

    @cached_property
    def models(self) -> tuple[type[E], ...]:
        return tuple(members_of(self.model))

    @cached_property
    def fields(self) -> Mapping[str, FieldInfo]:
        """The fields of all the models. Of a field that several have, the first one's."""
        fields: dict[str, FieldInfo] = {}
        for model in self.models:
            fields |= {n: field for n, field in model.model_fields.items() if n not in fields}
        return fields

    @cached_property
    def origins(self) -> Mapping[str, Origin]:
        """The fields that come from outside a record's value."""
        return origins_of(self.models)

    @cached_property
    def tag(self) -> str | None:
        """The field that tells a record's type, where that matters."""
        named = [name for name, origin in self.origins.items() if origin is Record.TYPE]
        if self.models[1:] or (named and self.columns[named[0]].choices):
            return tag_of(self.models, named)
        if self.others == "skip" and not isinstance(self.encoding, formats.Protobuf):
            return tag_of(self.models, [])
        return None

    @cached_property
    def tagged(self) -> Mapping[Any, type[E]]:
        """The model for each value of `tag`."""
        each = [(columns_of(model)[self.tag], model) for model in self.models if self.tag]
        return {value: model for column, model in each for value in column.choices or ()}

    @cached_property
    def columns(self) -> Columns:
        """An event's columns: `event_id`, `event_time`, then the model's fields."""
        fields = columns_of(self.model)
        for name in fields:
            names.check_field(name)
        essentials = {
            "event_id": self._essential("event_id", "id", self.id_fields, Kind.TEXT),
            "event_time": self._essential("event_time", "time", self.time_fields, Kind.TIME),
        }
        if isinstance(self.format, Debezium):  # a delete has nothing but the key
            keys, own = self.key_fields, (formats.OPERATION, formats.LOG_POSITION, formats.DELETED)
            for name in (column.name for column in own if column.name in fields):
                raise DeclarationError(f"Debezium() adds a column {name!r}; rename that field.")
            fields = {n: c if n in keys else replace(c, optional=True) for n, c in fields.items()}
            fields |= {column.name: column for column in own}
        return essentials | {name: c for name, c in fields.items() if name not in essentials}

    @property
    def key_fields(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else tuple(self.key or ())

    @cached_property
    def id_fields(self) -> tuple[str, ...]:
        """Empty where the record or its envelope supplies the ID. Likewise `time_fields`."""
        return self._fields(self.id, "event_id")

    @cached_property
    def time_fields(self) -> tuple[str, ...]:
        return self._fields(self.time, "event_time")

    @property
    def encoding(self) -> Framed | None:
        """The Schema Registry format of the records, if they have one."""
        return self.format.encoding if isinstance(self.format, Envelope) else self.format

    @cached_property
    def tzinfo(self) -> tzinfo | None:
        return None if self.zone is None else find_zone(self.zone)

    @property
    def ties(self) -> tuple[str, ...]:
        """The columns by which the format itself orders events of equal time."""
        return (formats.LOG_POSITION.name,) if isinstance(self.format, Debezium) else ()

    @property
    def deleted(self) -> str | None:
        """A boolean column that marks the events which remove their key from a `Latest` table."""
        return formats.DELETED.name if isinstance(self.format, Debezium) else None

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """The stored value that a column has in a record without it, where that is a constant."""
        first, *others = map(self.defaults_of, self.models)
        return {n: value for n, value in first.items() if all(o.get(n) == value for o in others)}

    def defaults_of(self, model: type[BaseModel]) -> dict[str, Any]:
        """The same for the records of one member of a union."""
        defaults = {}
        for name in model.model_fields:
            with suppress(LookupError, ValueError, TypeError, AttributeError):
                defaults[name] = to_stored(self.columns[name], self.tzinfo)(default_of(model, name))
        return {name: value for name, value in defaults.items() if value is not None}

    @cached_property
    def reading(self) -> dict[str, Any]:
        """All that decides which values are stored for a record, as JSON."""
        columns: dict[str, dict[str, Any]] = {}
        for name, column in self.columns.items():
            field = self.fields.get(name)
            columns[name] = {
                "kind": column.kind,
                "optional": column.optional,
                "choices": sorted(map(str, column.choices or ())),
                "alias": str((field and field.validation_alias) or name),
            } | ({"was": was.name} if field and (was := marker(field, Was)) else {})
        messages = getattr(self.encoding, "messages", ())
        nested = isinstance(self.format, Envelope) and self.encoding
        return {
            "topic": self.topic,
            "format": self.format and type(self.format).__name__,
            "id": ", ".join(self.id_fields) or str(self.id),
            "time": str(self.time),
            "zone": self.zone,
            "columns": columns,
            "models": digest(
                (
                    self.models if self.version is None else self.version,
                    self.others,
                    nested and type(nested).__name__,
                    [message.DESCRIPTOR.file.serialized_pb for message in messages],
                    [message.DESCRIPTOR.full_name for message in messages],
                )
            ),
        } | ({"id": f"Debezium({', '.join(self.key_fields)})"} if self.deleted else {})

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

    def _check_options(self) -> None:
        topic, cdc = self.topic, isinstance(self.format, Debezium)
        rules = {
            "the model must be a subclass of Event or of BaseModel, or a union of such: A | B": all(
                isinstance(model, type) and issubclass(model, BaseModel) for model in self.models
            ),
            "key takes a field's name, or a list of names": self.key is None or _names(self.key),
            "id takes a field's name, a tuple of names, or Record.POSITION; for the Kafka key or "
            "a header, name a field that is Annotated with Record.KEY or Header(name)": (
                self.id is Record.POSITION or (_names(self.id) and not isinstance(self.id, FirstOf))
            ),
            "time takes a field's name, or Record.TIMESTAMP": (
                self.time is Record.TIMESTAMP or isinstance(self.time, str)
            ),
            "topic takes the name of one topic, not a list or a pattern; "
            "declare a stream for each topic": topic is None
            or (isinstance(topic, str) and re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic)),
            "reorder takes Tumbling(size) or Hopping(size, hop)": isinstance(
                self.reorder, Tumbling | Hopping | None
            ),
            "grace takes a timedelta": isinstance(self.grace, timedelta | None),
            "format takes Avro(), Protobuf(message), JsonSchema(), CloudEvents() or Debezium()": (
                isinstance(self.format, Format | None)
            ),
            "zone takes a name, such as 'Europe/Paris'": isinstance(self.zone, str | None),
            "start is 'earliest', 'latest' or a datetime with a zone": (
                self.start in ("earliest", "latest") or getattr(self.start, "tzinfo", None)
            ),
            "others is 'dead-letter' or 'skip'": self.others in ("dead-letter", "skip"),
            "version takes a number or text": isinstance(self.version, int | str | None),
            "Debezium() needs the table's primary key; name its fields in key=": not cdc
            or (self.key and not isinstance(self.key, FirstOf)),
            "Debezium() reads one table, and supplies IDs and times; "
            "give it one model, and neither id= nor time=": not cdc
            or (self.id, self.time, len(self.models)) == ("event_id", "event_time", 1),
        }
        for cure in (cure for cure, holds in rules.items() if not holds):
            raise DeclarationError(f"{cure}.")

    def _fields(self, given: Any, usual: str) -> tuple[str, ...]:
        if isinstance(given, Record) or (given == usual and isinstance(self.format, Envelope)):
            return ()
        return (given,) if isinstance(given, str) else tuple(given)

    def _essential(self, name: str, role: str, paths: tuple[str, ...], otherwise: Kind) -> Column:
        if paths != (name,) and name in self.fields:
            supplier = f"{role}=" if getattr(self, role) != name else "format="
            raise DeclarationError(
                f"{supplier} takes the place of the field {name!r}; remove or rename that field "
                "(derive the model from pydantic's BaseModel rather than Event)."
            )
        kinds = KEY_KINDS if role == "id" else {Kind.TIME}
        parts = [
            find({path: merged([column_at(m, path, role) for m in self.models])}, path, role, kinds)
            for path in paths
        ]
        if len(parts) == 1:
            return replace(parts[0], name=name, optional=False)
        return Column(name, otherwise)


def _names(given: Any) -> bool:
    several = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    return isinstance(given, str) or (several and bool(given))
