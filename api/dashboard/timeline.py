"""One key's events: when each happened, arrived and was applied, and what came of them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl
import psycopg

from inorder.api import listings
from inorder.api.dashboard.rows import as_dicts, as_texts
from inorder.operations.status.monitor import count_rows
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, literal, quote, statement
from inorder.postgres.transfer import read
from inorder.schemas import Stream
from inorder.schemas.columns import Column
from inorder.schemas.order import order_sql
from inorder.schemas.source import FirstOf
from inorder.schemas.tables.base import BaseTable
from inorder.sinks.engines import engines
from inorder.sinks.engines.contract import Transaction
from inorder.sinks.engines.keys import key_texts

MOST = 100
MOST_ROWS = 5
SEARCHED = 100_000
"""Events, for a key that has no index."""
ANOMALIES_READ = 10_000

Key = tuple[str, ...]


def keys(stream: Stream[Any]) -> list[Key]:
    """The sets of fields by which events can be looked up, the most useful first."""
    own = [stream.key_fields] if stream.key_fields else []
    if isinstance(stream.key, FirstOf):
        own = [(n,) for n in sorted(stream.key_fields, key=lambda n: stream.columns[n].optional)]
    return list(dict.fromkeys([*stream.pipeline.lookups(stream.history), *own, ("event_id",)]))


def of_key(db: Database, stream: Stream[Any], fields: Key, texts: Key) -> dict[str, Any]:
    """The newest `MOST` events in event order, and the rows that the key has now."""
    found: dict[str, Any] = {"events": [], "tables": [], "more": False, "searched": None}
    columns = [stream.columns[name] for name in fields]
    try:
        with db.connection.transaction():
            key = read(db, columns, f"SELECT {_given(columns, named=True)}", *texts)
    except psycopg.DataError:
        return found
    db.use_indexes()
    source = history = quote(stream.history)
    is_indexed = fields in (*stream.pipeline.lookups(stream.history), ("event_id",))
    if not is_indexed and count_rows(db, stream.history, SEARCHED + 1) > SEARCHED:
        names = {"stream": literal(stream.name), "kind": stream.columns["event_id"].kind}
        source = statement("searched_events", history=history, most=str(SEARCHED), **names)
        found["searched"] = SEARCHED
    shown = [c for n, c in stream.columns.items() if n not in (*fields, "event_id", "event_time")]
    events = db.run(
        "key_events",
        *texts,
        source=source,
        is_key=_is_key(columns),
        values=as_texts(shown),
        newest_first=", ".join(f"{value} DESC" for value in order_sql(stream)),
        most=str(MOST + 1),
    )
    newest = as_dicts(events)
    found["more"], found["events"] = len(newest) > MOST, newest[:MOST][::-1]
    for event in found["events"]:
        values = dict(zip((column.name for column in shown), event["values"], strict=True))
        event |= {"values": values, "status": None, "anomalies": []}
    for table, named_by in listings.named_by_events(stream).items():
        if named_by == fields:
            own_key = key.rename(dict(zip(fields, table.key, strict=True)))
            found["tables"].append(
                _rows(db, stream, table, texts) | _mark(db, stream, table, own_key, found["events"])
            )
    return found


def _rows(db: Database, stream: Stream[Any], table: BaseTable, texts: Key) -> dict[str, Any]:
    listing = listings.of_engine(db, stream.pipeline, table)
    kept = [c for n, c in listing.columns.items() if n not in (*table.key, "event_id")]
    found = db.run(
        "key_rows",
        *texts,
        source=listing.source,
        is_key=_is_key(listing.key),
        values=as_texts(kept),
        order=listed(listing.full_order),
        most=str(MOST_ROWS + 1),
    )
    rows = [dict(zip((column.name for column in kept), row, strict=True)) for (row,) in found]
    return {"name": table.name, "rows": rows[:MOST_ROWS], "more": len(rows) > MOST_ROWS}


def _mark(
    db: Database,
    stream: Stream[Any],
    table: BaseTable,
    key: pl.DataFrame,
    events: list[dict[str, Any]],
) -> dict[str, Any]:
    """Give the events what this table made of them. Returns its anomalies that none of them is."""
    (engine,) = engines(db, stream.pipeline, [table])
    statuses = engine.statuses(Transaction(db), key)
    by_id = {event["id"]: event for event in events}
    for id_, event in by_id.items():
        event["status"] = event["status"] or statuses.get(id_)
    others: Counter[str] = Counter()
    for id_, reason in db.run("key_anomalies", table.name, key_texts(key)[0], ANOMALIES_READ):
        if id_ in by_id:
            by_id[id_]["anomalies"].append(reason)
        else:
            others[reason] += 1
    return {"other_anomalies": others.total(), "reasons": [why for why, _ in others.most_common(3)]}


def _given(columns: Sequence[Column], *, named: bool = False) -> str:
    """The first parameters, which PostgreSQL reads as values of these columns."""
    values = (f"${n}::{c.kind}{f' AS {quote(c.name)}' * named}" for n, c in enumerate(columns, 1))
    return ", ".join(values)


def _is_key(columns: Sequence[Column]) -> str:
    return f"({listed(columns)}) = ({_given(columns)})"
