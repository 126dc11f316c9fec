"""What it takes to bring a stream from one description to another."""

from dataclasses import dataclass, field
from typing import Any

Description = dict[str, Any]

_FIXED = {
    "topic": "its topic",
    "id": "what identifies its events",
    "time": "where its events' times come from",
    "history_partitions": "how its history is partitioned",
}


@dataclass
class Plan:
    stream: str
    is_new: bool = False
    added_fields: list[str] = field(default_factory=list)
    dropped_fields: list[str] = field(default_factory=list)
    built: list[str] = field(default_factory=list)
    """The tables to fill from the history, new or changed."""
    dropped: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """What would be lost. These steps are taken only if the user accepts that."""
    refusals: list[str] = field(default_factory=list)


def make_plan(stream: str, old: Description | None, new: Description, *, pruned: bool) -> Plan:
    plan = Plan(stream, is_new=old is None)
    if old is None:
        plan.built = list(_tables(new))
        plan.steps = [f"create the history{''.join(f', {name}' for name in plan.built)}"]
        return plan
    for setting, meaning in _FIXED.items():
        if old[setting] != new[setting]:
            plan.refusals.append(f"{meaning} cannot change; declare a stream of another name")
    _plan_fields(plan, old["columns"], new["columns"])
    _plan_tables(plan, old, new, pruned)
    if old != new and not plan.steps:
        plan.steps.append("record how records are read from now on")
    return plan


def _plan_fields(plan: Plan, old: Description, new: Description) -> None:
    for name, column in new.items():
        if name not in old:
            plan.added_fields.append(name)
            plan.steps.append(f"add the field {name}, null for past events")
            if not column["optional"]:
                plan.refusals.append(f"past events have no {name}; make the field optional")
        elif old[name]["kind"] != column["kind"]:
            plan.refusals.append(
                f"{name} is stored as {old[name]['kind']} and cannot become {column['kind']}; "
                "add a field of another name"
            )
    for name in sorted(old.keys() - new.keys()):
        plan.dropped_fields.append(name)
        plan.steps.append(f"drop the field {name}")
        plan.losses.append(f"dropping the field {name} erases it from the history")


def _plan_tables(plan: Plan, old: Description, new: Description, pruned: bool) -> None:
    before, after = _tables(old), _tables(new)
    for name in before:
        if name not in after or (name in old["keyed"]) != (name in new["keyed"]):
            plan.dropped.append(name)
            plan.steps.append(f"drop {name}")
            plan.losses.append(f"{name} would be dropped")
    for name, table in after.items():
        reordered = name in new["keyed"] and old["order"] != new["order"]
        if (
            _contents(table) != _contents(before.get(name))
            or reordered
            or table.get("over") in plan.built
        ):
            plan.built.append(name)
            plan.steps.append(
                f"{'rebuild' if name in before else 'create'} {name} from the history"
            )
            if pruned and not table.get("over"):
                plan.losses.append(f"{name} would lack the events that were pruned")
        elif table != before[name]:
            plan.steps.append(f"turn the feed of {name} {'on' if table['feed'] else 'off'}")


def _tables(description: Description) -> Description:
    """Keyed tables first, since totals may be over them."""
    return {**description["keyed"], **description["totals"]}


def _contents(table: Description | None) -> Description | None:
    return table and {key: value for key, value in table.items() if key != "feed"}
