"""A stream's newest dead letters, and its anomalies."""

import json
from contextlib import suppress
from typing import Any

from inorder.api.dashboard import timeline
from inorder.api.dashboard.rows import as_dicts
from inorder.api.listings import key_fields
from inorder.operations.dead_letters import PREVIEW_BYTES
from inorder.postgres.database import Database
from inorder.schemas import Stream

SHOWN = 20
ANOMALIES_READ = 5_000
"""They are indexed by key, so past this many the ones shown are not the newest."""


def newest(db: Database, stream: Stream[Any]) -> dict[str, Any]:
    db.use_indexes()
    letters = as_dicts(db.run("shown_dead_letters", stream.name, SHOWN, PREVIEW_BYTES))
    for letter in letters:
        for part in ("payload", "key"):
            if letter[part] is not None:
                letter[part] = letter[part].decode(errors="backslashreplace")
    anomalies = as_dicts(db.run("shown_anomalies", stream.table_names, SHOWN, ANOMALIES_READ))
    for anomaly in anomalies:
        anomaly["follow"] = _to_follow(stream, anomaly["table_name"], anomaly["key"])
    return {
        "dead_letters": letters,
        "anomalies": anomalies,
        "anomalies_are_newest": all(each["among"] < ANOMALIES_READ for each in anomalies),
    }


def _to_follow(stream: Stream[Any], name: str, key: str) -> tuple[Any, Any] | None:
    """The fields and values by which the anomaly's events can be found, if there are such."""
    table = stream.pipeline.tables[name]
    fields = key_fields(stream, table) if table.lookups else None
    if fields and fields in timeline.keys(stream):
        with suppress(ValueError):
            return fields, json.loads(key) if fields[1:] else [key]
    return None
