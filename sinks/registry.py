"""What the database knows of each stream, and the lock under which that can change."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

from inorder.postgres.database import Database
from inorder.postgres.errors import NotMigratedError
from inorder.schemas import InorderError, Stream
from inorder.sinks import relations


class OutdatedError(InorderError):
    """This process and the database disagree about a declaration or a version."""


@dataclass(frozen=True)
class Gate:
    """Which events the history no longer takes."""

    horizon: datetime | None
    forgotten_by: list[str]


@cache
def migrations() -> dict[int, str]:
    """The SQL of each numbered migration, in order."""
    found = (files("inorder.sinks") / "migrations").iterdir()
    return dict(sorted((int(file.name.split("_")[0]), file.read_text()) for file in found))


def enter(db: Database, stream: Stream[Any]) -> Gate:
    """Check that the database has this very declaration, and keep it so until the commit."""
    db.lock(f"stream {stream.name}", "shared")
    return check(db, stream)


def pause_writers(db: Database, stream: str) -> None:
    """Wait for the transactions that have entered the stream, and hold off new ones."""
    db.lock(f"stream {stream}")


def observe(db: Database, stream: Stream[Any]) -> Gate:
    """`enter` for long work that stores no event. Only `migrate` waits for it, and no sink does."""
    db.lock(f"declaration {stream.name}", "shared")
    return check(db, stream)


def maintain(db: Database, stream: Stream[Any]) -> Gate:
    """As `observe`, and keep any other rebuild, prune or forget of the stream waiting."""
    db.lock(f"maintenance {stream.name}")
    return observe(db, stream)


def redeclare(db: Database, stream: str) -> None:
    """Have the stream to ourselves. Sinks are held up only once all long work has ended."""
    db.lock(f"declaration {stream}")
    pause_writers(db, stream)


def check(db: Database, stream: Stream[Any]) -> Gate:
    found = db.run("stream_state", stream.name, relations.unique_indexes(stream)).fetchone()
    if found is None:
        raise NotMigratedError(f"the stream {stream.name}")
    fingerprint, horizon, forgotten_by, missing, version = found
    check_version(version)
    if fingerprint != stream.fingerprint:
        raise OutdatedError(
            f"The database has another declaration of {stream.name}. If this one is the newer, run "
            "`inorder migrate`; if not, start again with the current INORDER_STREAMS."
        )
    if missing or version != max(migrations()):
        raise NotMigratedError(f"the index {missing}" if missing else "this version's tables")
    return Gate(horizon, forgotten_by)


def check_version(version: int | None) -> None:
    if version and version > max(migrations()):
        raise OutdatedError("A newer inorder has migrated this database; upgrade this one.")
