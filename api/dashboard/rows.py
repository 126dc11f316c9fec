"""Rows in the form in which the page shows them."""

from collections.abc import Iterable
from typing import Any

from psycopg import Cursor
from psycopg.rows import dict_row

from inorder.postgres.statements import quote
from inorder.schemas.columns import Column

SHOWN_CHARACTERS = 200


def as_texts(columns: Iterable[Column]) -> str:
    """An SQL array of the values as text, since JavaScript would round a long number."""

    def cut(column: Column) -> str:
        text = f"{quote(column.name)}::text"
        ellipsis = f"CASE WHEN length({text}) > {SHOWN_CHARACTERS} THEN '…' ELSE '' END"
        return f"left({text}, {SHOWN_CHARACTERS}) || {ellipsis}"

    return f"ARRAY[{', '.join(map(cut, columns))}]::text[]"


def as_dicts(cursor: Cursor[Any]) -> list[dict[str, Any]]:
    cursor.row_factory = dict_row
    return cursor.fetchall()
