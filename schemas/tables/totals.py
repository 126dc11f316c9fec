"""`Totals`: measures for each group and window."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from inorder.schemas import names
from inorder.schemas.columns import GROUPABLE, Column, Columns, Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.tables.base import (
    BaseTable,
    Declaration,
    Description,
    Fields,
    Inheritance,
    Inputs,
    field_names,
)
from inorder.schemas.tables.filters import Filter, Where, build_filter
from inorder.schemas.tables.measures import Cell, Measure, counted
from inorder.schemas.windows import Window

Strategy = Literal["deltas", "trigger", "materialized", "group-by"]

MAX_BY = 16
SIZE = "_size"
"""The cell that counts a group's members. A group without members has no row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Totals(Declaration):
    """One row for each group `by`, and each `window` if there is one."""

    columns: Mapping[str, Measure]
    by: Fields = ()
    where: Where = field(default_factory=dict)
    window: Window | None = None
    over: str | None = None
    """A table whose present rows are totalled, instead of the events."""
    strategy: Strategy = "deltas"
    """How the view is kept. Every strategy reads exactly; they differ in what waits."""

    def build(self, name: str, inputs: Inputs) -> "TotalsTable":
        source = inputs.find(self.over, "over") if self.over else inputs.own("give it over=")
        assert source.columns
        self._check(is_over=not source.stream)
        by = tuple(find(source.columns, n, "by", GROUPABLE) for n in field_names(self.by, "by"))
        if len(by) > MAX_BY:
            raise DeclarationError(f"by has {len(by)} fields; use at most {MAX_BY}.")
        built = TotalsTable(
            name=name,
            inputs=(source,),
            window=self.window,
            by=by,
            where=build_filter(source.columns, self.where),
            parts={n: (m, m.cells(n, source.columns)) for n, m in self.columns.items()},
            strategy=self.strategy,
        )
        taken = [column.name for column in built.group] + list(self.columns)
        for twice in (name for name in taken if taken.count(name) > 1):
            raise DeclarationError(f"two columns are called {twice!r}; rename one.")
        return built

    def _check(self, is_over: bool) -> None:
        if not isinstance(self.window, Window | None):
            raise DeclarationError("window takes Tumbling(size) or Hopping(size, hop).")
        if self.strategy not in get_args(Strategy):
            raise DeclarationError(
                f"{self.strategy!r} is no strategy{suggest(self.strategy, get_args(Strategy))}"
            )
        if is_over and self.strategy == "trigger":
            raise DeclarationError(
                "a trigger totals events, not rows; use another strategy with over=."
            )
        if not (isinstance(self.columns, Mapping) and self.columns):
            raise DeclarationError('it has no columns; add one, such as {"events": Count()}.')
        for name, measure in self.columns.items():
            names.check_field(name, names.MAX_NAME)
            if not isinstance(measure, Measure):
                raise DeclarationError(
                    f"{name!r} is {measure!r}; use Count(), Sum, Mean, Min or Max."
                )
            if is_over and not measure.can_retract:
                raise DeclarationError(
                    f"{name!r} is a {type(measure).__name__}, which cannot be taken back when a "
                    f"row of {self.over!r} changes; query that table instead."
                )


@dataclass(frozen=True, eq=False, kw_only=True)
class TotalsTable(BaseTable):
    by: tuple[Column, ...]
    where: Filter
    parts: Mapping[str, tuple[Measure, list[Cell]]]
    """For each column, its measure and the cells that store it."""
    strategy: Strategy

    @property
    def is_over(self) -> bool:
        """Whether it totals a table's rows, which can change, rather than events."""
        return self.inputs[0].stream is None

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return (counted(SIZE), *(cell for _, cells in self.parts.values() for cell in cells))

    @cached_property
    def group(self) -> tuple[Column, ...]:
        """The columns that identify a row of the view."""
        return self.by + (_times("window_start", "window_end") if self.window else ())

    @cached_property
    def delta_group(self) -> tuple[Column, ...]:
        """The columns that identify a delta, which serves every window that holds its events."""
        return self.by + (_times("_first_start", "_last_start") if self.window else ())

    @cached_property
    def delta_columns(self) -> Columns:
        return {c.name: c for c in (*self.delta_group, *(cell.column for cell in self.cells))}

    @cached_property
    def columns(self) -> Columns:
        measured = (measure.column(name, cells) for name, (measure, cells) in self.parts.items())
        return {column.name: column for column in (*self.group, *measured)}

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.by)

    @property
    def unique(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.group)

    @property
    def time(self) -> str | None:
        return "window_start" if self.window else None

    @property
    def measures(self) -> tuple[str, ...]:
        return tuple(self.parts)

    @property
    def relations(self) -> tuple[str, ...]:
        return self.name, f"{self.name}_summary"

    @property
    def keyed_by(self) -> Mapping[str, tuple[str, ...]]:
        return {self.inputs[0].name: self.key}

    @property
    def is_aggregated(self) -> bool:
        """A zone is left to PostgreSQL, so that one database of zones decides every bound."""
        needs_sql = self.is_over or bool(self.window and self.window.zone)
        return not needs_sql and self.strategy in ("deltas", "materialized")

    @property
    def is_quick_by_key(self) -> bool:
        return self.strategy != "group-by"

    def describe(self) -> Description:
        return {
            "kind": "totals",
            "by": self.key,
            "columns": {name: column.kind for name, column in self.columns.items()},
            "where": self.where,
            "strategy": self.strategy,
            "input": self.inputs[0].name,
            "window": self.window and self.window.describe(),
            "cells": {cell.column.name: cell.describe() for cell in self.cells},
        }

    def inherit(self, old: Description) -> Inheritance:
        """A measure keeps its baseline if the earlier table had cells that meant the same."""
        new = self.description
        if any(old[name] != new[name] for name in ("by", "where", "input", "window")):
            return Inheritance()
        earlier = {str(meaning): name for name, meaning in old["cells"].items()}
        sources: dict[str, str | None] = {}
        lacking = []
        for name, (_, cells) in self.parts.items():
            found = {c.column.name: earlier.get(str(new["cells"][c.column.name])) for c in cells}
            sources |= found if all(found.values()) else dict.fromkeys(found)
            lacking += [] if all(found.values()) else [name]
        loss = f"would lack the events that were pruned in {', '.join(lacking)}"
        return Inheritance(True, sources, loss if lacking else None)


def _times(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, Kind.TIME) for name in names)
