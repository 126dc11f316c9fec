"""A stream's newest dead letters, and its anomalies."""

from typing import Any

from inorder.api.dashboard.rows import as_dicts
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
        if letter["payload"] is not None:
            letter["payload"] = letter["payload"].decode(errors="backslashreplace")
    anomalies = as_dicts(db.run("shown_anomalies", stream.table_names, SHOWN, ANOMALIES_READ))
    for anomaly in anomalies:
        anomaly["field"] = stream.pipeline.tables[anomaly["table_name"]].key[0]
    return {
        "dead_letters": letters,
        "anomalies": anomalies,
        "anomalies_are_newest": all(each["among"] < ANOMALIES_READ for each in anomalies),
    }
