"""Matches a table's headings to a model's fields, and makes its rows into JSON records."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import polars as pl
from pydantic import (
    BaseModel,
    BeforeValidator,
    PlainValidator,
    WrapValidator,
)

from inorder.producers.files.reading import Findings, Options, where
from inorder.producers.slots import Slot
from inorder.schemas.columns import Column, Kind, columns_of, suggest
from inorder.schemas.errors import InorderError
from inorder.schemas.markers import Epoch, Header, annotations, marker
from inorder.schemas.models import record_paths, reshapes
from inorder.schemas.rows import reader_for
from inorder.schemas.stream import Stream


@dataclass(frozen=True)
class Target:
    """The field that a column fills."""

    column: Column
    path: tuple[str, ...]
    """Where in a record the value goes."""
    required: bool = False
    identifies: bool = False
    """It is an ID of something, or rows are keyed or grouped by it."""
    takes_empty: bool = False
    """Empty text is one of its values."""
    is_list: bool = False
    has_unit: bool = False
    """The model says what a number in this time counts."""
    validated: bool = False
    """A validator sees the value before it is read as the field's type."""

    @property
    def blank_is_null(self) -> bool:
        """Otherwise a blank cell is left out of the record, so that a default can apply."""
        return self.required and self.column.optional

    def overlaps(self, other: "Target") -> bool:
        return all(ours == theirs for ours, theirs in zip(self.path, other.path, strict=False))


class Headings:
    """A heading may differ from its field in case, spaces, dashes and underscores."""

    def __init__(self, stream: Stream[Any], options: Options) -> None:
        self._time = stream.time.split(".")[0] if isinstance(stream.time, str) else None
        self._renamed = options.columns
        for name in options.columns.keys() - stream.fields.keys():
            raise InorderError(
                f"--column names {name!r}, which is no field{suggest(name, stream.fields)}"
            )
        # Such a model may want columns that are not its fields, and may not need those that are.
        self._takes_all = any(
            reshapes(model) or model.model_config.get("extra") == "forbid"
            for model in stream.models
        )
        self._targets: dict[str, Target] = {}
        self._needed: list[Target] = []
        for name in stream.fields:
            owners = [model for model in stream.models if name in model.model_fields]
            target = _target(stream, owners[0], name)
            if target.path[1:]:  # the whole parent may stand in one cell, as JSON
                self._targets[target.path[0]] = Target(Column(name, Kind.JSON), target.path[:1])
            spellings = [".".join(map(str, path)) for path in record_paths(owners[0], name)]
            if header := marker(stream.fields[name], Header):
                spellings.append(header.name)
            if name in options.columns:
                self._targets[options.columns[name]] = target
            else:
                self._targets |= dict.fromkeys([name, *spellings], target)
            required = [m.model_fields[name].is_required() and not reshapes(m) for m in owners]
            if sum(required) == len(stream.models):
                self._needed.append(target)
        self._nested_time = [
            Target(Column(name, Kind.TIME), tuple(map(str, path)))
            for name in stream.time_fields
            if "." in name
            for path in Slot(reader_for(stream), name).paths
        ]
        self._loosely = {_loose(spelling): target for spelling, target in self._targets.items()}

    def find(self, heading: str) -> Target | None:
        return self._targets.get(heading) or self._loosely.get(_loose(heading))

    @property
    def times(self) -> list[Target]:
        """The times and dates that no validator of the user's reads in its own way."""
        targets = dict.fromkeys([*self._targets.values(), *self._nested_time])
        return [t for t in targets if t.column.kind in (Kind.TIME, Kind.DATE) and not t.validated]

    def match(self, headings: Sequence[str], findings: Findings) -> dict[int, Target]:
        """By position, the columns to read. Raises if one is missing or stands twice."""
        targets: dict[int, Target] = {}
        for index, heading in enumerate(headings):
            target = self.find(heading)
            if target is None and heading and self._takes_all:
                target = Target(Column(heading, Kind.TEXT), (heading,))
            if target and any(map(target.overlaps, targets.values())):
                raise InorderError(f"two columns hold the field {heading!r}; rename one.")
            if target:
                targets[index] = target
            elif heading:
                findings.unread.append(heading)
        wanted = [*self._needed, *(self._targets[heading] for heading in self._renamed.values())]
        absent = (t for t in wanted if not any(map(t.overlaps, targets.values())))
        if missing := list(dict.fromkeys(target.column.name for target in absent)):
            raise InorderError(
                f"no column holds {', '.join(missing)}; the headings are {listed(headings)}. "
                f"Name the right one with --column {missing[0]}=HEADING."
            )
        findings.timed = any(target.column.name == self._time for target in targets.values())
        return targets


def _target(stream: Stream[Any], model: type[BaseModel], name: str) -> Target:
    field, column = model.model_fields[name], columns_of(model)[name]
    in_record = record_paths(model, name)[0]
    path = tuple(map(str, takewhile(lambda step: isinstance(step, str), in_record)))
    if len(path) < len(in_record):  # inside a list, which only JSON in a cell can spell
        column = Column(name, Kind.JSON)
    is_id = name in stream.id_fields
    keys = {*stream.key_fields, *(key.name for index in stream.indexed for key in index)}
    return Target(
        column,
        path,
        required=field.is_required(),
        identifies=is_id or name in keys or name.endswith("_id"),
        takes_empty=column.kind is Kind.TEXT and "" in (column.choices or [""]) and not is_id,
        is_list=_is_list(field.annotation),
        has_unit=marker(field, Epoch) is not None,
        validated=_is_validated(model, name),
    )


def listed(names: Iterable[str]) -> str:
    """Names from a file, made fit for one line of a terminal."""
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:12]) + (", ..." if shown[12:] else "")


def as_json(values: pl.Series) -> pl.Series:
    """Each value's JSON text. Null stays null."""
    if values.dtype == pl.String and not values.str.contains(r'["\\\x00-\x1f]').any():
        return quoted(values)
    encoded = values.rename("v").to_frame().to_struct().struct.json_encode()
    texts = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
    return where(values.is_not_null(), texts, None) if values.has_nulls() else texts


def quoted(texts: pl.Series) -> pl.Series:
    """As `as_json`, for text that needs no escapes."""
    return pl.select(pl.concat_str(pl.lit('"'), texts, pl.lit('"'))).to_series()


def records(fields: Mapping[Target, pl.Series]) -> list[bytes]:
    """A JSON object for each row, from each field's JSON texts."""
    filled = {
        target.path: texts.fill_null("null") if target.blank_is_null else texts
        for target, texts in fields.items()
    }
    return _objects(filled).cast(pl.Binary).to_list()


def _objects(texts: Mapping[tuple[str, ...], pl.Series]) -> pl.Series:
    members = {}
    for key in dict.fromkeys(path[0] for path in texts):
        inside = {path[1:]: values for path, values in texts.items() if path[0] == key}
        members[json.dumps(key) + ":"] = inside[()] if () in inside else _objects(inside)
    if not any(values.has_nulls() for values in members.values()):  # in one pass, then
        parts = [part for key, values in members.items() for part in (pl.lit(f",{key}"), values)]
        parts[0] = pl.lit("{" + next(iter(members)))
        return pl.select(pl.concat_str(*parts, pl.lit("}"))).to_series()
    pairs = pl.DataFrame({str(n): key + values for n, (key, values) in enumerate(members.items())})
    joined = pl.concat_str(pl.all(), separator=",", ignore_nulls=True)
    return pairs.select(pl.concat_str(pl.lit("{"), joined, pl.lit("}"))).to_series()


def _is_validated(model: type[BaseModel], name: str) -> bool:
    decorated = (found.info for found in model.__pydantic_decorators__.field_validators.values())
    annotated = annotations(model.model_fields[name])
    return (
        reshapes(model)
        or any(info.mode != "after" and {name, "*"} & set(info.fields) for info in decorated)
        or any(isinstance(a, BeforeValidator | PlainValidator | WrapValidator) for a in annotated)
    )


def _is_list(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_list, get_args(annotation)))
    return origin in (list, set, frozenset, tuple, Sequence)


def _loose(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()
