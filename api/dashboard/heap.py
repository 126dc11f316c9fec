"""Reaches recent history by its place in the heap, since an index would slow the sinks."""

from dataclasses import dataclass
from typing import Any

from inorder.postgres.database import Database
from inorder.schemas import Stream

MOST_PARTS = 8
_SEARCHED_PAGES = (64, 1024)
"""From a heap's end: a bulk load leaves empty pages there."""


@dataclass(frozen=True)
class Heap:
    relation: str
    """Quoted."""
    pages: int


@dataclass(frozen=True)
class Tail:
    """Places count `slots` to a page, from 0. Not every place holds a row."""

    end: int
    slots: int


def heaps(db: Database, stream: Stream[Any]) -> list[Heap]:
    """The history, or its partitions."""
    return [Heap(*row) for row in db.run("history_heaps", stream.history)]


def tail(db: Database, heap: Heap) -> Tail | None:
    for pages in _SEARCHED_PAGES:
        start = f"({max(0, heap.pages - pages)},0)"
        if found := db.run("heap_tail", start, heap=heap.relation).fetchone():
            page, item, slots = found
            return Tail(page * slots + item, slots)
    return None
