"""What PostgreSQL makes of binary columns must equal what it makes of the same values as text."""

import json
import random
import uuid
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from inorder.postgres.statements import defined
from inorder.postgres.transfer import as_rows, copy_in
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import dtype


def digits(rng, most):
    return "".join(rng.choices("0000123456789", k=rng.randint(1, most)))


def text(rng):
    return "".join(rng.choices('a"\\,\n é雪🙂', k=rng.choice([0, 1, 2, 3, 7, 8, 9, 16, 33, 500])))


def decimal(rng):
    most = rng.choice([1, 5, 9, 400])
    return rng.choice(["", "-"]) + digits(rng, most) + rng.choice(["", f".{digits(rng, most)}"])


DRAW = {
    Kind.TEXT: text,
    Kind.INTEGER: lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.randint(-9999, 9999)]),
    Kind.FLOAT: lambda rng: rng.choice([-0.0, 5e-324, 1.7e308, rng.uniform(-9, 9)]),
    Kind.DECIMAL: decimal,
    Kind.BOOLEAN: lambda rng: rng.random() < 0.5,
    Kind.UUID: lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    Kind.DATE: lambda rng: date.fromordinal(rng.randint(1, date.max.toordinal())),
    Kind.TIME: lambda rng: (
        datetime(1, 1, 1, tzinfo=UTC) + timedelta(microseconds=rng.randrange(315 * 10**15))
    ),
    Kind.JSON: lambda rng: json.dumps(rng.choice([None, 1.5, [text(rng)], {text(rng): {}}])),
}
COLUMNS = [Column("line", Kind.INTEGER), *(Column(kind.name.lower(), kind) for kind in Kind)]


@pytest.mark.parametrize(("count", "nulls"), [(1, 0), (3, 1), (60, 0.5), (2_500, 0), (8_100, 0.1)])
def test_every_kind_arrives_whole_by_copy_and_as_an_array(make_direct, count, nulls):
    rng, db = random.Random(count), make_direct().db
    values = [
        range(count),
        *([None if rng.random() < nulls else DRAW[k](rng) for _ in range(count)] for k in Kind),
    ]
    columns = list(zip(COLUMNS, values, strict=True))
    frame = pl.DataFrame([pl.Series(c.name, each, dtype(c.kind)) for c, each in columns])
    texts = [[None if value is None else str(value) for value in each] for each in values]
    parsed = ", ".join(f"${n}::text[]::{c.kind}[]" for n, c in enumerate(COLUMNS, 1))

    def rows(source, *parameters):
        query = f"SELECT given::text FROM {source}"
        return sorted(db.execute(query, *parameters).fetchall())

    with db.transaction():
        expected = rows(f"unnest({parsed}) AS given", *texts)
        assert len(expected) == count
        db.execute(f"CREATE TEMP TABLE given ({defined(COLUMNS)})")
        copy_in(db, "given", frame, COLUMNS)
        assert rows("given") == expected
        given, arrays = as_rows(frame, COLUMNS)
        assert rows(given, *arrays) == expected
