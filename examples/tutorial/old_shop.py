"""Stands in for a system that you already run: it keeps a table and writes to a topic.

Without arguments it sets both up. With `trade` it does some business.
"""

import json
import os
import sys
from datetime import UTC, datetime, timedelta

import psycopg
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

KAFKA = {"bootstrap.servers": os.environ["INORDER_KAFKA"]}
TOPIC = "shop.order-events"

# Number, seconds ago, order, type and amount. One payment overtakes its order; one is retried.
TRADE = [
    (2, 50, "A-3", "paid", "30.10"),
    (1, 60, "A-3", "placed", "30.10"),
    (3, 40, "A-2", "paid", "5.00"),
    (3, 40, "A-2", "paid", "5.00"),
    (4, 30, "A-4", "placed", "7.50"),
]


def set_up(database):
    admin = AdminClient(KAFKA)
    admin.create_topics([NewTopic(TOPIC, 3)])[TOPIC].result()
    database.execute(
        "CREATE TABLE old_orders (order_no text PRIMARY KEY, status text, amount numeric)"
    )
    database.execute("INSERT INTO old_orders VALUES ('A-1', 'paid', 19.90), ('A-2', 'open', 5.00)")


def trade(database):
    now = datetime.now(UTC)
    with Producer(KAFKA) as producer:
        for number, ago, order, kind, amount in TRADE:
            meta = {"id": f"shop-{number}", "at": (now - timedelta(seconds=ago)).isoformat()}
            record = {"meta": meta, "orderNo": order, "type": kind, "amount": amount}
            producer.produce(TOPIC, json.dumps(record), order)
            database.execute(  # the last to arrive wins, which is this system's bug
                "INSERT INTO old_orders VALUES (%s, %s, %s) "
                "ON CONFLICT (order_no) DO UPDATE SET status = excluded.status",
                [order, "open" if kind == "placed" else kind, amount],
            )


with psycopg.connect(os.environ["INORDER_DATABASE"]) as connection:
    (trade if sys.argv[1:] == ["trade"] else set_up)(connection)
