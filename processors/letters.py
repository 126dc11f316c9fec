"""What a dead letter keeps of its record, which is all that a retry needs."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import polars as pl

from inorder.processors.records import Headers, Records
from inorder.schemas.frames import OFFSET, PARTITION, RECEIVED, TIME

MAX_PAYLOAD_BYTES = 4_000_000
MAX_EXTRA_BYTES = 50_000
"""For the key, and for the headers."""

REJECTS = {
    RECEIVED: TIME,
    PARTITION: pl.Int64(),
    OFFSET: pl.Int64(),
    "reason": pl.String(),
    "payload": pl.Binary(),
    "key": pl.Binary(),
    "headers": pl.String(),
    "cut": pl.Boolean(),
    "untimed": pl.Boolean(),
}
NO_REJECTS = pl.DataFrame(schema=REJECTS)


def rejects_of(records: Records, reasons: Mapping[int, str], now: datetime) -> pl.DataFrame:
    """A row for each record with a reason. One without a timestamp counts as received `now`."""
    bad = sorted(reasons)
    kept = [_kept(records, index, reasons[index]) for index in bad]
    names = "reason", "payload", "key", "headers", "cut"
    columns = zip(names, zip(*kept, strict=True), strict=True)
    untimed = pl.col(RECEIVED).cast(pl.Int64) == 0
    rejects = records.places[bad].with_columns(
        *(pl.Series(name, values, REJECTS[name]) for name, values in columns),
        pl.when(untimed).then(pl.lit(now, TIME)).otherwise(RECEIVED).alias(RECEIVED),
        untimed=untimed,
    )
    return rejects.select(list(REJECTS))


def restored_headers(stored: list[Any] | None) -> Headers:
    return [(name, _restored(value)) for name, value in stored or ()]


def _kept(records: Records, index: int, reason: str) -> tuple[Any, ...]:
    value, key = records.values[index], records.keys[index] if records.keys else None
    pairs = records.headers[index] if records.headers else None
    headers = json.dumps([[name, _stored(text)] for name, text in pairs]) if pairs else None
    sizes = len(value or b""), len(key or b""), len(headers or "")
    if sizes[0] <= MAX_PAYLOAD_BYTES and max(sizes[1:]) <= MAX_EXTRA_BYTES:
        return reason, value, key, headers, False
    return (
        f"{reason} (the record has {sum(sizes):,} bytes, and is kept only in part)",
        value and value[:MAX_PAYLOAD_BYTES],
        key and key[:MAX_EXTRA_BYTES],
        headers if sizes[2] <= MAX_EXTRA_BYTES else None,
        True,
    )


def _stored(value: bytes | None) -> Any:
    if value is None:
        return None
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else {"base64": b64encode(value).decode()}


def _restored(value: Any) -> bytes | None:
    if isinstance(value, dict):
        return b64decode(value["base64"])
    return None if value is None else str(value).encode()
