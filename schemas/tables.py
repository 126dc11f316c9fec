"""What a user writes to declare a table. `Stream` checks these against its model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from inorder.schemas.windows import Window

Fields = str | Sequence[str]
Where = Mapping[str, Any]
"""For each field, the value it must have, or a list of values of which it must have one."""


@dataclass(frozen=True)
class If:
    """A guarded transition: to `then` when `guard(event, row)` holds, else to `otherwise`.

    `row` has the state table's columns, and is None until the key has a row. A guard must depend
    on its arguments alone, since a repair calls it again. With no `otherwise`, an event that fails
    the guard is an anomaly.
    """

    guard: Callable[[Any, Any], object]
    then: str
    otherwise: "str | If | None" = None


@dataclass(frozen=True, kw_only=True)
class State:
    """One row a key: the status that its events, in order, lead to.

    `transitions` maps a status and a value of the field `on` to the next status. An event with no
    transition changes nothing and is listed in `anomalies` until a late event makes it legal.
    """

    on: str
    initial: str
    transitions: Mapping[str, Mapping[Any, str | If]]
    keep: Fields = ()
    """Fields copied from the last accepted event."""
    key: str | None = None
    """The stream's key, unless given."""
    where: Where = field(default_factory=dict)
    expects: Any = None
    """A value of `on` that every key should get sooner or later; `audit` lists those without."""
    feed: bool = False
    """Whether each change of status is recorded in `changes`."""


@dataclass(frozen=True, kw_only=True)
class Latest:
    """One row a key: the fields `keep` of its newest event that matches `where`."""

    keep: Fields
    key: str | None = None
    where: Where = field(default_factory=dict)


@dataclass(frozen=True)
class Count:
    """The number of events, or of rows with `over=`."""


@dataclass(frozen=True)
class Sum:
    """The exact sum of a number, or of what `values` gives for each value of the field."""

    field: str
    _: KW_ONLY
    values: Mapping[Any, int] | None = None


@dataclass(frozen=True)
class Mean:
    field: str


@dataclass(frozen=True)
class Min:
    field: str


@dataclass(frozen=True)
class Max:
    field: str


Measure = Count | Sum | Mean | Min | Max
Strategy = Literal["deltas", "trigger", "materialized", "group-by"]


@dataclass(frozen=True, kw_only=True)
class Totals:
    """One row for each group `by`, and each `window` if there is one."""

    columns: Mapping[str, Measure]
    by: Fields = ()
    where: Where = field(default_factory=dict)
    window: Window | None = None
    over: str | None = None
    """A `State` or `Latest` table whose present rows are totalled, instead of the events."""
    strategy: Strategy = "deltas"
    """How the view is kept. Every strategy reads exactly; they differ in what waits."""


Table = State | Latest | Totals


def field_names(fields: Fields) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)
