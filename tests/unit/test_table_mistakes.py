"""A mistake in a keyed table, or in how tables read each other, gets one line with the cure."""

from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from inorder.schemas import (
    After,
    Count,
    DeclarationError,
    Event,
    Fold,
    Latest,
    State,
    Stream,
    Table,
    Totals,
)
from inorder.schemas.pipeline import Pipeline


class Order(Event):
    order_id: str
    number: int
    kind: Literal["placed"]


class Row(BaseModel):
    total: int


orders, others = Stream("orders", Order, key="order_id"), Stream("others", Order)
N, MOVES = {"n": Count()}, {"new": {"placed": "open"}}


def state(**options):
    return State(**{"on": "kind", "initial": "new", "transitions": MOVES, **options})


def fold(**options):
    return Fold(max, **{"row": Row, **options})


@pytest.mark.parametrize(
    ("table", "cure"),
    [
        (state(key=3), "give a field's name, or a list of names"),
        (state(key=["order_id", "numbr"]), "did you mean 'number'"),
        (state(where=lambda event: True), "where is function; give a mapping"),
        (state(transitions=["new"]), "transitions is written as"),
        (state(timeouts={"open": timedelta(1)}), "timeouts is written as"),
        (state(timeouts={"opn": After(timedelta(1), "gone")}), "no transition reaches 'opn'"),
        (state(unmatched="drop"), "'anomaly' or 'ignore'"),
        (state(indexes="status"), "indexes is a list"),
        (state(indexes=["statu"]), "did you mean 'status'"),
        (fold(row=dict), "row is a pydantic model"),
        (fold(due="total"), "due cannot use 'total'"),
        (fold(row=Order), "'order_id' clashes"),
        (Fold("step", row=Row), "its first argument is a function"),
    ],
)
def test_in_a_stream(table, cure):
    with pytest.raises(DeclarationError, match=cure) as raised:
        Stream("orders", Order, key="order_id", tables={"t": table})
    assert str(raised.value).startswith("Stream 'orders': table 't': ")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("tables", "cure"),
    [
        ({"t": Latest(keep="number")}, "declare it in that stream's tables"),
        ({"t": fold()}, "give it inputs="),
        ({"t": fold(inputs={"orders": "order_id"})}, "inputs maps streams to their keys"),
        ({"t": fold(inputs={orders: "order_id", others: "number"})}, "differ in type"),
        ({"t": fold(inputs={Stream("absent", Order): "number"})}, "'absent_history', which is no"),
        ({"t": Totals(over="t", columns=N)}, "and so itself"),
        (
            {"a": Totals(over="orders_history", columns=N), "b": Totals(over="a", columns=N)},
            "from which no table can be kept",
        ),
        ({"orders_history": fold(inputs={orders: "number"})}, "Two relations would be called"),
    ],
)
def test_at_module_level(tables, cure):
    with pytest.raises(DeclarationError, match=cure):
        Pipeline([orders, others], [Table(name, table) for name, table in tables.items()])


def test_only_streams_that_share_a_table_share_a_fingerprint():
    third = Stream("third", Order)
    joined = Table("t", fold(inputs={orders: "number", others: "number"}))
    alone, together = Pipeline([orders, others, third]), Pipeline([orders, others, third], [joined])
    assert together["orders"].fingerprint == together["others"].fingerprint
    assert together["others"].fingerprint != alone["others"].fingerprint
    assert together["third"].fingerprint == alone["third"].fingerprint
