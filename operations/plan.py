"""What it takes to bring the database from the declarations that it has to the pipeline's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inorder.operations.renaming import aligned, respelled
from inorder.postgres.catalog import widens
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import history_columns
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import BaseTable, Description, Inheritance
from inorder.sinks.engines.contract import Engine

VIEWS = "views"
"""Stands for a stream in the plan of the tables that have none."""

_FIXED = {
    "topic": "its topic",
    "id": "what identifies its events",
    "time": "where its events' times come from",
    "history_partitions": "how its history is partitioned",
}


class KnownStream(NamedTuple):
    description: Description
    fingerprint: str
    is_pruned: bool
    retired: Mapping[str, str]
    """The history's columns that are no longer declared, each with the time since when."""
    types: Mapping[str, str]
    """Of the columns that the history really has."""


class KnownTable(NamedTuple):
    streams: list[str]
    description: Description
    relations: list[str]
    former_name: str | None
    is_pruned: bool
    """Whether it holds what pruned events led to."""
    has_changes: bool
    """Whether its feed has changes or readers."""


@dataclass
class Fields:
    """What happens to a history's columns, in this order."""

    erased: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)
    """Not declared, from now on or already, but kept with their values."""
    renamed: dict[str, str] = field(default_factory=dict)
    """By the former name."""
    converted: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    restored: dict[str, str] = field(default_factory=dict)
    """Declared again, each with the time since when it was not written."""

    @property
    def altered(self) -> set[str]:
        """The fields that stay, but that a table may no longer read as it did."""
        return {*self.renamed.values(), *self.converted}


@dataclass
class Plan:
    """For one stream and its own tables."""

    stream: str
    is_new: bool = False
    fields: Fields = field(default_factory=Fields)
    built: dict[str, Inheritance] = field(default_factory=dict)
    """The tables to fill from their inputs, new or changed."""
    renamed: dict[str, str] = field(default_factory=dict)
    """For some of those, the name that they have had so far."""
    dropped: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """What would be lost. These steps are taken only if the user accepts that."""
    refusals: list[str] = field(default_factory=list)


def make_plans(
    pipeline: Pipeline,
    engines: Sequence[Engine[Any]],
    streams: Mapping[str, KnownStream],
    tables: Mapping[str, KnownTable],
    damaged: Collection[str],
    accept_loss: bool,
) -> list[Plan]:
    """`engines` are all the pipeline's, in order. `damaged` tables were altered by hand."""
    plans = {n: _plan_stream(stream, streams.get(n), accept_loss) for n, stream in pipeline.items()}

    def plan_of(owners: Sequence[str]) -> Plan:
        name = next(
            (name for name in owners if name in pipeline), VIEWS + "*" * (VIEWS in pipeline)
        )
        return plans.setdefault(name, Plan(name))

    earlier = {e.name: name for e in engines if (name := _known_as(e, pipeline, tables))}
    for name, old in tables.items():
        is_ours = name in pipeline.tables or not old.streams or pipeline.keys() & old.streams
        if is_ours and name not in earlier.values():
            _plan_drop(plan_of(old.streams), name, old)
    built: set[str] = set()
    for engine in engines:
        table, former = engine.table, earlier.get(engine.name)
        known, fields = tables.get(former or ""), [plans[name].fields for name in table.streams]
        histories = [source.stream.name for source in table.inputs if source.stream]
        is_stale = (
            (former, known and known.description) != (table.name, engine.description)
            or table.name in damaged
            or any(source.name in built for source in table.inputs)
            or any(plans[name].fields.altered for name in histories)
        )
        if is_stale:
            built.add(table.name)
            plan = plan_of(table.streams)
            _plan_name(plan, table, former, pipeline)
            names = {was: name for name, was in earlier.items()}
            names |= {was: name for each in fields for was, name in each.renamed.items()}
            widened = [name for each in fields for name in each.converted]
            was = known and aligned(known.description, engine.description, names, widened)
            is_pruned = any(name in streams and streams[name].is_pruned for name in histories)
            _plan_table(plan, engine, was, is_pruned, bool(known and known.is_pruned))
    for name, stream in pipeline.items():
        if not plans[name].steps and streams[name].fingerprint != stream.fingerprint:
            plans[name].steps.append("record the new declaration")
    return list(plans.values())


def _plan_stream(stream: Stream[Any], stored: KnownStream | None, accept_loss: bool) -> Plan:
    if stored is None:
        return Plan(stream.name, is_new=True, steps=["create the history"])
    plan, old, new = Plan(stream.name), stored.description, stream.description
    fields, held = plan.fields, old["columns"].keys() | stored.retired.keys()
    for name, column in new["columns"].items():
        # A rollback declares the name that the stored field says it once had.
        formers = [
            column.get("was"),
            *(n for n, c in old["columns"].items() if c.get("was") == name),
        ]
        former = next((n for n in formers if n in held and n not in new["columns"]), None)
        if former in stored.types and former and name not in old["columns"]:
            fields.renamed[former] = name
            plan.steps.append(f"rename the field {former} to {name}")
            if name in stored.retired:
                _plan_erasure(plan, name)
    for setting, meaning in _FIXED.items():
        if new[setting] not in (old[setting], respelled(str(old[setting]), fields.renamed)):
            plan.refusals.append(f"{meaning} cannot change; declare a stream of another name")
    for column in history_columns(stream):
        _plan_field(plan, stream, column, stored)
    for name in sorted(held - new["columns"].keys() - fields.renamed.keys()):
        if accept_loss:
            _plan_erasure(plan, name)
            continue
        fields.retired.append(name)
        if name not in stored.retired:
            plan.steps.append(
                f"stop storing the field {name}; --accept-loss would erase its values"
            )
    return plan


def _plan_field(plan: Plan, stream: Stream[Any], column: Column, stored: KnownStream) -> None:
    fields, name, kind = plan.fields, column.name, column.kind
    former = next((was for was, now in fields.renamed.items() if now == name), name)
    real, described = stored.types.get(former), stored.description["columns"].get(former)
    is_retired = former in stored.retired
    if real and is_retired and real != kind and not widens(real, kind):
        _plan_erasure(plan, former)
        fields.renamed.pop(former, None)
        real = None
    if not real or not (described or is_retired or name not in stream.columns):
        fields.added.append(name)
        defaults = [stream.defaults_of(model).get(name) for model in stream.models]
        shown = " or ".join(dict.fromkeys("null" if d is None else str(d) for d in defaults))
        plan.steps.append(f"add the field {name}, {shown} for past events")
        if not column.optional and None in defaults:
            plan.refusals.append(
                f"past events have no {name}; make it optional or give it a default"
            )
        return
    if is_retired:
        fields.restored[name] = stored.retired[former]
        plan.steps.append(f"store the field {name} again, with the values that it had")
    declared = described["kind"] if described else real if is_retired else kind
    if real == kind:
        return
    if declared != kind and not widens(declared, kind):
        plan.refusals.append(
            f"{name} is stored as {declared} and cannot become {kind}; add a field of another name"
        )
        return
    fields.converted.append(name)
    plan.steps.append(f"convert the field {name} from {real} to {kind}")
    if real != declared:
        plan.losses.append(
            f"the column {stream.history}.{former} is {real}, but was declared as {declared}, "
            "so look at its values: they would be converted as they read"
        )


def _plan_erasure(plan: Plan, name: str) -> None:
    plan.fields.erased.append(name)
    plan.steps.append(f"erase the field {name}")
    plan.losses.append(f"the values that the history has kept of {name} would be erased")


def _known_as(
    engine: Engine[Any], pipeline: Pipeline, tables: Mapping[str, KnownTable]
) -> str | None:
    """The name under which the database has this table. A rollback undoes a renaming."""
    renamed = (name for name, known in tables.items() if known.former_name == engine.name)
    formers = [name for name in (engine.table.was, *renamed) if name not in pipeline.tables]
    name = next((name for name in (engine.name, *formers) if name in tables), None)
    return name if name and tables[name].description["kind"] == engine.description["kind"] else None


def _plan_name(plan: Plan, table: BaseTable, former: str | None, pipeline: Pipeline) -> None:
    if former and former != table.name:
        if former in plan.renamed.values():
            plan.refusals.append(f"two tables say that they were {former}; keep was= on one")
        plan.renamed[table.name] = former
        plan.steps.append(f"rename {former} to {table.name}")
    elif not former and table.was in pipeline.tables:
        plan.refusals.append(
            f"{table.name} was {table.was}, which is still a table; migrate once without that"
        )


def _plan_drop(plan: Plan, name: str, old: KnownTable) -> None:
    plan.dropped.append(name)
    plan.steps.append(f"drop {name}")
    lost = ["what its pruned events led to"] * old.is_pruned + ["its feed"] * old.has_changes
    if lost:
        plan.losses.append(f"{name} would be dropped, and with it {' and '.join(lost)}")


def _plan_table(
    plan: Plan, engine: Engine[Any], old: Description | None, is_pruned: bool, has_kept: bool
) -> None:
    table = engine.table
    plan.built[table.name] = inheritance = table.inherit(old) if old else Inheritance()
    inputs = ", ".join(
        "the history" if s.stream and not table.inputs[1:] else s.name for s in table.inputs
    )
    plan.steps.append(f"{'rebuild' if old else 'create'} {table.name}{inputs and ' from '}{inputs}")
    if is_pruned and inheritance.loss:
        plan.losses.append(f"{table.name} {inheritance.loss}")
    elif old and has_kept:
        had, has = old.get("columns") or {}, engine.description.get("columns") or {}
        gone = had.keys() - has.keys() if len(had) > len(has) else set()
        # The greatest number is not the greatest text.
        gone |= {n for n in had.keys() & has.keys() if has[n] == Kind.TEXT != had[n]}
        if gone:
            lost = ", ".join(sorted(gone))
            plan.losses.append(f"{table.name} would lose what its pruned events led to in {lost}")
