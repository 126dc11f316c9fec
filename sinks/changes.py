"""Follow a state table's changes of status, to send an e-mail or make a refund."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError
from inorder.sinks.feed import channel

POLL_S = 1.0
"""NOTIFY wakes a reader at once. This is for where it cannot, as behind PgBouncer."""


@dataclass(frozen=True)
class Change:
    id: int
    """Grows in the order in which the table's changes were committed."""
    key: str
    old_status: str | None
    new_status: str | None
    """None where the key has no row."""
    event_id: str | None
    event_time: datetime | None
    repair: bool
    """Whether a late or forgotten event revised what the table had already said."""
    changed_at: datetime


def follow(
    table: str,
    *,
    reader: str | None = None,
    after: int = 0,
    idle_timeout: float | None = None,
    settings: Settings | None = None,
) -> Iterator[Change]:
    """Yield the changes with IDs above `after`, in order, and wait for more. None is skipped.

    A named `reader` resumes where it left off. A change counts as handled once the next is asked
    for, so the one in hand at a crash comes again. It ends after `idle_timeout` seconds without a
    change, and waits out any outage after the first contact.
    """
    with Database(settings or Settings.load()) as db:
        with db.transaction():
            if not db.value("has_feed", table):
                raise InorderError(
                    f"{table} has no feed; declare it as State(..., feed=True) "
                    "and run `inorder migrate`."
                )
            if reader:
                after = max(after, db.value("read_cursor", table, reader) or 0)
                db.run("move_cursor", table, reader, after)
        last_change = time.monotonic()
        while idle_timeout is None or time.monotonic() <= last_change + idle_timeout:
            try:
                page = _next_page(db, table, after, min(POLL_S, idle_timeout or POLL_S))
                for change in page:
                    yield change
                    after, last_change = change.id, time.monotonic()
                    if reader:
                        with db.transaction():
                            db.run("move_cursor", table, reader, after)
            except UnreachableError:
                time.sleep(POLL_S)


def _next_page(db: Database, table: str, after: int, patience: float) -> list[Change]:
    with db.transaction():
        db.execute(f"LISTEN {quote(channel(db.namespace))}")
    with db.explaining():
        for timeout in (0, patience):
            list(db.connection.notifies(timeout=timeout, stop_after=1))
            with db.transaction():
                if page := [Change(*row) for row in db.run("changes_after", table, after)]:
                    return page
    return []
