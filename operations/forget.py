"""Erases events for good, and recomputes what they had led to."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from psycopg import DataError

from inorder.postgres.database import Database
from inorder.postgres.statements import quote
from inorder.postgres.transfer import read
from inorder.schemas import InorderError, Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import history_columns
from inorder.schemas.rows import record_path
from inorder.sinks import registry
from inorder.sinks.engines.contract import FrameChange, Subject, Transaction, propagate
from inorder.sinks.tables import engines_of


@dataclass(frozen=True)
class Forgotten:
    events: int
    dead_letters: int


def forget(db: Database, stream: Stream[Any], column: Column, values: Sequence[str]) -> Forgotten:
    """Erase the events, and the dead letters, in which `column` has one of `values`.

    Those IDs are refused for ever, and so is any such record that Kafka holds by now. Later events
    with these values are taken as usual. If interrupted, it can simply be run again.
    """
    values, names = list(values), {"field": quote(column.name), "kind": str(column.kind)}

    def close_the_gate() -> None:
        registry.pause_writers(db, stream.name)
        registry.check(db, stream)
        through = "timestamptz 'infinity'" if column.name == "event_id" else "clock_timestamp()"
        try:
            db.run("bar_values", stream.name, column.name, values, through=through, **names)
        except DataError as error:
            raise InorderError(
                f"{column.name} is {column.kind}: {error.diag.message_primary}."
            ) from None

    def erase() -> Forgotten:
        registry.maintain(db, stream)
        history = quote(stream.history)
        db.run("stage_erased", history=history)
        db.run("erase_events", values, history=history, **names)
        db.run("bar_erased", stream.name)
        erased = read(db, history_columns(stream), "TABLE _erased")
        letters = _dead_letters(db, stream, column, values)
        db.run("dismiss_dead_letters", letters)
        spelled = [value for (value,) in db.run("spelled_values", values, **names)]
        changes = {stream.history: FrameChange(erased.clear(), erased)}
        subject = Subject(stream.history, column, spelled)
        propagate(Transaction(db), engines_of(db, stream), changes, subject)
        return Forgotten(erased.height, len(letters))

    db.transact(close_the_gate)
    return db.transact(erase)


def _dead_letters(
    db: Database, stream: Stream[Any], column: Column, values: list[str]
) -> list[int]:
    """Those whose field has one of the values or, where that cannot be read, that hold one."""
    spellings = {
        spelling.encode()
        for value in values
        for spelling in (
            value,
            json.dumps(value)[1:-1],
            json.dumps(value, ensure_ascii=False)[1:-1],
        )
    }
    if column.kind is Kind.UUID:
        spellings |= {
            case(spelling) for spelling in spellings for case in (bytes.upper, bytes.lower)
        }
    word = re.compile(rb"(?<![\w-])(?:%s)(?![\w-])" % b"|".join(map(re.escape, spellings)))
    source = stream.id if column.name == "event_id" else column.name
    paths = [[column.name], *([_path(stream, source)] if isinstance(source, str) else [])]

    def mentions(payload: bytes) -> bool:
        for path in paths:
            try:
                return str(reduce(getitem, path, json.loads(payload))).encode() in spellings
            except (ValueError, LookupError, TypeError, RecursionError):
                continue
        return word.search(payload) is not None

    found = db.run("dead_letters_mentioning", stream.name, list(spellings))
    return [letter for letter, payload in found if mentions(payload)]


def _path(stream: Stream[Any], field: str) -> list[Any]:
    name, *inside = field.split(".")
    return [*record_path(stream.model, name), *inside]
