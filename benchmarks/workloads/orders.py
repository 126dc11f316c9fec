"""Orders that are placed and then paid or cancelled: the job of `examples/orders`."""

from datetime import datetime
from pathlib import Path

import polars as pl

from .dice import Dice, flows, label
from .model import Events, Shape, Table, Topic, Workload, histories, in_order

REGIONS = 20


def draw_orders(dice: Dice, shape: Shape, first: int, count: int) -> pl.DataFrame:
    """Of 100 orders 10 stay open and 88 end once; 2 get a second ending, which is illegal."""
    luck = dice.uniform(count)
    lengths = (luck >= 0.10).cast(pl.Int64) + (luck >= 0.98).cast(pl.Int64) + 1
    cents = (pl.col("slot").hash(1) % 50_000 + 100).cast(pl.String)
    return flows(dice, lengths, first, count).select(
        "slot",
        "after_ms",
        order_id=label("order", pl.col("slot"), shape.keys),
        region=label("region", pl.col("slot"), REGIONS),
        kind=pl.when(pl.col("step") == 0)
        .then(pl.lit("placed"))
        .when(dice.uniform(count) < 0.85)
        .then(pl.lit("paid"))
        .otherwise(pl.lit("cancelled")),
        amount=pl.format("{}.{}", cents.str.head(-2), cents.str.tail(2)),
    )


def oracle(events: Events, horizon: datetime) -> list[Table]:
    """An order opens at its first `placed`, and the first other event after that ends it."""
    history = events["orders"].with_columns(pl.col("amount").cast(pl.Decimal(38, 6)))
    ranked = in_order(history).with_row_index("rank")
    placed = ranked.filter(kind="placed").unique("order_id", keep="first")
    ended = (
        ranked.filter(pl.col("kind") != "placed")
        .join(placed.select("order_id", opened="rank"), on="order_id", maintain_order="left")
        .filter(pl.col("rank") > pl.col("opened"))
        .unique("order_id", keep="first")
        .drop("opened")
    )
    orders = (
        pl.concat([placed, ended])
        .unique("order_id", keep="last")
        .select("order_id", "region", "event_time", status=pl.col("kind").replace("placed", "open"))
    )
    by_status = orders.group_by("status").agg(orders=pl.len())
    day = pl.col("event_time").dt.convert_time_zone("Europe/Paris").dt.truncate("1d")
    sales = (
        history.filter(kind="paid")
        .group_by("region", window_start=day, window_end=day.dt.offset_by("1d"))
        .agg(payments=pl.len(), revenue=pl.col("amount").sum())
        .with_columns(pl.col("window_start", "window_end").dt.convert_time_zone("UTC"))
    )
    return [
        *histories({"orders": history}, horizon),
        Table("orders", ["order_id"], orders, is_state=True),
        Table("orders_by_status", ["status"], by_status, total="orders"),
        Table("sales_daily", ["region", "window_start"], sales, total="payments"),
    ]


ORDERS = Workload(
    "orders",
    topics=[
        Topic(
            "orders",
            pl.col("order_id"),
            draw_orders,
            # Cancelling an order that was never placed changes no table but the history.
            closer={"order_id": "closer", "region": "closer", "kind": "cancelled", "amount": "0"},
        )
    ],
    oracle=oracle,
    settings={"INORDER_STREAMS": str(Path(__file__).parents[2] / "examples/orders/orders.py")},
)
