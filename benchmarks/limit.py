"""The limit: PostgreSQL alone loading the finished rows by binary COPY over two connections."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from psycopg import sql

from inorder.stack.services import Services

from .check import check
from .dataset import Dataset
from .meters import Meters
from .peers import create_tables
from .race import Result, cpu_us_per_event, fresh_start
from .workloads.model import Table

SCHEMA = "limit"
BLOCK_BYTES = 1 << 20


def load(dataset: Dataset, services: Services, timeout_s: float) -> Result:
    """Time the load, into the peers' tables, of rows that are already sorted and encoded."""
    create_tables(services.database, SCHEMA)
    files = [_encoded(table, dataset.folder, services.database) for table in dataset.tables]
    with fresh_start(services.database, SCHEMA), ThreadPoolExecutor(2) as pool:
        meters = Meters(services, [], timeout_s)
        first = meters.read()
        databases = [services.database] * len(files)
        list(pool.map(_copy_in, databases, dataset.tables, files))
        last = meters.read()
        with psycopg.connect(services.database) as connection:
            verdicts = [check(connection, SCHEMA, table) for table in dataset.tables]
    events = dataset.shape.events
    return Result(
        events, last.at - first.at, 0, cpu_us_per_event(first, last, events), {}, verdicts
    )


def _copy_in(database: str, table: Table, file: Path) -> None:
    with psycopg.connect(database) as connection:
        _send(connection, sql.Identifier(SCHEMA, table.name), table, file, "binary")


def _encoded(table: Table, folder: Path, database: str) -> Path:
    """The table in COPY's binary format, events in time order, made by PostgreSQL on first use."""
    binary, text = folder / f"{table.name}.copy", folder / f"{table.name}.csv"
    if binary.exists():
        return binary
    order = ["event_time"] if list(table.key) == ["event_id"] else table.key
    table.rows.sort(order).sink_csv(text, include_header=False)
    with psycopg.connect(database) as connection, binary.open("wb") as file:
        connection.execute(
            sql.SQL("CREATE TEMP TABLE staged AS SELECT {} FROM {}").format(
                _columns(table), sql.Identifier(SCHEMA, table.name)
            )
        )
        _send(connection, sql.Identifier("staged"), table, text, "csv")
        with connection.cursor().copy("COPY staged TO STDOUT (FORMAT binary)") as copy:
            file.writelines(copy)
    text.unlink()
    return binary


def _send(
    connection: psycopg.Connection, target: sql.Identifier, table: Table, file: Path, form: str
) -> None:
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})").format(target, _columns(table), form)
    with connection.cursor().copy(statement) as copy, file.open("rb") as source:
        while block := source.read(BLOCK_BYTES):
            copy.write(block)


def _columns(table: Table) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, table.rows.collect_schema()))
