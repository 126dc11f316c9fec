"""From a request's body to Kafka records. Pure: the time is an argument."""

import hashlib
import json
from collections.abc import Callable
from datetime import datetime
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import uuid_utils
from pydantic import AliasChoices, AliasPath
from pydantic_core import from_json

from inorder.api.checker import Checker
from inorder.api.problems import RefusedError, invalid
from inorder.producers import ids
from inorder.producers.records import Outgoing, Path
from inorder.producers.timeline import TICK
from inorder.schemas import InvalidEventError, Stream
from inorder.schemas.columns import Kind
from inorder.schemas.rows import LONG_NUMBER, RowReader, exact_number, printable

MAX_BODY_BYTES = 4 << 20
MAX_EVENTS = 10_000
IDEMPOTENCY_KEY = "Idempotency-Key"


class Batch(NamedTuple):
    records: list[Outgoing]
    ids: list[str]
    """Empty where a record's position is its ID."""
    is_array: bool

    def place(self, index: int) -> int | None:
        return index if self.is_array else None


class Slot:
    """Where in a record the model looks for its ID or its time."""

    def __init__(self, model: Any, field: str) -> None:
        self.paths: list[Path] = [[]]
        for name in field.split("."):
            info = model.model_fields[name]
            alias = info.validation_alias or name
            choices = [*alias.choices] if isinstance(alias, AliasChoices) else [alias]
            config = model.model_config
            if alias != name and (config.get("validate_by_name") or config.get("populate_by_name")):
                choices.append(name)
            steps = [c.path if isinstance(c, AliasPath) else [c] for c in choices]
            self.paths = [[*path, *step] for path in self.paths for step in steps]
            self.factory = info.default_factory
            model = info.annotation
        self._places = [(path[:-1], path[-1]) for path in self.paths]

    def vacancy(self, event: dict[str, Any]) -> tuple[dict[Any, Any], str | int] | None:
        """The object and the key that should get the value, unless the event has it."""
        found = None
        for parents, last in self._places:
            try:
                owner = reduce(getitem, parents, event) if parents else event  # type: ignore[arg-type]
            except (LookupError, TypeError):
                continue
            if type(owner) is dict:
                if last in owner:
                    return None
                found = found or (owner, last)
        return found


class Intake:
    """Checks one stream's events as its processors will, and fills in missing IDs and times."""

    def __init__(self, stream: Stream[Any], namespace: str) -> None:
        self._stream = stream
        self._scope = f"{namespace} {stream.name}"
        self._check = Checker(stream).check
        self._has_decimals = RowReader(stream).has_decimals
        self._id_column = stream.columns["event_id"]
        self.id = Slot(stream.models[0], stream.id) if isinstance(stream.id, str) else None
        self.time = Slot(stream.models[0], stream.time) if isinstance(stream.time, str) else None

    @property
    def makes_ids(self) -> bool:
        """Integer IDs cannot be made without a risk of taking one that the sender will use."""
        return self.id is not None and self._id_column.kind is not Kind.INTEGER

    def read(self, body: bytes, key: str | None, now: datetime) -> Batch:
        """Raises `RefusedError` unless every event is valid.

        Untimed events are stamped from `now` on, a microsecond apart. With an idempotency `key`,
        a missing ID depends on nothing but that key and the event's place.
        """
        parsed = self._parse(body)
        events = parsed if type(parsed) is list else [parsed]
        if len(events) > MAX_EVENTS:
            raise RefusedError(
                413, f"The array has {len(events):,} events; send {MAX_EVENTS:,} at most."
            )
        batch = Batch([], [], events is parsed)
        new_id, id_slot, time_slot = self._id_maker(key), self.id, self.time
        stamp = now
        for index, event in enumerate(events):
            try:
                if type(event) is not dict:
                    raise InvalidEventError("an event must be a JSON object")
                if new_id and id_slot and (vacancy := id_slot.vacancy(event)):
                    vacancy[0][vacancy[1]] = new_id(index)
                if untimed := time_slot and time_slot.vacancy(event):
                    untimed[0][untimed[1]] = stamp
                    stamp += TICK
                value, kafka_key, event_id = self._check(event, now)
            except InvalidEventError as error:
                raise invalid(str(error), error.field, batch.place(index)) from None
            batch.records.append(Outgoing(value, kafka_key, bool(untimed)))
            if id_slot:
                batch.ids.append(str(event_id))
        return batch

    def _parse(self, body: bytes) -> Any:
        try:
            parsed = from_json(body, allow_inf_nan=False, cache_strings="keys")
            if self._has_decimals and LONG_NUMBER.search(body):
                return json.loads(body, parse_float=exact_number)
        except (ValueError, ArithmeticError) as error:
            raise invalid(f"The body is not JSON: {printable(str(error))}.") from None
        return parsed

    def _id_maker(self, key: str | None) -> Callable[[int], str] | None:
        """None leaves a missing ID to the model."""
        if key is None:
            ours = self.makes_ids and self.id and self.id.factory in (None, ids.uuid7)
            return (lambda _: str(uuid_utils.uuid7())) if ours else None
        if self.id is None:
            raise invalid(
                f"{IDEMPOTENCY_KEY}: this stream's IDs are Kafka positions, so it cannot tell a "
                "retry from a new event",
                IDEMPOTENCY_KEY,
            )

        def derive(index: int) -> str:
            if not self.makes_ids:
                raise InvalidEventError(
                    f"an integer cannot be derived from an {IDEMPOTENCY_KEY}; send one",
                    str(self._stream.id),
                )
            digest = hashlib.sha256(f"{self._scope} {index} {key}".encode()).digest()
            return str(uuid_utils.UUID(bytes=digest[:16], version=4))

        return derive
