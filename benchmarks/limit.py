"""The limit: PostgreSQL alone, loading the finished rows by binary COPY."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from psycopg import sql

from inorder.stack.services import Services

from .check import check
from .dataset import Dataset
from .meters import Meters
from .peers import create_tables
from .race import Result, fresh_start
from .workloads.model import Table

SCHEMA = "limit"
PIECE_ROWS = 100_000
CONNECTIONS = 2 * len(os.sched_getaffinity(0))  # so that no core idles while one waits for the disk


def load(dataset: Dataset, services: Services) -> Result:
    """Time the load, into the peers' tables, of rows that are already sorted and encoded.

    Each connection takes the next piece, and the tables advance together, so none is left to run
    alone at the end.
    """
    database = services.database
    create_tables(database, SCHEMA, dataset.workload.name)
    pieces = []
    for table in dataset.tables:
        files = _encoded(table, dataset.folder, database)
        pieces += [(number / len(files), table, file) for number, file in enumerate(files)]
    pieces.sort(key=lambda piece: piece[0])

    def copy_in(piece: tuple[float, Table, Path]) -> None:
        _, table, file = piece
        with psycopg.connect(database) as connection:
            target = sql.Identifier(SCHEMA, table.name)
            _send(connection, target, table, file.read_bytes(), "binary")

    with fresh_start(database, SCHEMA), ThreadPoolExecutor(CONNECTIONS) as pool:
        meters = Meters(services, [], float("inf"))
        first = meters.read()
        list(pool.map(copy_in, pieces))
        used = meters.read().since(first)
        with psycopg.connect(database) as connection:
            verdicts = [check(connection, SCHEMA, table) for table in dataset.tables]
    return Result(dataset.shape.events, used.at, used.cpu_s, verdicts)


def _encoded(table: Table, folder: Path, database: str) -> list[Path]:
    """The table in COPY's binary format, events in time order, made by PostgreSQL on first use."""
    done, draft = folder / f"{table.name}.copy", folder / f"{table.name}.draft"
    if not done.exists():
        draft.mkdir(exist_ok=True)
        rows = table.rows.sort(["event_time"] if table.is_history else table.key).collect()
        with psycopg.connect(database) as connection:
            stage = sql.SQL("CREATE TEMP TABLE staged AS SELECT {} FROM {}")
            connection.execute(stage.format(_columns(table), sql.Identifier(SCHEMA, table.name)))
            for number, piece in enumerate(rows.iter_slices(PIECE_ROWS)):
                text = piece.write_csv(include_header=False).encode()
                _send(connection, sql.Identifier("staged"), table, text, "csv")
                with connection.cursor().copy("COPY staged TO STDOUT (FORMAT binary)") as copy:
                    (draft / f"{number:06}").write_bytes(b"".join(copy))
                connection.execute("TRUNCATE staged")
        draft.rename(done)
    return sorted(done.iterdir())


def _send(
    connection: psycopg.Connection, target: sql.Identifier, table: Table, data: bytes, form: str
) -> None:
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})").format(target, _columns(table), form)
    with connection.cursor().copy(statement) as copy:
        copy.write(data)


def _columns(table: Table) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, table.rows.collect_schema()))
