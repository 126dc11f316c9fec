"""Declare streams: a pydantic model, and the tables to keep from its events."""

from inorder.schemas.errors import DeclarationError, InorderError, InvalidEventError
from inorder.schemas.event import Event, Identifier
from inorder.schemas.formats import Avro, CloudEvents, Debezium, JsonSchema, Protobuf
from inorder.schemas.markers import Attribute, Epoch, Header, Was
from inorder.schemas.settings import Settings
from inorder.schemas.source import FirstOf, Record
from inorder.schemas.stream import Stream, replay
from inorder.schemas.tables.base import Table
from inorder.schemas.tables.fold import Fold, Timeout
from inorder.schemas.tables.guards import If
from inorder.schemas.tables.keyed import Refuse
from inorder.schemas.tables.latest import Latest
from inorder.schemas.tables.measures import Count, Distinct, Max, Mean, Min, Percentile, Sum
from inorder.schemas.tables.query import Query, View
from inorder.schemas.tables.state import After, State
from inorder.schemas.tables.totals import Totals
from inorder.schemas.windows import Calendar, Hopping, Sessions, Tumbling

__all__ = [
    "After",
    "Attribute",
    "Avro",
    "Calendar",
    "CloudEvents",
    "Count",
    "Debezium",
    "DeclarationError",
    "Distinct",
    "Epoch",
    "Event",
    "FirstOf",
    "Fold",
    "Header",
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
    "Percentile",
    "Protobuf",
    "Query",
    "Record",
    "Refuse",
    "Sessions",
    "Settings",
    "State",
    "Stream",
    "Sum",
    "Table",
    "Timeout",
    "Totals",
    "Tumbling",
    "View",
    "Was",
    "replay",
]
