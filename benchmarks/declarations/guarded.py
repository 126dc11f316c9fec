"""The orders example, where every transition has a guard. The workload's events pass them all."""

from dataclasses import replace
from pathlib import Path

from inorder.schemas import If, State
from inorder.schemas.catalog import load_streams

_example = load_streams(str(Path(__file__).parents[2] / "examples/orders/orders.py"))
_machine = State(
    on="kind",
    initial="new",
    keep=["region", "amount"],
    transitions={
        "new": {"placed": If(lambda event, _: event.amount > 0, "open")},
        "open": {
            "paid": If(lambda event, order: event.amount >= order.amount, "paid"),
            "cancelled": If(lambda event, order: event.region == order.region, "cancelled"),
        },
    },
)

orders = replace(_example["orders"], tables={**_example["orders"].tables, "orders": _machine})
