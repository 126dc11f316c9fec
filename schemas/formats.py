"""How records are written. A stream without a format holds plain JSON."""

from dataclasses import dataclass
from typing import Any

from inorder.schemas.columns import Column, Kind
from inorder.schemas.errors import DeclarationError


@dataclass(frozen=True)
class Avro:
    pass


@dataclass(frozen=True)
class JsonSchema:
    pass


@dataclass(frozen=True, init=False)
class Protobuf:
    messages: tuple[type[Any], ...]
    """The classes that `protoc` generated for the records."""

    def __init__(self, message: type[Any], *more: type[Any]) -> None:
        object.__setattr__(self, "messages", (message, *more))
        if not all(isinstance(m, type) and hasattr(m, "DESCRIPTOR") for m in self.messages):
            raise DeclarationError("Protobuf takes the classes that protoc generated.")


Framed = Avro | JsonSchema | Protobuf
"""The formats in Schema Registry framing."""


@dataclass(frozen=True)
class Envelope:
    """A format that wraps what the model describes, and supplies the event's ID and time."""

    encoding: Framed | None = None
    """None for JSON."""

    def __post_init__(self) -> None:
        if not isinstance(self.encoding, Framed | None):
            kind = type(self).__name__
            raise DeclarationError(f"write {kind}() for JSON, or such as {kind}(Avro()).")


class CloudEvents(Envelope):
    """CloudEvents in binary or structured mode. The model describes `data`."""


class Debezium(Envelope):
    """Debezium's change events. The model describes the table's row."""


OPERATION = Column("cdc_op", Kind.TEXT, choices=("r", "c", "u", "d"))
LOG_POSITION = Column("cdc_position", Kind.TEXT)
DELETED = Column("cdc_deleted", Kind.BOOLEAN)
"""These three are what the history keeps of Debezium's envelope."""

Format = Framed | Envelope
