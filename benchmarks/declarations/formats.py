"""The bundled job, on records of other forms. workloads/formats.py writes them."""

import os
from dataclasses import replace
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel

from benchmarks.workloads.messages import message_class
from inorder.schemas import (
    Avro,
    CloudEvents,
    Debezium,
    Header,
    Identifier,
    JsonSchema,
    Protobuf,
    Record,
    bundled,
)
from inorder.schemas.bundled import FriendCall, ReservationEvent


class Registered(ReservationEvent):
    action: Literal["register"]


class Cancelled(ReservationEvent):
    action: Literal["cancel"]


class VoiceCall(FriendCall):
    medium: Literal["voice"]


class VideoCall(FriendCall):
    medium: Literal["video"]


class HeadedReservation(ReservationEvent):
    event_id: Annotated[UUID, Header("id")]
    reservation_id: Annotated[Identifier, Record.KEY]


class HeadedCall(FriendCall):
    event_id: Annotated[UUID, Header("id")]
    caller_id: Annotated[Identifier, Header("caller")]


class BareReservation(BaseModel):
    reservation_id: Identifier
    user_id: Identifier
    action: Literal["register", "cancel"]


class BareCall(BaseModel):
    friend: Identifier
    caller_id: Identifier
    reservation_id: Identifier | None = None


CHANGES: dict[str, list[dict[str, Any]]] = {
    "unions": [{"model": Registered | Cancelled}, {"model": VoiceCall | VideoCall}],
    "headers": [{"model": HeadedReservation}, {"model": HeadedCall}],
    "cloudevents": [{"model": m, "format": CloudEvents()} for m in (BareReservation, BareCall)],
    "debezium": [
        {"model": BareReservation, "format": Debezium()},
        {"model": BareCall, "format": Debezium(), "key": "caller_id"},
    ],
    "avro": [{"format": Avro()}] * 2,
    "json-schema": [{"format": JsonSchema()}] * 2,
    "protobuf": [{"format": Protobuf(message_class(s))} for s in ("reservations", "friend-calls")],
}
first, second = CHANGES[os.environ["BENCHMARK_CASE"]]
reservations = replace(bundled.reservations, **first)
friend_calls = replace(bundled.friend_calls, **second)
