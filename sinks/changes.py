"""Follow a keyed table's changes, to send an e-mail or make a refund."""

import json
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.errors import ClashError, NotMigratedError
from inorder.postgres.statements import quote
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError

POLL_S = 1.0
"""NOTIFY wakes a reader at once. This is for where it cannot, as behind PgBouncer."""
WARN_S = 15
REMEMBERED = 100_000
"""Cursors, by a reader without a name. After a restore that undoes more, it starts over."""

log = logging.getLogger("inorder.feed")


class NoFeedError(InorderError):
    """The table has no feed, or a restore has yet to bring it back."""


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
    for, so the one in hand at a crash comes again, as do those that a restore undid. It ends after
    `idle_timeout` seconds without a change, and waits out any outage after the first contact.
    """
    if not isinstance(after, int):
        raise InorderError("after= takes a change's cursor, not its id; pass change.cursor.")
    with Database(settings or Settings.load()) as db:
        place = _StoredPlace(db, reader) if reader else _Place(db, after)
        _listen(db)
        with db.transaction():
            place.open(_name_of(db, table), after)
        last_change, warned_at = time.monotonic(), -math.inf
        while idle_timeout is None or time.monotonic() <= last_change + idle_timeout:
            try:
                name, page = _next_page(db, table, place, min(POLL_S, idle_timeout or POLL_S))
                for change in page:
                    yield change
                    last_change = time.monotonic()
                    if not place.move(name, change):
                        break
            except (UnreachableError, NotMigratedError, NoFeedError, ClashError) as error:
                if time.monotonic() > warned_at + WARN_S:
                    warned_at = time.monotonic()
                    log.warning("The feed of %s waits. %s", table, error)
                time.sleep(POLL_S)


class _Place:
    """Where a reader without a name stands: at the last change it had that the database still has.

    After a restore, new changes may get lower cursors than those that were lost.
    """

    def __init__(self, db: Database, start: int) -> None:
        self._db, self._start, self._handled = db, start, deque[int](maxlen=REMEMBERED)

    def open(self, table: str, after: int) -> None:
        pass

    def find(self, table: str) -> int:
        db, handled = self._db, self._handled
        if handled and not db.value("newest_change_among", table, [handled[-1]]):
            newest = db.value("newest_change_among", table, list(handled)) or 0
            while handled and handled[-1] > newest:
                handled.pop()
        return handled[-1] if handled else self._start

    def move(self, table: str, change: Change) -> bool:
        """Count a change as handled. False if the rest of its page must be read again."""
        self._handled.append(change.cursor)
        return True


class _StoredPlace:
    """A named reader's place is in the database, so a restore takes it back with the changes."""

    def __init__(self, db: Database, reader: str) -> None:
        self._db, self._reader, self._cursor = db, reader, 0

    def open(self, table: str, after: int) -> None:
        self._cursor = self._db.value("open_cursor", table, self._reader, after)

    def find(self, table: str) -> int:
        if (stored := self._db.value("read_cursor", table, self._reader)) is None:
            self.open(table, 0)
        else:
            self._cursor = stored
        return self._cursor

    def move(self, table: str, change: Change) -> bool:
        old, self._cursor = self._cursor, change.cursor
        with self._db.transaction():
            moved = self._db.run("move_cursor", table, self._reader, old, change.cursor, change.id)
        return moved.rowcount > 0


def _name_of(db: Database, table: str) -> str:
    """A reader may go on asking for a table by the name that it had before `migrate` renamed it."""
    name, has_feed = db.run("has_feed", table).fetchone() or (None, False)
    if not has_feed:
        raise NoFeedError(
            f"{table} has no feed; declare it with feed=True and run `inorder migrate`."
        )
    return str(name)


def _listen(db: Database) -> None:
    """A standby refuses this."""
    with db.transaction():
        db.execute(f"LISTEN {quote(channel(db.namespace))}")


def _next_page(
    db: Database, table: str, place: _Place | _StoredPlace, patience: float
) -> tuple[str, list[Change]]:
    _listen(db)
    with db.explaining():
        for timeout in (0, patience):
            list(db.connection.notifies(timeout=timeout, stop_after=1))
            with db.transaction(snapshot=True):
                name = _name_of(db, table)
                if page := [_change(*r) for r in db.run("changes_after", name, place.find(name))]:
                    break
    return name, page


def _change(*row: Any) -> Change:
    *plain, old, new = row
    return Change(*plain, *(text and json.loads(text, parse_float=Decimal) for text in (old, new)))
