"""What writers record for `status` and the dashboard, in the transactions that it describes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from inorder.postgres.database import Database
from inorder.schemas import Stream

OUTCOMES = "applied", "late", "repeated", "repaired", "dead", "skipped"


def count(
    db: Database,
    stream: Stream[Any],
    counts: Mapping[str, int],
    *,
    backlog: int = 0,
    oldest: datetime | None = None,
    lateness: Sequence[int] = (),
) -> None:
    """Add to the counts of `OUTCOMES`. `oldest` is when the first of the records reached Kafka."""
    numbers = [counts.get(outcome, 0) for outcome in OUTCOMES]
    if any(numbers) or lateness:
        db.run("count_activity", stream.name, db.id, *numbers, backlog, oldest, list(lateness))


def count_direct(db: Database, stream: Stream[Any], counts: Mapping[str, int]) -> None:
    """Count what a writer other than a sink has stored. Repeats are the sinks' to count."""
    count(db, stream, {**counts, "repeated": 0})


def leave_notice(db: Database, stream: str, subject: str, message: str) -> None:
    """Have `status` show a line for a day, without failing. It replaces the subject's last one.

    Never waits for another writer. Name no key or value here: `forget` does not erase notices.
    """
    if db.lock(f"notice {stream} {subject}", "try"):
        db.run("leave_notice", stream, subject, message)


def notices(db: Database, stream: Stream[Any]) -> list[str]:
    return [message for (message,) in db.run("notices", stream.name)]
