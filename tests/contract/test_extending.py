"""The measure and the kind of table that docs/architecture.md shows how to add."""

import re
import sys
from pathlib import Path
from types import ModuleType

from inorder.schemas import Totals
from tests.contract import test_contract as contract
from tests.contract.kit import Kind, declarations

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def test_the_examples_keep_the_contract(make_direct, rng, monkeypatch):
    measure, table, line = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = []
    for number, code in enumerate((measure, table)):
        monkeypatch.setitem(sys.modules, f"page{number}", module := ModuleType(f"page{number}"))
        exec(code, vars(module))
        names.append(vars(module))
    spreads = Totals(by="kind", columns={"spread": names[0]["Spread"]("amount")})
    in_sql = "SELECT kind, max(amount) - min(amount) AS spread FROM all_moves GROUP BY 1"
    kinds = [eval(line, names[1] | {"Kind": Kind}), Kind("spreads", spreads, in_sql)]
    contract.test_replay_gives_what_the_database_has(
        make_direct(*declarations(kinds)), kinds, rng, monkeypatch
    )
    contract.test_prune_then_late_events_then_forget_then_needless_rebuilds(
        make_direct(*declarations(kinds)), kinds, rng
    )
