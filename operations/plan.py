"""What it takes to bring the database from the declarations that it has to the pipeline's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inorder.schemas import Stream
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.tables.base import Description, Inheritance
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


class KnownTable(NamedTuple):
    streams: list[str]
    description: Description
    relations: list[str]


@dataclass
class Plan:
    """For one stream and its own tables."""

    stream: str
    is_new: bool = False
    added_fields: list[str] = field(default_factory=list)
    dropped_fields: list[str] = field(default_factory=list)
    built: dict[str, Inheritance] = field(default_factory=dict)
    """The tables to fill from their inputs, new or changed."""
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
) -> list[Plan]:
    """`engines` are those of all the pipeline's tables, in order."""
    plans = {name: _plan_stream(stream, streams.get(name)) for name, stream in pipeline.items()}

    def plan_of(owners: Sequence[str]) -> Plan:
        name = next(
            (name for name in owners if name in pipeline), VIEWS + "*" * (VIEWS in pipeline)
        )
        return plans.setdefault(name, Plan(name))

    new = {engine.name: engine.description for engine in engines}
    for name, old in tables.items():
        is_ours = name in new or not old.streams or pipeline.keys() & old.streams
        if is_ours and old.description["kind"] != new.get(name, {}).get("kind"):
            plan = plan_of(old.streams)
            plan.dropped.append(name)
            plan.steps.append(f"drop {name}")
            plan.losses.append(f"{name} would be dropped")
    built: set[str] = set()
    for engine in engines:
        table, earlier = engine.table, tables.get(engine.name)
        was = earlier.description if earlier else None
        if was != new[table.name] or any(source.name in built for source in table.inputs):
            built.add(table.name)
            histories = (
                streams.get(source.stream.name) for source in table.inputs if source.stream
            )
            is_pruned = any(stored and stored.is_pruned for stored in histories)
            _plan_table(plan_of(table.streams), engine, was, is_pruned)
    for name, stream in pipeline.items():
        if not plans[name].steps and streams[name].fingerprint != stream.fingerprint:
            plans[name].steps.append("record the new declaration")
    return list(plans.values())


def _plan_stream(stream: Stream[Any], stored: KnownStream | None) -> Plan:
    if stored is None:
        return Plan(stream.name, is_new=True, steps=["create the history"])
    plan, old, new = Plan(stream.name), stored.description, stream.description
    for setting, meaning in _FIXED.items():
        if old[setting] != new[setting]:
            plan.refusals.append(f"{meaning} cannot change; declare a stream of another name")
    _plan_fields(plan, old["columns"], new["columns"], stream.defaults)
    return plan


def _plan_fields(
    plan: Plan, old: Description, new: Description, defaults: Mapping[str, Any]
) -> None:
    for name, column in new.items():
        if name not in old:
            plan.added_fields.append(name)
            plan.steps.append(f"add the field {name}, {defaults.get(name, 'null')} for past events")
            if not (column["optional"] or name in defaults):
                plan.refusals.append(
                    f"past events have no {name}; make it optional or give it a default"
                )
        elif old[name]["kind"] != column["kind"]:
            plan.refusals.append(
                f"{name} is stored as {old[name]['kind']} and cannot become {column['kind']}; "
                "add a field of another name"
            )
    for name in sorted(old.keys() - new.keys()):
        plan.dropped_fields.append(name)
        plan.steps.append(f"drop the field {name}")
        plan.losses.append(f"dropping the field {name} erases it from the history")


def _plan_table(plan: Plan, engine: Engine[Any], old: Description | None, is_pruned: bool) -> None:
    table, inheritance = engine.table, Inheritance()
    if is_rebuilt := old is not None and old["kind"] == engine.description["kind"]:
        inheritance = table.inherit(old)
    plan.built[table.name] = inheritance
    inputs = ", ".join(
        "the history" if s.stream and not table.inputs[1:] else s.name for s in table.inputs
    )
    plan.steps.append(
        f"{'rebuild' if is_rebuilt else 'create'} {table.name}{inputs and ' from '}{inputs}"
    )
    if is_pruned and inheritance.loss:
        plan.losses.append(f"{table.name} {inheritance.loss}")
