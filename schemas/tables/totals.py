"""`Totals`: measures for each group and window."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

from inorder.schemas import names
from inorder.schemas.columns import GROUPABLE, Column, Columns, Kind, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.sql import quote
from inorder.schemas.tables.base import (
    BaseTable,
    Declaration,
    Description,
    Fields,
    Inheritance,
    Input,
    Inputs,
    field_names,
)
from inorder.schemas.tables.filters import Filter, Where
from inorder.schemas.tables.measures import Cell, Measure, counted
from inorder.schemas.tables.terms import OTHER_TYPES, TIMESTAMP, Terms, Typer, type_of
from inorder.schemas.windows import Window, zone_sql

Strategy = Literal["deltas", "trigger", "materialized", "group-by"]
Parts = Mapping[str, tuple[Measure, list[Cell]]]

MAX_BY = 16
MAX_TALLIES = 14  # with `by` and a window they make an index, which takes 32 columns
MAX_TALLIED_OVERLAP = 16
SIZE = "_size"
"""The cell that counts a group's members. A group without members has no row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Totals(Declaration):
    """One row for each group `by`, and each `window` if there is one.

    Wherever it takes a field's name, it also takes a PostgreSQL expression over the input row.
    """

    columns: Mapping[str, Measure]
    by: Fields | Mapping[str, str] = ()
    """Names of fields, or for each column's name a field or an expression."""
    where: Where | str = field(default_factory=dict)
    each: str | None = None
    """A lateral FROM item. A row counts once for each row that it gives."""
    window: Window | None = None
    time: str | None = None
    """What the window goes by, if not `event_time`."""
    over: str | None = None
    """A table whose present rows are totalled, instead of the events."""
    strategy: Strategy = "deltas"
    """How the view is kept. Every strategy reads exactly; they differ in what waits."""

    def build(self, name: str, inputs: Inputs) -> "TotalsTable":
        self._check()
        source = inputs.find(self.over, "over") if self.over else inputs.own("give it over=")
        return self.build_over(name, source)

    def build_over(self, name: str, source: Input, typer: Typer | None = None) -> "TotalsTable":
        terms = Terms(source, has_items=bool(self.each), typer=typer)
        built = TotalsTable(
            name=name,
            inputs=(source,),
            window=self.window,
            declared=self,
            terms=terms,
            sources=self._sources(terms),
            where=terms.filter(self.where),
            time_source=self._time(source, terms),
            parts=self._parts(terms),
            is_typed=bool(typer) or not terms.expressions,
        )
        taken = [column.name for column in built.group] + list(self.columns)
        for twice in (name for name in taken if taken.count(name) > 1):
            raise DeclarationError(f"two columns are called {twice!r}; rename one.")
        self._check_combination(built)
        return built

    def _sources(self, terms: Terms) -> dict[str, Column]:
        by = self.by if isinstance(self.by, Mapping) else {n: n for n in field_names(self.by, "by")}
        if len(by) > MAX_BY:
            raise DeclarationError(f"by has {len(by)} fields; use at most {MAX_BY}.")
        sources = {}
        for name, text in by.items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise DeclarationError(
                    f'by needs a name for {name!r}; use by={{"name": {text!r}}}.'
                )
            is_field = isinstance(text, str) and terms.is_field(text)
            types = {*GROUPABLE, *OTHER_TYPES, *[Kind.DECIMAL] * (not is_field)}
            sources[name] = found = terms.column(text, "by", types)
            if found.kind is Kind.DECIMAL:  # 1.0 and 1.00 are one group, which needs one spelling
                number = terms.expressions[found.name]
                sources[name] = terms.computed(f"trim_scale({number}::numeric)")
            if not (is_field and name == text):
                names.check_field(name)
        return sources

    def _time(self, source: Input, terms: Terms) -> Column | None:
        if self.window is None:
            return None
        if self.time is None and source.columns and "event_time" not in source.columns:
            raise DeclarationError(
                f"{source.name} has no event_time; name the column for its window with time=."
            )
        found = terms.column(self.time or "event_time", "time", {Kind.TIME, Kind.DATE, TIMESTAMP})
        if type_of(found) not in (Kind.DATE, TIMESTAMP):
            return found
        local = terms.expressions.get(found.name) or quote(found.name)
        zone = zone_sql(self.window.zone or "UTC")
        return terms.computed(f"({local}::timestamp AT TIME ZONE {zone})")

    def _parts(self, terms: Terms) -> Parts:
        parts, tallies = {}, dict[str, Cell]()
        for name, measure in self.columns.items():
            cells = measure.cells(name, terms)
            if cells[0].merge == "tally":  # measures of the same values share one
                cells = [tallies.setdefault(_meaning(cells[0].describe(terms.spell)), cells[0])]
            parts[name] = measure, cells
        return parts

    def _check(self) -> None:
        if not isinstance(self.window, Window | None):
            raise DeclarationError(
                "window takes Tumbling(size), Hopping(size, hop), Calendar(unit) or Sessions(gap)."
            )
        if self.time is not None and self.window is None:
            raise DeclarationError("time= says what a window goes by; add window=, or remove it.")
        if not isinstance(self.each, str | None):
            raise DeclarationError(
                'each takes SQL as text, such as "jsonb_array_elements_text(tags) AS tag".'
            )
        if self.strategy not in get_args(Strategy):
            raise DeclarationError(
                f"{self.strategy!r} is no strategy{suggest(self.strategy, get_args(Strategy))}"
            )
        if not (isinstance(self.columns, Mapping) and self.columns):
            raise DeclarationError('it has no columns; add one, such as {"events": Count()}.')
        for name, measure in self.columns.items():
            names.check_field(str(name), names.MAX_NAME)
            if not isinstance(measure, Measure):
                raise DeclarationError(
                    f"{name!r} is {measure!r}; use Count(), Sum, Mean, Min, Max, Distinct "
                    "or Percentile."
                )

    def _check_combination(self, table: "TotalsTable") -> None:
        window = self.window
        has_sessions = bool(window and not window.is_fixed)
        tallied = [name for name, (_, cells) in table.parts.items() if cells[0].merge == "tally"]
        if table.is_over and self.strategy == "trigger":
            raise DeclarationError(
                "a trigger totals events, not rows; use another strategy with over=."
            )
        if table.is_over and has_sessions:
            raise DeclarationError(
                "Sessions cannot be split again when a row of over= changes; use a Query."
            )
        if tallied and window and (has_sessions or window.overlap > MAX_TALLIED_OVERLAP):
            raise DeclarationError(
                f"{tallied[0]!r} keeps every value, which it cannot do with Sessions or in more "
                f"than {MAX_TALLIED_OVERLAP} overlapping windows; use another window, or a Query."
            )
        if len(table.tallies) > MAX_TALLIES:
            raise DeclarationError(
                f"it keeps every value of {len(table.tallies)} fields and the limit is "
                f"{MAX_TALLIES}; split it into two tables."
            )
        if self.strategy != "deltas" and (tallied or has_sessions or table.needs_sql):
            what = repr(tallied[0]) if tallied else "Sessions" if has_sessions else "SQL"
            raise DeclarationError(f"{what} needs the default strategy; remove strategy=.")
        unstored = table.parts.keys() - {cell.column.name for cell in table.cells}
        texts = {
            c.column.name for c in table.cells if type_of(c.column) == Kind.TEXT and table.is_typed
        }
        for index in self.indexes if isinstance(self.indexes, list | tuple) else ():
            for name in texts.intersection(field_names(index, "an index")):
                raise DeclarationError(
                    f"{name!r} is text of any length, which an index may not hold; "
                    "remove it from indexes."
                )
            for name in unstored.intersection(field_names(index, "an index")):
                raise DeclarationError(
                    f"{name!r} is worked out as it is read, and cannot be indexed; "
                    "remove it from indexes."
                )


@dataclass(frozen=True, eq=False, kw_only=True)
class TotalsTable(BaseTable):
    declared: Totals
    terms: Terms
    sources: Mapping[str, Column]
    """For each column of `by`, the field or expression that fills it."""
    where: Filter
    time_source: Column | None
    parts: Parts
    """For each column, its measure and the cells that store it."""
    is_typed: bool
    """False while PostgreSQL has yet to tell the types of its expressions."""

    def typed(self, typer: Typer) -> "TotalsTable":
        built = self.declared.build_over(self.name, self.inputs[0], typer)
        return replace(built, indexes=self.indexes)

    @property
    def strategy(self) -> Strategy:
        return self.declared.strategy

    @property
    def is_over(self) -> bool:
        """Whether it totals a table's rows, which can change, rather than events."""
        return self.terms.can_change

    @cached_property
    def by(self) -> tuple[Column, ...]:
        return tuple(replace(source, name=name) for name, source in self.sources.items())

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Those that merge into one value."""
        return (counted(SIZE), *(cell for cell in self._cells if cell.merge != "tally"))

    @cached_property
    def tallies(self) -> tuple[Cell, ...]:
        return tuple(cell for cell in self._cells if cell.merge == "tally")

    @property
    def _cells(self) -> list[Cell]:
        return list(dict.fromkeys(cell for _, cells in self.parts.values() for cell in cells))

    @cached_property
    def group(self) -> tuple[Column, ...]:
        """The columns that identify a row of the view."""
        return self.by + (_times("window_start", "window_end") if self.window else ())

    @cached_property
    def delta_group(self) -> tuple[Column, ...]:
        """The columns that identify a delta, which serves every window that holds its events."""
        starts = _times("_first_start", "_last_start") if self.window else ()
        return self.by + starts + tuple(tally.column for tally in self.tallies)

    @cached_property
    def delta_columns(self) -> Columns:
        return {c.name: c for c in (*self.delta_group, *(cell.column for cell in self.cells))}

    @cached_property
    def shown(self) -> Columns:
        measured = (measure.column(name, cells) for name, (measure, cells) in self.parts.items())
        return {column.name: column for column in (*self.group, *measured)}

    @property
    def long_types(self) -> tuple[Kind, ...]:
        """A field's number is short, but SQL can make one of any length."""
        return (Kind.TEXT, Kind.DECIMAL) if self.needs_sql else (Kind.TEXT,)

    @cached_property
    def has_size_limit(self) -> bool:
        """Whether a row can be too long for an index. An event whose own fields make too long a
        group never gets this far: it is a dead letter."""
        are_checked = bool(self.keyed_by) and not self.is_over
        unchecked = [*(() if are_checked else self.by), *(tally.column for tally in self.tallies)]
        return self.strategy == "deltas" and any(c.kind in self.long_types for c in unchecked)

    @property
    def columns(self) -> Columns | None:
        return self.shown if self.is_typed else None

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(self.sources)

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
        fields = tuple(source.name for source in self.sources.values())
        return {} if self.terms.expressions.keys() & fields else {self.inputs[0].name: fields}

    @property
    def has_anomalies(self) -> bool:  # type: ignore[override]
        return self.needs_sql or self.has_size_limit

    @property
    def needs_sql(self) -> bool:
        return bool(self.terms.expressions or self.declared.each) or not self.inputs[0].columns

    @property
    def is_aggregated(self) -> bool:
        """A zone is left to PostgreSQL, so that one database of zones decides every bound."""
        is_left = self.needs_sql or self.is_over or bool(self.window and self.window.zone)
        return not is_left and self.strategy in ("deltas", "materialized")

    @property
    def is_quick_by_key(self) -> bool:
        return self.strategy != "group-by"

    def describe(self) -> Description:
        spell = self.terms.spell
        sources = [spell(source.name) for source in self.sources.values()]
        time = spell(self.time_source.name) if self.time_source else "event_time"
        unless_usual = {
            "sources": tuple(sources) != self.key and sources,
            "each": self.declared.each,
            "time": time != "event_time" and time,
            "tallied": {
                name: [type(measure).__name__, getattr(measure, "fraction", None), cell.column.name]
                for name, (measure, (cell, *_)) in self.parts.items()
                if cell.merge == "tally"
            },
        }
        return {
            "kind": "totals",
            "by": self.key,
            "columns": {n: type_of(c) if self.is_typed else None for n, c in self.shown.items()},
            "where": {spell(name): values for name, values in self.where.items()},
            "strategy": self.strategy,
            "input": self.inputs[0].name,
            "window": self.window and self.window.describe(),
            "cells": {c.column.name: c.describe(spell) for c in (*self.cells, *self.tallies)},
        } | {name: value for name, value in unless_usual.items() if value}

    def inherit(self, old: Description) -> Inheritance:
        """A measure keeps its baseline if the earlier table had cells that meant the same."""
        new = self.description
        if self.is_over:
            return Inheritance(loss=None)
        grouping = ("by", "sources", "where", "each", "input", "window", "time")
        if any(old.get(name) != new.get(name) for name in grouping):
            return Inheritance()
        earlier = {_meaning(meaning): name for name, meaning in old["cells"].items()}
        sources: dict[str, str | None] = {}
        lacking = []
        for name, (_, cells) in self.parts.items():
            own = (cell.column.name for cell in cells)
            found = {cell: earlier.get(_meaning(new["cells"][cell])) for cell in own}
            sources |= found if all(found.values()) else dict.fromkeys(found)
            lacking += [] if all(found.values()) else [name]
        loss = f"would lack the events that were pruned in {', '.join(lacking)}"
        return Inheritance(True, sources, loss if lacking else None)


def _meaning(described: list[Any]) -> str:
    return json.dumps(described, sort_keys=True)


def _times(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, Kind.TIME) for name in names)
