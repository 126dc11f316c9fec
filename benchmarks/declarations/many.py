"""As many streams as the case says, each with a state machine and totals."""

import os
from dataclasses import replace

from inorder.schemas import bundled

for number in range(int(os.environ["BENCHMARK_CASE"])):
    tables = {f"{name}_{number}": table for name, table in bundled.reservations.tables.items()}
    globals()[f"stream_{number}"] = replace(bundled.reservations, name=f"s{number}", tables=tables)
