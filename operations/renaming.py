"""Tells a new spelling from a new meaning in a description, whatever kind of table it is of."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from inorder.schemas.columns import Kind


def respelled(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


def aligned(
    old: Any, new: Any, names: Mapping[str, str], widened: Collection[str], field: str = ""
) -> Any:
    """`old`, with the value of `new` wherever the two differ only by these names and wider types.

    So a status or a constant that merely looks like a renamed field is left alone.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        keys = {
            key: other if key not in new and (other := respelled(key, names)) in new else key
            for key in old
        }
        return {
            key: aligned(old[was], new.get(key), names, widened, key if key in widened else field)
            for was, key in keys.items()
        }
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [aligned(*pair, names, widened, field) for pair in zip(old, new, strict=True)]
    is_same = (
        (isinstance(old, str) and respelled(old, names) == new)
        or (old, new) == (Kind.INTEGER, Kind.DECIMAL)
        or (field and ((old, new) == (Kind.INTEGER, Kind.TEXT) or str(old) == new))
    )
    return new if is_same else old


def relation_of(relation: str, table: str, renamed: str) -> str:
    """The name that one of a table's relations has once the table is renamed."""
    hidden = "_" * relation.startswith("_")
    return hidden + renamed + relation.removeprefix(hidden + table)
