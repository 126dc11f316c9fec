"""Compares each table with what its history says, in one snapshot, while the pipeline runs."""

from dataclasses import dataclass, field
from typing import Any

from inorder.operations.expected import Advance, Expected, anomalies_in, stage_keyed
from inorder.postgres.database import Database
from inorder.postgres.statements import condition, quote
from inorder.schemas import Stream
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.totals import TotalsTable
from inorder.sinks import registry, relations, totals, totals_sql
from inorder.sinks.registry import Gate

SHOWN = 20
_ANOMALY_COLUMNS = ["key", "event_id", "event_time", "event", "status", "reason"]


@dataclass(frozen=True)
class Difference:
    """Rows that a relation lacks or should not have. A wrong row is one of each."""

    relation: str
    table: str
    """The table to rebuild in order to mend it."""
    count: int
    missing: list[dict[str, Any]]
    unexpected: list[dict[str, Any]]


@dataclass(frozen=True)
class Oddity:
    """Something that the events themselves say, and that a person may want to look into."""

    table: str
    what: str
    count: int
    examples: list[str]


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)


def audit(db: Database, stream: Stream[Any], advance: Advance = lambda _: None) -> Report:
    """Each list in the report shows at most `SHOWN` rows, with the count of all."""
    with db.transaction(snapshot=True):
        gate = registry.observe(db, stream)
        staged = {t: stage_keyed(db, stream, t, advance) for t in stream.keyed.values()}
        found = [d for table, rows in staged.items() for d in _check_keyed(db, gate, table, rows)]
        for table in stream.totals.values():
            source = staged[table.over].rows if table.over else totals.source_of(stream, table)
            found.append(_check_totals(db, table, source))
        oddities = [oddity for table in staged for oddity in _oddities(db, stream, table)]
    return Report([d for d in found if d.count], [oddity for oddity in oddities if oddity.count])


def _check_keyed(
    db: Database, gate: Gate, table: KeyedTable, expected: Expected
) -> list[Difference]:
    rows = f"TABLE {expected.rows}", f"TABLE {quote(table.name)}"
    anomalies = [anomalies_in(r, table, gate) for r in (expected.anomalies, "anomalies")]
    return [
        _compare(db, table.name, table.name, list(table.columns), *rows),
        _compare(db, "anomalies", table.name, _ANOMALY_COLUMNS, *anomalies),
    ]


def _check_totals(db: Database, table: TotalsTable, source: str) -> Difference:
    expected = totals_sql.published(table, totals_sql.from_scratch(table, source))
    return _compare(
        db, table.name, table.name, list(table.columns), expected, f"TABLE {quote(table.name)}"
    )


def _compare(
    db: Database, relation: str, table: str, columns: list[str], expected: str, actual: str
) -> Difference:
    listed = ", ".join(map(quote, columns))
    as_text = ", ".join(f"{quote(column)}::text" for column in columns)
    found = db.run(
        "differences",
        columns=listed,
        as_text=as_text,
        expected=expected,
        actual=actual,
        limit=str(SHOWN),
    ).fetchall()
    missing, unexpected = (
        [dict(zip(columns, row, strict=True)) for _, side, row in found if side * sign > 0]
        for sign in (1, -1)
    )
    return Difference(relation, table, found[0][0] if found else 0, missing, unexpected)


def _oddities(db: Database, stream: Stream[Any], table: KeyedTable) -> list[Oddity]:
    machine = table.machine
    if machine is None:
        return []
    refused = db.run("refused_events", table.name, limit=str(SHOWN)).fetchall()
    examples = [f"{key}: {event} while {status} ({why})" for _, key, event, status, why in refused]
    oddities = [
        Oddity(table.name, "events were not accepted", refused[0][0] if refused else 0, examples)
    ]
    if machine.expects is not None:
        lacking = db.run(
            "keys_without_event",
            table=quote(table.name),
            key=quote(table.key.name),
            history=quote(stream.history),
            checkpoints=quote(relations.checkpoints(table.name)),
            expected=condition({machine.on.name: (machine.expects,)}),
            limit=str(SHOWN),
        ).fetchall()
        examples = [f"{key}: {status}" for _, key, status in lacking]
        what = f"keys never got their {machine.expects}"
        oddities.append(Oddity(table.name, what, lacking[0][0] if lacking else 0, examples))
    return oddities
