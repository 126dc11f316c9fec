"""Follow a keyed table's changes, to send an e-mail or make a refund."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError

POLL_S = 1.0
"""NOTIFY wakes a reader at once. This is for where it cannot, as behind PgBouncer."""


@dataclass(frozen=True)
class Change:
    id: str
    """Names this change, after a restore or a replay too. Use it as the idempotency key."""
    cursor: int
    """Grows in the order in which the table's changes were committed."""
    key: str
    old_status: str | None
    new_status: str | None
    """Of a `State`. None where the key has no row."""
    event_id: str | None
    event_time: datetime | None
    repair: bool
    """Whether a late or forgotten event revised what the table had already said."""
    changed_at: datetime
    old: dict[str, Any] | None
    new: dict[str, Any] | None
    """The rows as JSON has them, with fractions as `Decimal`. None where the key has no row."""


def channel(namespace: str) -> str:
    """The NOTIFY channel. A notification's payload is the name of the table that changed."""
    return f"{namespace}_changes"


def follow(
    table: str,
    *,
    reader: str | None = None,
    after: int = 0,
    idle_timeout: float | None = None,
    settings: Settings | None = None,
) -> Iterator[Change]:
    """Yield the changes with cursors above `after`, in order, and wait for more. None is skipped.

    A named `reader` resumes where it left off. A change counts as handled once the next is asked
    for, so the one in hand at a crash comes again. It ends after `idle_timeout` seconds without a
    change, and waits out any outage after the first contact.
    """
    if not isinstance(after, int):
        raise InorderError("after= takes a change's cursor, not its id; pass change.cursor.")
    with Database(settings or Settings.load()) as db:
        with db.transaction():
            if not db.value("has_feed", table):
                raise InorderError(
                    f"{table} has no feed; declare it with feed=True and run `inorder migrate`."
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
                    after, last_change = change.cursor, time.monotonic()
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
                if page := [_change(*row) for row in db.run("changes_after", table, after)]:
                    return page
    return []


def _change(*row: Any) -> Change:
    *plain, old, new = row
    return Change(*plain, *(text and json.loads(text, parse_float=Decimal) for text in (old, new)))
