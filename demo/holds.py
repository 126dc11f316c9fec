"""A hold that expires, and a payment, made in time but delivered late, that repairs it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from inorder.demo.events import Sent
from inorder.monitoring.terminal import print_table
from inorder.postgres.database import Database
from inorder.schemas import InorderError

SEAT = "12A"
PATIENCE_S = 60

_STATUS = "SELECT status FROM holds WHERE seat = $1"
_CHANGES = """
    SELECT to_char(changed_at, 'HH24:MI:SS'), coalesce(old_status, 'free'), new_status,
        to_char(event_time, 'HH24:MI'), CASE WHEN repair THEN 'a repair' END
    FROM changes WHERE table_name = 'holds' AND key = $1 ORDER BY id
"""


class Hold:
    def __init__(self) -> None:
        now = datetime.now(UTC)
        self.placed, self.payment = (
            _event(now - timedelta(minutes=ago), action)
            for ago, action in ((16, "hold"), (6, "pay"))
        )

    def wait_for_expiry(self, db: Database, check_workers: Callable[[], None]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while _status(db) != "expired":
            check_workers()
            if time.monotonic() > deadline:
                raise InorderError("The hold did not expire. That is a bug; please report it.")
            time.sleep(0.1)

    def show(self, db: Database) -> None:
        with db.transaction():
            print_table(
                f"Seat {SEAT} is held for 15 minutes. Its payment after 10 arrives after 16.",
                ["recorded (UTC)", "from", "to", "as of", ""],
                db.execute(_CHANGES, SEAT),
            )
        if _status(db) != "paid":
            raise InorderError("The late payment was lost. That is a bug; please report it.")


def _event(when: datetime, action: str) -> Sent:
    return "seats", {"event_time": when, "seat": SEAT, "action": action}


def _status(db: Database) -> str | None:
    with db.transaction():
        found = db.execute(_STATUS, SEAT).fetchone()
    return found[0] if found else None
