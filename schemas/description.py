"""A declaration as JSON, by which workers and the database tell whether they agree."""

import hashlib
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from inorder.schemas.code import digest
from inorder.schemas.columns import Column
from inorder.schemas.keyed import KeyedTable
from inorder.schemas.tables import If
from inorder.schemas.totals import TotalsTable
from inorder.schemas.windows import micros

if TYPE_CHECKING:
    from inorder.schemas.stream import Stream


def describe(stream: "Stream[Any]") -> dict[str, Any]:
    """Leaves out the reorder window and the start, which change no stored row."""
    description = stream.reading | {
        "history_partitions": stream.history_partitions,
        "order": [column.name for column in stream.order],
        "keyed": {name: _keyed(table) for name, table in stream.keyed.items()},
        "totals": {name: _totals(table) for name, table in stream.totals.items()},
    }
    plain: dict[str, Any] = json.loads(json.dumps(description))
    return plain


def fingerprint(description: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def _keyed(table: KeyedTable) -> dict[str, Any]:
    machine = table.machine
    return {
        "key": table.key.name,
        "columns": _kinds(table.columns.values()),
        "where": table.where,
        "feed": table.feed,
        "machine": machine
        and {
            "on": machine.on.name,
            "initial": machine.initial,
            "transitions": {
                state: {str(event): _move(move) for event, move in row.items()}
                for state, row in machine.transitions.items()
            },
        },
    }


def _totals(table: TotalsTable) -> dict[str, Any]:
    window = table.window
    return {
        "by": [column.name for column in table.by],
        "columns": _kinds(table.columns.values()),
        "where": table.where,
        "strategy": table.strategy,
        "over": table.over and table.over.name,
        "window": window and [*map(micros, (window.size, window.hop, window.offset)), window.zone],
        "cells": {
            cell.column.name: [
                cell.merge,
                cell.gives,
                cell.source and cell.source.name,
                *sorted(cell.weights, key=repr),
            ]
            for cell in table.cells
        },
    }


def _kinds(columns: Iterable[Column]) -> dict[str, str]:
    return {column.name: column.kind for column in columns}


def _move(move: str | If | None) -> Any:
    if not isinstance(move, If):
        return move
    return {"if": digest(move.guard), "then": move.then, "otherwise": _move(move.otherwise)}
