"""An even sample of the events that were applied last."""

from typing import Any

from inorder.api.dashboard import heap, timeline
from inorder.postgres.database import Database
from inorder.postgres.statements import quote, statement
from inorder.schemas import Stream

MOST = 1_500
LEAST = 300
"""A slow stream is followed further back than its last minute, to show this many."""


def sample(db: Database, stream: Stream[Any]) -> dict[str, Any]:
    """`events` are `[arrival ms, event ms, key, "in time" | "late" | "repaired"]`.

    An event is repaired if a later one of its key had been applied before it. `newest` is false
    once new rows fill the room that pruning left, and so are not at the heap's end.
    """
    db.use_indexes()
    ((recent, last_applied),) = db.run("recent_applied", stream.name)
    field, heaps = timeline.fields(stream)[0], heap.heaps(db, stream)
    chosen = {part: heap.tail(db, part) for part in heaps[: heap.MOST_PARTS]}
    places = max(tail.end if tail else 1 for tail in chosen.values())
    span = min(places, max(recent, LEAST) // len(heaps) + 1)
    # With a power of two, successive samples are mostly of the same events.
    stride = 1 << ((span * len(chosen) - 1) // MOST).bit_length()
    overtaken = "false"
    if field in timeline.indexed(stream):
        overtaken = statement("is_overtaken", history=quote(stream.history), key=quote(field))
    rows: list[tuple[Any, ...]] = []
    for part, tail in chosen.items():
        if tail:
            first = max(0, tail.end - span) // stride * stride
            rows += db.run(
                "sample_arrivals",
                *(first, tail.end - 1, stride, tail.slots),
                heap=part.relation,
                key=quote(field),
                overtaken=overtaken,
            )
    applied = max((row[-1] for row in rows), default=None)
    return {
        "events": [row[:-1] for row in rows],
        "field": field,
        "one_in": round(stride * len(heaps) / len(chosen)),
        "newest": not last_applied or bool(applied and applied >= last_applied),
    }
