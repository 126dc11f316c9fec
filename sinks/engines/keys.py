"""Sets of keys: the next page of a table's, and how one is spelled in `anomalies` and `changes`."""

import json
from collections.abc import Iterable, Sequence

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.statements import Parameters, listed, quote, statement
from inorder.postgres.transfer import bound, read
from inorder.schemas.columns import Column

KEYS_AT_ONCE = 10_000


def next_keys(
    db: Database,
    key: Sequence[Column],
    holders: Iterable[tuple[str, Sequence[str]]],
    previous: pl.DataFrame | None,
) -> pl.DataFrame | None:
    """The keys after `previous` that any of `holders` has: relations, with their indexed keys."""
    parameters = Parameters()
    last = "" if previous is None else bound(previous.tail(1), key, parameters)
    after = ", ".join(f"(SELECT {quote(column.name)} FROM {last})" for column in key)
    parts = [
        statement(
            "keys_after",
            relation=quote(relation),
            key=(own := ", ".join(map(quote, columns))),
            after=f"({own}) > ({after})" if last else "true",
            most=str(KEYS_AT_ONCE),
        )
        for relation, columns in holders
    ]
    query = (
        f"SELECT DISTINCT * FROM ({' UNION ALL '.join(parts)}) AS keys ({listed(key)}) "
        f"ORDER BY {listed(key)} LIMIT {KEYS_AT_ONCE}"
    )
    keys = read(db, key, query, *parameters)
    return keys if keys.height else None


def key_texts(keys: pl.DataFrame) -> pl.Series:
    """A key of one field as its text, and one of several as a JSON array of their texts."""
    texts = keys.select(pl.all().cast(pl.String))
    if texts.width == 1:
        return texts.to_series().alias("key")
    spelled = [json.dumps(key, ensure_ascii=False) for key in texts.iter_rows()]
    return pl.Series("key", spelled, pl.String)


def having(frame: pl.DataFrame, keys: pl.DataFrame, *, wanted: bool = True) -> pl.DataFrame:
    """The rows that have one of `keys` or, unless `wanted`, none of them. Their order stays."""
    if keys.is_empty():
        return frame.clear() if wanted else frame
    return frame.join(
        keys, on=keys.columns, how="semi" if wanted else "anti", maintain_order="left"
    )
