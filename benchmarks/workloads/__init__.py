"""The jobs that the harness can drain. A new one needs a `Workload` and a line here."""

from .bundled import BUNDLED
from .orders import ORDERS

WORKLOADS = {"bundled": BUNDLED, "orders": ORDERS}
