"""Debezium's envelopes. tests/heavy has the real connector."""

import csv
import json
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, field_validator

from inorder.schemas import Count, Debezium, Latest, Stream, Sum, Totals
from tests.inputs.reading import TEN, TEN_MS, column, decode, reason, record

CAPTURES = Path(__file__).parents[2] / ".." / "shared" / "data" / "debezium"


class Item(BaseModel):
    id: int
    price: int
    note: str


items = Stream(
    "items",
    Item,
    key="id",
    format=Debezium(),
    tables={
        "items": Latest(keep=["price", "note"]),
        "stock": Totals(over="items", columns={"n": Count(), "value": Sum("price")}),
    },
)


def change(op, lsn, after=None, before=None, later=0):
    source = {"connector": "postgresql", "ts_ms": TEN_MS, "lsn": lsn, "txId": 7}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": TEN_MS + later}


def item(id, price, note="n"):
    return {"id": id, "price": price, "note": note}


def test_latest_equals_the_table_after_a_snapshot_updates_a_delete_and_a_repeat():
    changes = [
        *(change("r", 500, item(n, 10 * n)) for n in (1, 2, 3)),
        {"schema": {"type": "struct"}, "payload": change("u", 1000, item(2, 22), later=2)},
        change("u", 700, item(2, 21), later=2),
        change("d", 1100, before=item(3, None, None), later=3),
        None,
        change("u", 700, item(2, 21), later=60),
    ]
    tables = items.replay(changes)
    assert [(row["id"], row["price"]) for row in tables["items"]] == [(1, 10), (2, 22)]
    assert tables["stock"] == [{"n": 2, "value": 32}]
    assert (len(tables["items_history"]), tables["dead_letters"]) == (6, [])


def test_tombstones_are_skipped_and_a_delete_needs_only_the_key():
    given = record(change("d", 5), '{"schema":null,"payload":{"id":3}}'), record(None, '{"id":3}')
    (deleted,), reasons, skipped = decode(items, *given, {"schema": None, "payload": None})
    assert (deleted["id"], deleted["price"], deleted["cdc_deleted"]) == (3, None, True)
    assert (reasons, skipped) == ([], 2)


def test_the_key_of_a_delete_passes_through_its_validators():
    class Account(BaseModel):
        name: str
        balance: int
        _lower = field_validator("name")(lambda name: name.lower())

    stream = Stream("s", Account, key="name", format=Debezium())
    given = change("c", 1, {"name": "Ann", "balance": 1}), change("d", 2, before={"name": "Ann"})
    assert column(stream, "name", *given) == ["ann", "ann"]


@pytest.mark.parametrize(
    ("value", "cure"),
    [
        (
            change("u", 6, item(1, 1, "__debezium_unavailable_value")),
            "note: .*REPLICA IDENTITY FULL",
        ),
        (change("t", 6), "empty it with DELETE"),
        (item(1, 1), "if a transform flattens them"),
        (change("d", 6), "key= must name the primary key"),
        (change("c", None, item(1, 1)), "source: has no position"),
        (change("c", 6, item(1, None)), "price: Input should be a valid integer"),
        (b"\0\0\0\0\1abc", "set format="),
        (b"[]", "is not a Debezium change"),
    ],
)
def test_what_cannot_be_applied_names_the_cure(value, cure):
    assert re.search(cure, reason(items, value))


def test_a_placeholder_in_a_column_that_the_model_ignores_is_harmless():
    row = item(1, 1) | {"body": "__debezium_unavailable_value"}
    assert column(items, "price", change("u", 6, row)) == [1]


class Typed(BaseModel):
    id: int
    total: Decimal | None = Field(None, decimal_places=2)
    rate: Decimal | None = None
    due: date | None = None
    born: datetime | None = None
    opens: time | None = None


typed = Stream("typed", Typed, key="id", format=Debezium())
ROW = {"id": 1, "total": "B8Y=", "rate": {"scale": 2, "value": "AJw="}, "due": 20605}
READ = {"total": Decimal("19.90"), "rate": Decimal("1.56"), "due": TEN.date()}


@pytest.mark.parametrize("indent", [None, 2])
def test_the_schema_says_what_integers_and_base64_stand_for(indent):
    names = {
        "total": "org.apache.kafka.connect.data.Decimal",
        "rate": "io.debezium.data.VariableScaleDecimal",
        "due": "io.debezium.time.Date",
        "born": "io.debezium.time.Timestamp",
        "opens": "io.debezium.time.MicroTime",
    }
    fields = [{"field": f, "name": name, "parameters": {"scale": "2"}} for f, name in names.items()]
    schema = {"type": "struct", "fields": [{"field": "after", "fields": fields}]}
    payload = change("c", 1, ROW | {"born": -86_400_000, "opens": 3_600_000_000})
    value = json.dumps({"schema": schema, "payload": payload}, indent=indent).encode()
    (event,), _, _ = decode(typed, value)
    assert event.items() >= READ.items()
    assert (str(event["born"].date()), event["opens"]) == ("1969-12-31", "01:00:00")


def test_without_a_schema_the_model_says_it_and_what_is_unclear_is_refused():
    (event,), _, _ = decode(typed, change("c", 1, ROW | {"born": TEN_MS * 1000 + 5}))
    assert event.items() >= (READ | {"born": TEN + timedelta(microseconds=5)}).items()
    exact = json.dumps(change("c", 1, {"id": 1, "rate": 7})).replace(
        ": 7}", ": 0.1234567890123456789}", 1
    )
    assert column(typed, "rate", exact.encode()) == [Decimal("0.1234567890123456789")]
    for name, value in ("rate", "B8Y="), ("born", 10**14), ("opens", 3600):
        assert "schemas.enable=true" in reason(typed, change("c", 1, {"id": 1, name: value}))


@pytest.mark.skipif(not CAPTURES.exists(), reason="the captures are not part of the repository")
@pytest.mark.parametrize("capture", ["mysql-plain", "postgres-schema"])
def test_captures_of_real_connectors(capture):
    class Product(BaseModel):
        id: int
        name: str
        description: str | None
        weight: float | None

    tables = {"products": Latest(keep=["name", "description", "weight"])}
    stream = Stream("products", Product, key="id", format=Debezium(), tables=tables)
    replayed = stream.replay((CAPTURES / capture / "events.jsonl").read_bytes().splitlines())
    with (CAPTURES / capture / "expected.csv").open() as expected:
        wanted = list(csv.DictReader(expected))
    assert replayed["dead_letters"] == []
    assert [
        {name: str(round(row[name], 5) if name == "weight" else row[name]) for name in wanted[0]}
        for row in replayed["products"]
    ] == wanted
