"""A sample of the events that were applied last, since the history has no index by arrival."""

import random
from collections.abc import Sequence
from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.schemas import Stream

EACH = 100
"""Events of one transaction, and as many again that led to a repair."""
KEPT = 1_500
"""Transactions of one stream."""
TRIM_CHANCE = 0.005


def keep(db: Database, stream: Stream[Any], new: pl.DataFrame, repairs: Sequence[str]) -> None:
    """Only inserts, so it waits for nobody. Now and then one writer drops the oldest samples."""
    ids = new["event_id"].to_list() if new.height <= EACH else _spread(new["event_id"])
    db.run("keep_sample", stream.name, new.height, [str(id_) for id_ in ids], list(repairs[:EACH]))
    if random.random() < TRIM_CHANCE and db.lock(f"samples {stream.name}", "try"):
        db.run("trim_samples", stream.name, KEPT)


def erase(db: Database, stream: Stream[Any]) -> None:
    """For `forget`, because an ID can hold a key."""
    db.lock(f"samples {stream.name}")
    db.run("trim_samples", stream.name, 0)


def _spread(ids: pl.Series) -> list[Any]:
    return ids.gather_every(-(-len(ids) // EACH)).to_list()
