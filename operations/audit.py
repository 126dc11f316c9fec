"""Compares each table with what its inputs say, in one snapshot, while the pipeline runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.sinks import registry
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Comparison, Engine, Remark, Transaction, scopes

SHOWN = 20

Advance = Callable[[int], None]
"""Told how many more keys or records have been read."""


@dataclass
class Difference:
    """Rows that a relation lacks or should not have. A wrong row is one of each."""

    relation: str
    table: str
    """The table to rebuild in order to mend it."""
    count: int = 0
    missing: list[dict[str, Any]] = field(default_factory=list)
    unexpected: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


def audit(db: Database, stream: Stream[Any], advance: Advance = lambda _: None) -> Report:
    """Checks the stream's own tables. A list shows at most `SHOWN` rows, and counts them all."""
    report, pipeline = Report(), stream.pipeline
    with db.transaction(snapshot=True):
        gates = {
            name: registry.observe(db, pipeline[name]) for name in pipeline.joined[stream.name]
        }
        tx = Transaction(db)
        for engine in engines(db, pipeline, stream.owned):
            horizons = filter(None, (gates[name].horizon for name in engine.table.streams))
            report.differences += _differences(tx, engine, max(horizons, default=None), advance)
            report.remarks += (remark for remark in _remarks(tx, engine) if remark.total)
    return report


def _differences(
    tx: Transaction, engine: Engine[Any], horizon: datetime | None, advance: Advance
) -> list[Difference]:
    found: dict[str, Difference] = {}
    for scope in scopes(tx, engine):
        for comparison in engine.expected(tx, scope, horizon):
            name = comparison.relation
            with tx.ordinary_planner():
                _compare(tx.db, comparison, found.setdefault(name, Difference(name, engine.name)))
        advance(scope.height)
    return [difference for difference in found.values() if difference.count]


def _compare(db: Database, comparison: Comparison, difference: Difference) -> None:
    columns = list(map(quote, comparison.columns))
    found = db.run(
        "differences",
        *comparison.parameters,
        columns=", ".join(columns),
        as_text=", ".join(f"{column}::text" for column in columns),
        expected=comparison.expected,
        actual=comparison.actual,
        limit=str(SHOWN),
    ).fetchall()
    for _, side, row in found[: max(0, SHOWN - difference.count)]:
        rows = difference.missing if side > 0 else difference.unexpected
        rows.append(dict(zip(comparison.columns, row, strict=True)))
    difference.count += found[0][0] if found else 0


def _remarks(tx: Transaction, engine: Engine[Any]) -> Iterator[Remark]:
    refused = tx.db.run("refused_events", engine.name, limit=str(SHOWN)).fetchall()
    examples = [
        f"{key}: {event or 'an event'}{f' while {status}' if status else ''} ({why})"
        for _, key, event, status, why in refused
    ]
    yield Remark(engine.name, "events were not accepted", refused[0][0] if refused else 0, examples)
    yield from engine.remarks(tx, SHOWN)
