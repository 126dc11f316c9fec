"""Times queries as one application's connection sees them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import psycopg

from inorder.schemas.errors import InorderError

PAUSE_S = 0.002


@dataclass(frozen=True)
class Read:
    """A query, and keys to give it, each with the least that its first column must add up to."""

    name: str
    query: str
    cases: Sequence[tuple[str, int]]


def time_reads(
    database: str, schema: str, reads: Sequence[Read], seconds: float
) -> list[list[float]]:
    """Run the queries by turns. For each, the milliseconds that it took each time."""
    timings: list[list[float]] = [[] for _ in reads]
    end = time.monotonic() + seconds
    with psycopg.connect(database, autocommit=True, options=f"-c search_path={schema}") as reader:
        while time.monotonic() < end:
            for read, taken in zip(reads, timings, strict=True):
                key, least = read.cases[len(taken) % len(read.cases)]
                began = time.perf_counter()
                rows = reader.execute(read.query.encode(), [key]).fetchall()
                taken.append((time.perf_counter() - began) * 1000)
                if (found := sum(row[0] for row in rows)) < least:
                    raise InorderError(f"{read.name} gave {found} for {key}, not {least} or more.")
                time.sleep(PAUSE_S)
    return timings
