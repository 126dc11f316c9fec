"""The names of the relations behind a table. Only the summary is for readers."""

from typing import Any

from inorder.schemas import Stream
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.totals import TotalsTable


def summary(table: str) -> str:
    return f"{table}_summary"


def deltas(table: str) -> str:
    return f"_{table}_deltas"


def baseline(table: str) -> str:
    """What the events that were pruned had added to a totals table."""
    return f"_{table}_baseline"


def checkpoints(table: str) -> str:
    """Past rows of a keyed table, from which a key is folded again."""
    return f"_{table}_checkpoints"


def unique_index(relation: str) -> str:
    return f"_{relation}_key"


def has_summary(table: KeyedTable | TotalsTable) -> bool:
    return isinstance(table, TotalsTable) and table.strategy != "group-by"


def unique_indexes(stream: Stream[Any]) -> list[str]:
    """The indexes on which the rightness of a stream's tables rests."""
    summaries = (summary(name) for name, table in stream.totals.items() if has_summary(table))
    return [unique_index(relation) for relation in (stream.history, *stream.keyed, *summaries)]
