"""One row for each order, from three streams."""

from inorder.schemas import Event, Query, Stream, Table


class Amount(Event):
    order_id: str
    cents: int


orders = Stream("orders", Amount, key="order_id")
payments = Stream("payments", Amount, key="order_id")
shipments = Stream("shipments", Amount, key="order_id")

FACTS = """
    SELECT event_time, cents,
        (SELECT coalesce(sum(cents), 0) FROM payments_history) AS paid,
        (SELECT min(event_time) FROM shipments_history) AS shipped_at
    FROM orders_history
"""
BY_ORDER = {stream.history: "order_id" for stream in (orders, payments, shipments)}
order_facts = Table("order_facts", Query(per=BY_ORDER, sql=FACTS))
