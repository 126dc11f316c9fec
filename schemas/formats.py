"""Formats in Schema Registry framing. A stream without a format holds plain JSON."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Avro:
    pass


@dataclass(frozen=True)
class JsonSchema:
    pass


@dataclass(frozen=True)
class Protobuf:
    message: type[Any]
    """The class that `protoc` generated for the records."""


Format = Avro | JsonSchema | Protobuf
