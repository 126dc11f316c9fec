"""Copies the fields that a stream reads from a record's headers and key out of its value.

They stay in the value too, so a value alone is enough for the outbox and for sending again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from inorder.schemas.markers import Header
from inorder.schemas.models import record_paths
from inorder.schemas.nested import dump, load
from inorder.schemas.stream import Stream

Headers = list[tuple[str, Any]]
Extract = Callable[[bytes, bytes | None], tuple[bytes | None, Headers]]
"""From a record's value and key, the key and the headers to send."""


@cache
def extractor_for(stream: Stream[Any]) -> Extract | None:
    """None if all of the stream's fields are read from the value."""
    spellings = {
        name: [
            path[0]
            for model in stream.models
            if name in model.model_fields
            for path in record_paths(model, name)
        ]
        for name in stream.origins
    }

    def extract(value: bytes, key: bytes | None) -> tuple[bytes | None, Headers]:
        try:
            record = dict(load(value))
        except (ValueError, TypeError):  # ready bytes go out unchecked
            return key, []
        headers = []
        for name, origin in stream.origins.items():
            for given in [record[spelling] for spelling in spellings[name] if spelling in record][
                :1
            ]:
                if not isinstance(origin, Header):
                    key = _text(given)
                elif given is not None:
                    headers.append((origin.name, _text(given)))
        return key, headers

    return extract if spellings else None


def _text(value: Any) -> bytes | None:
    return None if value is None else value.encode() if isinstance(value, str) else dump(value)
