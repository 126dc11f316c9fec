"""Declare streams: a pydantic model, and the tables to keep from its events."""

from inorder.schemas.errors import DeclarationError, InorderError, InvalidEventError
from inorder.schemas.event import Event, Identifier
from inorder.schemas.formats import Avro, JsonSchema, Protobuf
from inorder.schemas.settings import Settings
from inorder.schemas.source import FirstOf, Record
from inorder.schemas.stream import Stream
from inorder.schemas.tables import Count, If, Latest, Max, Mean, Min, State, Sum, Totals
from inorder.schemas.windows import Hopping, Tumbling

__all__ = [
    "Avro",
    "Count",
    "DeclarationError",
    "Event",
    "FirstOf",
    "Hopping",
    "Identifier",
    "If",
    "InorderError",
    "InvalidEventError",
    "JsonSchema",
    "Latest",
    "Max",
    "Mean",
    "Min",
    "Protobuf",
    "Record",
    "Settings",
    "State",
    "Stream",
    "Sum",
    "Totals",
    "Tumbling",
]
