"""CloudEvents, in the binary and the structured mode of their Kafka binding."""

from base64 import b64decode
from typing import Any

from pydantic_core import SchemaValidator

from inorder.processors.opening import Headers, Opened, Opener, Unframer, loaded
from inorder.schemas import InvalidEventError
from inorder.schemas.columns import Column, Kind
from inorder.schemas.nested import LONG_NUMBER, NO_NUL
from inorder.schemas.quick import TIME
from inorder.schemas.rows import MAX_KEY_BYTES, RowReader, check_key, check_year, joined
from inorder.schemas.times import read_time
from inorder.schemas.values import to_stored
from inorder.schemas.wrappings import unwrapped

_is_usual_time = SchemaValidator(TIME).isinstance_python
_NOT_ONE = (
    "the record is no CloudEvent: it has neither a ce_specversion header nor a specversion member"
)
_NO_TIME = "the CloudEvent has none; name a field in time=, or use time=Record.TIMESTAMP"


class CloudEventsOpener(Opener):
    """The ID is `source` and `id` together, as the specification has it."""

    def __init__(self, reader: RowReader[Any], unframer: Unframer | None) -> None:
        super().__init__(reader, unframer)
        stream = reader.stream
        self._gives_id, self._gives_time = stream.id == "event_id", stream.time == "event_time"
        given = ("event_id", self._gives_id), ("event_time", self._gives_time)
        self.supplies = tuple(stream.columns[name] for name, wanted in given if wanted)
        self._store_time = to_stored(Column("time", Kind.TIME), stream.tzinfo)

    def open(self, value: bytes | None, key: bytes | None, headers: Headers | None) -> Opened:
        exact, binary = False, bool(headers and "ce_specversion" in headers)
        if headers and binary:
            try:
                event = {n[3:]: v.decode() for n, v in headers.items() if v and n[:3] == "ce_"}
            except UnicodeDecodeError:
                raise InvalidEventError("a ce_ header is not UTF-8") from None
        elif value is None:
            raise InvalidEventError("the record has no value (a tombstone)")
        else:
            event, exact = self._structured(value, headers)
        fields = self._fields(key, headers, _text(event, "type"), event)
        data: Any
        if not binary:
            data = _data(event)
        elif self._unframer and value:
            data = self._unframed(value, headers)[0]
        else:
            data = value or {}
        supplied = (self._id(event),) if self._gives_id else ()
        timed = (*supplied, self._time(event.get("time"))) if self._gives_time else supplied
        return self._with_fields(data, fields, exact), timed

    def _structured(self, value: bytes, headers: Headers | None) -> tuple[dict[str, Any], bool]:
        event = self._unframed(value, headers)[0] if self._unframer else value
        exact = False
        if isinstance(event, bytes):
            text = event if event[:2] == b'{"' else unwrapped(event)
            exact = self._reader.exact and LONG_NUMBER.search(text) is not None
            event = loaded(text, exact=exact)
        if not isinstance(event, dict) or "specversion" not in event:
            raise InvalidEventError(_NOT_ONE)
        return event, exact

    def _id(self, event: dict[str, Any]) -> str:
        event_id = joined((_text(event, "source"), _text(event, "id")))
        if "\0" in event_id:
            raise InvalidEventError(NO_NUL, "source and id")
        if len(event_id) > MAX_KEY_BYTES // 4:
            check_key(event_id, "source and id")
        return event_id

    def _time(self, time: Any) -> str:
        if type(time) is str and _is_usual_time(time):
            return time
        if time is None:
            raise InvalidEventError(_NO_TIME, "time")
        try:
            stored: str = self._store_time(read_time(time))
        except ValueError as error:
            raise InvalidEventError(str(error), "time") from None
        check_year(stored, "time")
        return stored


def _text(event: dict[str, Any], attribute: str) -> str:
    value = event.get(attribute)
    if value and type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    raise InvalidEventError("a CloudEvent needs this attribute, as text", attribute)


def _data(event: dict[str, Any]) -> Any:
    if "data_base64" not in event:
        return {} if event.get("data") is None else event["data"]
    try:
        return b64decode(event["data_base64"], validate=True)
    except (ValueError, TypeError):
        raise InvalidEventError("is not Base64", "data_base64") from None
