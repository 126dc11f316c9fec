"""One key's events: when each happened, arrived and was applied, and what came of them."""

from typing import Any
from uuid import UUID

import polars as pl

from inorder.api.dashboard import heap
from inorder.api.dashboard.rows import as_dicts, as_texts
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream
from inorder.schemas.columns import Kind
from inorder.schemas.frames import dtype
from inorder.schemas.values import to_stored
from inorder.sinks.engines.contract import Transaction
from inorder.sinks.tables import engines_of

MOST = 100
SEARCHED_PAGES = 4_096
"""Of the history's end, for a field that has no index: 32 MB."""

_PARSERS: dict[Kind, Any] = {Kind.INTEGER: int, Kind.UUID: UUID}


def indexed(stream: Stream[Any]) -> list[str]:
    return [key[0] for key in stream.pipeline.lookups(stream.history)]


def fields(stream: Stream[Any]) -> list[str]:
    """What events can be looked up by, the most useful first."""
    keys = sorted(stream.key_fields, key=lambda name: stream.columns[name].optional)
    return list(dict.fromkeys([*indexed(stream), *keys, "event_id"]))


def of_key(db: Database, stream: Stream[Any], field: str, text: str) -> dict[str, Any]:
    """The newest `MOST` events in event order, and the rows that the key has now."""
    column = stream.columns[field]
    found: dict[str, Any] = {"events": [], "rows": [], "more": False, "searched_all": True}
    try:
        key = to_stored(column)(_PARSERS.get(column.kind, str)(text))
    except ValueError:
        return found
    db.use_indexes()
    source = quote(stream.history)
    if field not in (*indexed(stream), "event_id"):
        heaps = heap.heaps(db, stream)
        pages = SEARCHED_PAGES // len(heaps)
        found["searched_all"] = all(part.pages <= pages for part in heaps)
        tails = (
            f"SELECT * FROM {part.relation} WHERE ctid >= '({max(0, part.pages - pages)},0)'"
            for part in heaps
        )
        source = f"({' UNION ALL '.join(tails)})"
    shown = [c for c in stream.columns.values() if c.name not in (field, "event_id", "event_time")]
    events = as_dicts(
        db.run(
            "key_events",
            *(key, MOST + 1),
            source=source,
            key=quote(field),
            kind=column.kind,
            values=as_texts(shown),
            newest_first=", ".join(f"{quote(c.name)} DESC" for c in stream.order),
        )
    )
    found["more"], found["events"] = len(events) > MOST, events[:MOST][::-1]
    tables = [
        e for e in engines_of(db, stream) if e.table.unique == (field,) and e.table.is_quick_by_key
    ]
    keys = pl.DataFrame({field: pl.Series([key], dtype=dtype(column.kind))})
    steps: dict[str, tuple[str | None, str | None]] = {}
    for engine in reversed(tables):
        steps |= {
            id_: (status, None) for id_, status in engine.statuses(Transaction(db), keys).items()
        }
        steps |= {
            id_: (status, why)
            for id_, status, why in db.run("key_anomalies", engine.name, str(key))
        }
    for event in found["events"]:
        event["values"] = dict(zip((c.name for c in shown), event["values"], strict=True))
        event["status"], event["anomaly"] = steps.get(event["id"], (None, None))
    relations = {engine.name: engine.columns for engine in tables}
    for name, columns in relations.items():
        kept = [c for c in columns.values() if c.name not in (field, "event_id")]
        values = db.value(
            "key_row",
            key,
            relation=quote(name),
            key=quote(field),
            kind=column.kind,
            values=as_texts(kept),
        )
        row = values and dict(zip((c.name for c in kept), values, strict=True))
        found["rows"].append({"table": name, "values": row})
    return found
