"""An application that uses all that the small client offers. It prints what `follow` gives."""

import asyncio
import os
from decimal import Decimal
from typing import Literal

import psycopg

from inorder.producers import AsyncProducer, Producer, ids, outbox
from inorder.producers.outbox.relay import Relay
from inorder.schemas import Event, State, Stream, Sum, Totals
from inorder.sinks.changes import follow


class OrderEvent(Event):
    order_id: str
    kind: Literal["placed", "paid"]
    amount: Decimal


orders = Stream(
    "orders",
    OrderEvent,
    key="order_id",
    zone="Europe/Paris",
    tables={
        "orders": State(
            on="kind",
            initial="new",
            transitions={"new": {"placed": "open"}, "open": {"paid": "paid"}},
            feed=True,
        ),
        "revenue": Totals(where={"kind": "paid"}, columns={"total": Sum("amount")}),
    },
)


def placed(order_id):
    return {"order_id": order_id, "kind": "placed", "amount": "9.90"}


async def send_async():
    async with AsyncProducer() as producer:
        await producer.send(orders, placed("async") | {"event_time": "2026-06-01 10:00:00 UTC"})


if __name__ == "__main__":
    database = os.environ["APP_DATABASE"]
    outbox.install(database)
    asyncio.run(send_async())
    with psycopg.connect(database) as connection:
        outbox.add(connection, orders, placed(f"outbox-{ids.Snowflake(database)() > 0}"))
    with Producer() as producer:
        producer.send(orders, OrderEvent(**placed("blocking")))
        Relay(database, {"orders": orders}, producer).drain()
    for _, change in zip(range(3), follow("orders", idle_timeout=60), strict=False):
        print(change.key, change.new_status)
