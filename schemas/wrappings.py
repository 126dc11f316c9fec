"""What senders put around a JSON object, on purpose or by mistake."""

import re
from codecs import BOM_UTF8
from contextlib import suppress

from inorder.schemas import connect
from inorder.schemas.nested import dump, load

CONNECT_WRAPPER = re.compile(rb'\s*\{\s*"(?:schema|payload)"\s*:\s*[{n]')
_ENCODED_TWICE = re.compile(rb'\s*"(?:\s|\\[nrt])*\{')


def unwrapped(value: bytes) -> bytes:
    """Without a byte order mark, a second encoding as a string, or Kafka Connect's wrapper."""
    value = value.removeprefix(BOM_UTF8)
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        if _ENCODED_TWICE.match(value):
            value = load(value, exact=False).encode()
        if CONNECT_WRAPPER.match(value) and (whole := load(value)).keys() == {"schema", "payload"}:
            convert, payload = connect.converter(whole["schema"] or {}), whole["payload"]
            return dump(convert(payload) if convert else payload)
    return value


def diagnosis(value: bytes) -> str | None:
    """The cause and the cure, for a record that is some other thing than one JSON object."""
    if value[:1] == b"\0" and value[5:]:
        return (
            f"the record is in Schema Registry framing (schema {int.from_bytes(value[1:5])}); "
            "set format=Avro(), Protobuf(message) or JsonSchema() on the stream"
        )
    if value.lstrip()[:1] == b"[":
        return (
            "the record is an array, but must be one object; send each event as a record of its "
            "own, or through `inorder publish` or the HTTP API, which take arrays"
        )
    return None
