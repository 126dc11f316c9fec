"""The API accepts exactly what a processor accepts, and publishes it unchanged."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from inorder.api.intake import Intake
from inorder.api.problems import RefusedError
from inorder.schemas import Event, Identifier, InvalidEventError, Stream
from inorder.schemas.rows import RowReader

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ID = "0195517e-2f00-7000-8000-00000000000a"


class Sample(Event):
    name: Identifier
    count: int = 0
    price: Decimal = Decimal(0)
    seen: datetime | None = None
    day: date | None = None
    extra: Any = None


SAMPLES = Stream("samples", Sample, key="name")
INTAKE, READER = Intake(SAMPLES, "test"), RowReader(SAMPLES)
TIMES = [
    *('"2030-01-01T01:00:00Z"', '"2030-01-01T01:00:01Z"', '"2030-01-01T03:00:00+02:00"'),
    *('"2024-02-30T00:00:00Z"', '"2024-02-29T00:00:00"', '"2024-02-29 00:00:00.1234567z"'),
    *("1700000000", "1700000000000", "1900000000", "9999999999999", "1.5", "20240101", "null"),
]
# As JSON text, so that numbers keep their spelling.
SPELLINGS = {
    "name": ['"a"', "7", "7.5", '"\\u0000"', '"\\\\u0000"', json.dumps("é" * 1001), "true"],
    "event_id": [f'"{ID}"', f'"{ID.upper()}"', f'"{ID.replace("-", "")}"', "7"],
    "event_time": TIMES,
    "seen": TIMES,
    "count": ["1", '"2"', "3.0", str(2**63 - 1), str(2**63), "1e30"],
    "price": ["1.10", '"1.10"', "0.1234567890123456789012", "1e300", "1e2000", str(10**30)],
    "day": ['"2024-02-29"', '"2023-02-29"'],
    "extra": ['{"a": [1.5, null]}', '["\\u0000"]', str(2**70)],
}
USUAL = {name: spellings[0] for name, spellings in SPELLINGS.items()}
CHANGES = [(name, spelling) for name, spellings in SPELLINGS.items() for spelling in spellings]


def row_of(record):
    try:
        row = READER.judge(record)
    except InvalidEventError:
        return None
    return None if datetime.fromisoformat(row["event_time"]) > NOW + timedelta(hours=1) else row


@settings(max_examples=500)
@given(st.lists(st.sampled_from(CHANGES), max_size=3))
def test_what_is_published_reads_as_the_body_would_have(changes):
    fields = USUAL | dict(changes)
    body = ("{" + ", ".join(f'"{name}": {text}' for name, text in fields.items()) + "}").encode()
    wanted = row_of(body)
    try:
        (record,), ids, _ = INTAKE.read(body, None, NOW)
    except RefusedError:
        assert wanted is None
    else:
        assert wanted is not None
        assert row_of(record.value) == wanted
        assert (ids, record.key, record.stamped) == ([ID], wanted["name"].encode(), False)


def test_id_from_a_key_is_fixed_by_the_stream_the_key_and_the_place():
    def ids(key, namespace="test"):
        return Intake(SAMPLES, namespace).read(b'[{"name": 1}, {"name": 1}]', key, NOW).ids

    assert len({*ids("a"), *ids("a"), *ids("b"), *ids("a", "other")}) == 6
    # Replicas of two versions serve side by side during an upgrade, so this must never change.
    assert ids("a")[0] == "014f0124-d796-44ac-b697-63f3cb238336"
