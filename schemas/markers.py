"""What `Annotated` can say about a field: where its value is, and how it is spelled."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import GetCoreSchemaHandler
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

from inorder.schemas.errors import DeclarationError
from inorder.schemas.times import UNITS, as_number, from_epoch

M = TypeVar("M")


class Record(Enum):
    """What a Kafka record can supply besides its value."""

    POSITION = "position"
    """For `id=`: its topic, partition and offset."""
    TIMESTAMP = "timestamp"
    """For `time=`."""
    KEY = "key"
    """For a field."""
    TYPE = "type"
    """For a field: the name of its Avro record or Protobuf message."""


@dataclass(frozen=True)
class _Named:
    name: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            kind = type(self).__name__
            raise DeclarationError(f'{kind} takes a name, as in {kind}("name").')


class Header(_Named):
    """The field comes from this Kafka header."""


class Attribute(_Named):
    """The field comes from this attribute of a CloudEvent."""


class Was(_Named):
    """The field's former name. Records may use either, and `migrate` renames the column."""


@dataclass(frozen=True)
class Epoch:
    """A number in this field counts days, seconds or parts of a second since 1970."""

    unit: Literal["d", "s", "ms", "us", "ns"]

    def __post_init__(self) -> None:
        if self.unit not in list(UNITS):
            raise DeclarationError(f"Epoch takes one of {', '.join(map(repr, UNITS))}.")

    def __get_pydantic_core_schema__(self, of: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.read, handler(of))

    def read(self, value: Any) -> Any:
        number = as_number(value)
        return value if number is None else from_epoch(number, self.unit)


def annotations(field: FieldInfo) -> list[Any]:
    """All that is said of a field, within `Annotated[...] | None` too."""
    inner = [a for a in get_args(field.annotation) if get_origin(a) is Annotated]
    optional = type(None) in get_args(field.annotation)
    return [*field.metadata, *(note for a in inner if optional for note in get_args(a)[1:])]


def marker(field: FieldInfo, kind: type[M]) -> M | None:
    return next((note for note in annotations(field) if isinstance(note, kind)), None)
