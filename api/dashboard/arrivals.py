"""The events that were applied last, from the sample that the sinks keep."""

from typing import Any

from inorder.api.dashboard import timeline
from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import Stream

MOST = 1_500


def sample(db: Database, stream: Stream[Any]) -> dict[str, Any]:
    """`events` are `[arrival ms, event ms, key, "in time" | "late" | "repaired"]`, and stand for
    `applied` events. One is marked as repaired where `status` counted a repair for it."""
    db.use_indexes()
    fields = timeline.keys(stream)[0]
    ids, repairs, applied = [], [], 0
    for count, events, repaired in db.run("newest_samples", stream.name, MOST):
        ids += [*events, *repaired]
        repairs += repaired
        applied += count
    found = db.run(
        "sampled_events",
        *(ids, repairs),
        history=quote(stream.history),
        kind=stream.columns["event_id"].kind,
        key=", ".join(f"{quote(name)}::text" for name in fields),
    )
    return {"events": found.fetchall(), "fields": fields, "applied": applied}
