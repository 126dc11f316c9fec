"""The contract suite's streams and events, and how a table is held against its oracle."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Literal

from psycopg.types.json import Jsonb

from inorder.schemas import Event, Stream, Table

START = datetime(2026, 3, 28, 22, tzinfo=UTC)  # Paris changes its clocks three hours later
STEP, STEPS = timedelta(minutes=20), 200
HORIZON = START + 70 * STEP
THROUGH = START + 150 * STEP
"""The streams are complete up to here, so later timeouts happen only by later events."""


class Move(Event):
    event_id: int
    key: int
    part: str
    kind: Literal["x", "y", "z"]
    tag: str | None = None
    amount: Decimal
    items: list[dict[str, Any]] = []  # noqa: RUF012


class Pay(Event):
    event_id: int
    ref: int
    paid: int


moves, pays = Stream("moves", Move, key="key"), Stream("pays", Pay, key="ref")


@dataclass(frozen=True)
class Kind:
    """`oracle` is SQL over `all_moves`, `all_pays` and `horizon`, or a function of the events.

    Those are the distinct events, pruned ones too. The oracle's columns are the ones compared.
    """

    name: str
    declaration: Any
    oracle: Any
    own: bool = True
    """Whether it stands in the `tables` of `moves`, rather than at module level."""


def declarations(kinds):
    own = {kind.name: kind.declaration for kind in kinds if kind.own}
    others = [Table(kind.name, kind.declaration) for kind in kinds if not kind.own]
    return replace(moves, tables=own), pays, *others


def random_events(rng, count=240):
    """Pairs of a stream and an event, in no order. Many share an instant."""

    def one(number):
        common = {"event_id": number, "event_time": START + rng.randrange(STEPS) * STEP}
        if rng.random() < 0.25:
            return pays, common | {"ref": rng.randrange(14), "paid": rng.randrange(40)}
        items = [
            {"sku": rng.choice("pq"), "qty": rng.randrange(4)} for _ in range(rng.randrange(3))
        ]
        return moves, common | {
            "key": rng.randrange(12),
            "part": rng.choice(["a", "b", 'é"', ""]),
            "kind": rng.choice("xyz"),
            "tag": rng.choice(["g", "", None, None]),
            "amount": Decimal(rng.randrange(-500, 5000)) / 100,
            "items": items,
        }

    return [one(number) for number in range(count)]


def wrong_tables(direct, kinds, sent, horizon=None):
    """For each table that differs from its oracle, a few missing and a few unexpected rows."""
    distinct = {(stream.name, e["event_id"]): (stream.name, e) for stream, e in sent}.values()
    in_order = sorted(
        distinct, key=lambda pair: (pair[1]["event_time"], pair[0], pair[1]["event_id"])
    )
    events = [SimpleNamespace(stream=name, **event) for name, event in in_order]
    wrong = {}
    with direct.connect() as connection:
        _load(connection, events, horizon)
        for kind in kinds:
            if callable(kind.oracle):
                rows = kind.oracle(events)
                columns, want = list(rows[0]), [tuple(row.values()) for row in rows]
            else:
                found = connection.execute(kind.oracle)
                columns, want = [column.name for column in found.description], found.fetchall()
            listed = ", ".join(f'"{column}"' for column in columns)
            have = connection.execute(f"SELECT {listed} FROM {kind.name}").fetchall()
            assert want, f"the oracle of {kind.name} gives nothing to compare"
            want, have = (Counter(map(_hashable, rows)) for rows in (want, have))
            if want != have:
                wrong[kind.name] = list(want - have)[:3], list(have - want)[:3]
    return wrong


def _hashable(row):
    return tuple(repr(value) if isinstance(value, list | dict) else value for value in row)


def _load(connection, events, horizon):
    common = "event_id bigint, event_time timestamptz"
    text = 'text COLLATE "C"'
    shapes = {
        "moves": f"{common}, key bigint, part {text}, kind {text}, tag {text}, "
        "amount numeric, items jsonb",
        "pays": f"{common}, ref bigint, paid bigint",
    }
    for name, shape in shapes.items():
        connection.execute(f"CREATE TEMP TABLE all_{name} ({shape})")
        with connection.cursor().copy(f"COPY all_{name} FROM STDIN") as copy:
            for _, *values in (vars(e).values() for e in events if e.stream == name):
                copy.write_row([Jsonb(v) if isinstance(v, list) else v for v in values])
    connection.execute("CREATE TEMP TABLE horizon (horizon timestamptz)")
    connection.execute("INSERT INTO horizon VALUES (%s)", [horizon or "-infinity"])
