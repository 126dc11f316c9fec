"""How fast each ID scheme is to make and to index, and whether it ever repeats itself.

python -m benchmarks.ids speed | collisions   (with INORDER_DATABASE set, or after `inorder up`)
"""

import multiprocessing
import random
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click
import polars as pl
import psycopg
from psycopg.conninfo import make_conninfo

from inorder.producers import ids
from inorder.schemas import Settings

from .report import report

FROZEN_NS = 1_800_000_000_000_000_000
PROCESSES = THREADS = 4
ROWS_PER_COPY = 10_000

Scheme = Callable[[], Any]


def frozen_schemes(database: str) -> dict[str, Scheme]:
    """Ours, each reading a clock that stands still once `duplicates` has stopped Python's."""
    return {
        "uuid7": partial(ids.uuid7, nanoseconds=FROZEN_NS),  # it reads the clock in Rust
        "uuid4": ids.uuid4,
        "Snowflake": ids.Snowflake(database, clock_ns=lambda: FROZEN_NS),
        "SequenceBlocks": ids.SequenceBlocks(database),
        "composite_id": ids.composite_id,
    }


def naive_schemes() -> dict[str, Scheme]:
    seeded = random.Random(FROZEN_NS)
    return {
        "bare timestamp": lambda: time.time_ns(),
        "time-seeded random": partial(seeded.getrandbits, 128),
    }


def duplicates(new_id: Scheme, count: int) -> int:
    """Draw about `count` IDs in the threads of forked processes, and count the repeats."""
    each = -(-count // (PROCESSES * THREADS))

    def work(file: Path) -> None:
        with ThreadPoolExecutor(THREADS) as pool, file.open("w") as out:
            for made in pool.map(lambda _: [f"{new_id()}\n" for _ in range(each)], range(THREADS)):
                out.writelines(made)

    frozen = mock.patch("time.time_ns", FROZEN_NS.__int__)
    with tempfile.TemporaryDirectory() as folder, frozen:
        files = [Path(folder, str(number)) for number in range(PROCESSES + 1)]
        first = new_id()  # so that the children inherit a generator in use
        context = multiprocessing.get_context("fork")
        children = [context.Process(target=work, args=[file]) for file in files[1:]]
        for child in children:
            child.start()
        for child in children:
            child.join()
        files[0].write_text(f"{first}\n{new_id()}\n")
        drawn = pl.scan_csv(files, has_header=False, infer_schema=False).collect().to_series()
    if len(drawn) != each * PROCESSES * THREADS + 2:
        raise click.ClickException("A child failed to draw its IDs.")
    return len(drawn) - drawn.n_unique()


def index_rate(database: str, kind: str, values: list[Any]) -> tuple[float, int]:
    """Rows a second into a primary key, and the index's size in MB."""
    texts = [
        "".join(f"{value}\n" for value in values[start : start + ROWS_PER_COPY])
        for start in range(0, len(values), ROWS_PER_COPY)
    ]
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE keys (id {kind} PRIMARY KEY)".encode())
        started = time.perf_counter()
        for text in texts:
            with connection.cursor().copy("COPY keys FROM STDIN") as copy:
                copy.write(text)
        rate = len(values) / (time.perf_counter() - started)
        ((size,),) = connection.execute("SELECT pg_indexes_size('keys')")
        connection.execute("DROP TABLE keys")
    return rate, size >> 20


@contextmanager
def scratch_database(server: str) -> Iterator[str]:
    name = f"scratch_{secrets.token_hex(4)}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}".encode())
        try:
            yield make_conninfo(server, dbname=name)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)".encode())


@click.group()
@click.pass_context
def main(context: click.Context) -> None:
    context.obj = context.with_resource(scratch_database(Settings.load().database))
    ids.install(context.obj)


@main.command()
@click.option("--count", default=2_000_000, show_default=True)
@click.pass_obj
def speed(database: str, count: int) -> None:
    """One thread makes the IDs; then they are copied into a table, 10,000 a transaction."""
    schemes: dict[str, tuple[Scheme, str]] = {
        "uuid7": (ids.uuid7, "uuid"),
        "uuid4": (ids.uuid4, "uuid"),
        "Snowflake": (ids.Snowflake(database), "bigint"),
        "SequenceBlocks": (ids.SequenceBlocks(database), "bigint"),
        "composite_id": (ids.composite_id, 'text COLLATE "C"'),
    }
    rows = []
    for name, (new_id, kind) in schemes.items():
        started = time.perf_counter()
        values = [new_id() for _ in range(count)]
        made = count / (time.perf_counter() - started)
        inserted, size = index_rate(database, kind, values)
        rates = {"IDs/s": f"{made:,.0f}", "Index inserts/s": f"{inserted:,.0f}"}
        rows.append({"Scheme": f"`{name}`", **rates, "Index, MB": f"{size:,}"})
    report("ids", rows)


@main.command()
@click.option("--count", default=10_000_000, show_default=True)
@click.pass_obj
def collisions(database: str, count: int) -> None:
    """Four threads in each of four forked processes draw IDs under a frozen clock."""
    click.echo(f"| Scheme | Duplicates in {count:,} |\n|---|--:|")
    for name, new_id in (frozen_schemes(database) | naive_schemes()).items():
        click.echo(f"| {name} | {duplicates(new_id, count):,} |")


if __name__ == "__main__":
    main()
