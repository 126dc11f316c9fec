"""What the database knows of each stream, and the lock under which that can change."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

from inorder.postgres.database import Database
from inorder.postgres.errors import NotMigratedError
from inorder.postgres.relations import MaterializedView, StoredTable
from inorder.postgres.statements import type_name
from inorder.schemas import InorderError, Stream
from inorder.schemas.frames import history_columns
from inorder.sinks.tables import engines_of

_UNIQUE_INDEXES: dict[Stream[Any], list[str]] = {}
"""Those on which the rightness of a stream's tables rests."""
_CHECKED: WeakKeyDictionary[Database, set[Stream[Any]]] = WeakKeyDictionary()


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
    """As `observe`, and keep any other rebuild, prune or forget of its tables waiting."""
    db.lock(f"maintenance {stream.pipeline.joined[stream.name][0]}")
    return observe(db, stream)


def redeclare(db: Database, streams: Collection[str]) -> None:
    """Have the streams to ourselves. Sinks are held up only once all long work has ended."""
    for stream in sorted(streams):
        db.lock(f"declaration {stream}")
    for stream in sorted(streams):
        pause_writers(db, stream)


def check(db: Database, stream: Stream[Any]) -> Gate:
    if stream not in _UNIQUE_INDEXES:
        indexes = (relation.unique_index for relation in _stored(db, stream))
        _UNIQUE_INDEXES[stream] = [f"_{stream.history}_key", *filter(None, indexes)]
    found = db.run("stream_state", stream.name, _UNIQUE_INDEXES[stream]).fetchone()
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
    if stream not in _CHECKED.setdefault(db, set()):
        _check_columns(db, stream)
        _CHECKED[db].add(stream)
    return Gate(horizon, forgotten_by)


def _stored(db: Database, stream: Stream[Any]) -> list[StoredTable | MaterializedView]:
    relations = (relation for engine in engines_of(db, stream) for relation in engine.relations())
    return [
        relation for relation in relations if isinstance(relation, StoredTable | MaterializedView)
    ]


def _check_columns(db: Database, stream: Stream[Any]) -> None:
    """Rows travel in binary, which a column of another type would take for other values."""
    tables = {r.name: r.columns for r in _stored(db, stream) if isinstance(r, StoredTable)}
    tables[stream.history] = history_columns(stream)
    declared = [(name, c.name, type_name(c)) for name, columns in tables.items() for c in columns]
    if mismatch := db.value("column_mismatch", *map(list, zip(*declared, strict=True))):
        raise OutdatedError(f"The column {mismatch} as declared; run `inorder migrate`.")


def check_version(version: int | None) -> None:
    if version and version > max(migrations()):
        raise OutdatedError("A newer inorder has migrated this database; upgrade this one.")
