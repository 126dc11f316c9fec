"""A pipeline's tables from given events, decoded, folded and aggregated as in production."""

import secrets
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pydantic import BaseModel
from pydantic_core import to_json

from inorder.operations.migrate import migrate_database
from inorder.postgres.database import Database
from inorder.postgres.statements import listed, quote
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas import Settings, Stream
from inorder.schemas.frames import OFFSET, STAMPED
from inorder.schemas.order import in_event_order
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.rows import to_record
from inorder.schemas.tables.base import OtherColumn
from inorder.sinks import registry, tables
from inorder.sinks.engines import engines, kind_of
from inorder.sinks.engines.contract import Engine, Transaction
from inorder.sinks.engines.memory import Frames, Rows, as_rows
from inorder.sinks.store import store
from inorder.stack.scratch import scratch_postgres

_ANOMALIES = "SELECT * FROM anomalies ORDER BY table_name, key, event_time, event_id"


def replay(
    pipeline: Pipeline, events: Mapping[str, Iterable[Any]], until: datetime | None = None
) -> dict[str, Rows]:
    """The histories, each table, `anomalies` and `dead_letters`, each sorted by its key."""
    found: dict[str, Rows] = {"dead_letters": []}
    histories = {}
    for name, stream in pipeline.items():
        histories[stream.history], dead = _admitted(stream, events[name])
        found[stream.history] = as_rows(histories[stream.history], stream.columns.values())
        found["dead_letters"] += dead
    needs_sql = any(table.needs_sql for table in pipeline.in_order)
    work_out = _in_database if needs_sql else _in_memory
    return found | work_out(pipeline, histories, until or datetime.now(UTC))


def _in_memory(pipeline: Pipeline, histories: Frames, until: datetime) -> dict[str, Rows]:
    found: dict[str, Rows] = {"anomalies": []}
    frames = dict(histories)
    for table in pipeline.in_order:
        replayed = kind_of(table).in_memory(table, frames, until)
        found[table.name], frames[table.name] = replayed.rows, replayed.frame
        found["anomalies"] += replayed.anomalies
    return found


def _in_database(pipeline: Pipeline, histories: Frames, until: datetime) -> dict[str, Rows]:
    """In a schema that is never committed, so that none is left however this ends."""
    url = Settings.load().database or scratch_postgres()
    db = Database(Settings(database=url, namespace=f"replay_{secrets.token_hex(8)}"))
    with db, db.transaction(), db.connection.transaction(force_rollback=True):
        migrate_database(db, pipeline, lambda *_: None)
        for stream in pipeline.values():
            store(db, stream, registry.enter(db, stream), "replay", histories[stream.history])
        every, tx = engines(db, pipeline, pipeline.in_order), Transaction(db)
        for engine in every:
            while tables.tick(pipeline, engine, tx, until):
                pass
        with tx.ordinary_planner():
            found = {engine.name: _rows(db, _sorted(engine)) for engine in every}
            return found | {"anomalies": _rows(db, _ANOMALIES)}


def _sorted(engine: Engine[Any]) -> str:
    """By key, and then by the other columns. A table without a key keeps its own order."""
    columns, key = engine.columns.values(), engine.table.key
    others = [column.name for column in columns if not isinstance(column, OtherColumn)]
    order = f" ORDER BY {', '.join(map(quote, [*key, *others]))}" if key else ""
    return f"SELECT {listed(columns)} FROM {quote(engine.name)}{order}"


def _rows(db: Database, query: str) -> Rows:
    found = db.execute(query)
    names = [column.name for column in found.description or ()]
    return [dict(zip(names, row, strict=True)) for row in found]


def _admitted(stream: Stream[Any], events: Iterable[Any]) -> tuple[pl.DataFrame, Rows]:
    """The history in order, and the dead letters."""
    values = [_as_record(event) for event in events]
    count, now = len(values), time.time_ns() // 1_000_000
    records = Records.of(
        "replay", values, partitions=[0] * count, offsets=range(count), timestamps_ms=[now] * count
    )
    decoded = Decoder(stream).decode(records)
    compared = [c for c in stream.columns if c != "event_time" or not decoded.events[STAMPED].any()]
    distinct = decoded.events.unique(compared, keep="first", maintain_order=True)
    is_first = distinct["event_id"].is_first_distinct()
    dead = dict(decoded.rejects.select(OFFSET, "reason").iter_rows())
    dead |= dict.fromkeys(distinct.filter(~is_first)[OFFSET], "event_id: another event has this ID")
    letters = [{"payload": values[at], "reason": dead[at]} for at in sorted(dead)]
    return in_event_order(stream, distinct.filter(is_first)), letters


def _as_record(event: Any) -> bytes | None:
    if isinstance(event, BaseModel):
        return to_record(event)
    if isinstance(event, Mapping):
        return to_json(dict(event))
    return event.encode() if isinstance(event, str) else event
