"""Streams and their tables, checked against each other."""

import copy
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from inorder.schemas.columns import Kind, find, suggest
from inorder.schemas.errors import DeclarationError
from inorder.schemas.names import check_distinct, check_name
from inorder.schemas.tables.base import (
    BaseTable,
    Declaration,
    Input,
    Table,
    check_declared,
    field_names,
)

if TYPE_CHECKING:
    from inorder.schemas.stream import Stream


class Pipeline(Mapping[str, "Stream[Any]"]):
    """Its streams by name. Each is a copy of the declared one, whose `pipeline` is this."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, streams: Iterable["Stream[Any]"], tables: Iterable[Table] = ()) -> None:
        copies = [copy.copy(stream) for stream in streams]
        for stream in copies:
            vars(stream)["pipeline"] = self
        self._streams = {stream.name: stream for stream in copies}
        declared: list[tuple[str, Declaration, Stream[Any] | None]]
        declared = [(name, d, stream) for stream in copies for name, d in stream.tables.items()]
        declared += [(table.name, table.declaration, None) for table in tables]
        for name, declaration, _ in declared:
            check_declared(name, declaration)
        check_distinct([*(stream.history for stream in copies), *(name for name, *_ in declared)])
        builder = _Builder(copies, {name: (d, owner) for name, d, owner in declared})
        built = [builder.table(name) for name, *_ in declared]
        self.tables: Mapping[str, BaseTable] = {
            table.name: replace(table, read_by=_lookups(table.name, built)) for table in built
        }
        """In the order in which they are declared."""
        relations = (name for table in self.tables.values() for name in table.relations)
        check_distinct([*(stream.history for stream in copies), *relations])

    def __getitem__(self, name: str) -> "Stream[Any]":
        return self._streams[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    @cached_property
    def in_order(self) -> list[BaseTable]:
        """Each table after its inputs. Every transaction takes its locks in this order.

        Those that name no input, and so may read anything, come last and as they are declared.
        """

        def depth(name: str) -> int:
            inputs = self.tables[name].inputs if name in self.tables else ()
            return 1 + max((depth(source.name) for source in inputs), default=0)

        kept = [table for table in self.tables.values() if table.inputs]
        others = [table for table in self.tables.values() if not table.inputs]
        return sorted(kept, key=lambda table: (depth(table.name), table.name)) + others

    @cached_property
    def reached(self) -> Mapping[str, list[BaseTable]]:
        """For each stream, the tables that its events reach, in order."""
        return {name: [t for t in self.in_order if name in t.streams] for name in self}

    @cached_property
    def joined(self) -> Mapping[str, tuple[str, ...]]:
        """For each stream, all that share a table with it or with one of those, and itself."""
        return linked(self, (table.streams for table in self.tables.values()))

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        """Workers and the database agree on a declaration if they agree on this."""

        def of(streams: tuple[str, ...]) -> str:
            tables = (table for name in streams for table in self.reached[name])
            described = [
                {name: self[name].description for name in streams},
                {table.name: [table.description, table.feed, table.indexes] for table in tables},
            ]
            return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]

        found = {streams: of(streams) for streams in set(self.joined.values())}
        return {name: found[streams] for name, streams in self.joined.items()}

    def lookups(self, relation: str) -> list[tuple[str, ...]]:
        """The keys by which tables look up rows of a history or a table."""
        return [key for key in _lookups(relation, self.in_order) if key]

    def readers(self, relation: str) -> list[BaseTable]:
        """The tables that are kept from a history or a table."""
        return [t for t in self.in_order if any(source.name == relation for source in t.inputs)]


def _lookups(relation: str, tables: Iterable[BaseTable]) -> tuple[tuple[str, ...], ...]:
    readers = (t for t in tables if any(source.name == relation for source in t.inputs))
    return tuple(sorted({table.lookups.get(relation, ()) for table in readers}))


def linked(names: Iterable[str], links: Iterable[Iterable[str]]) -> dict[str, tuple[str, ...]]:
    """For each name, the sorted names that any chain of links leads to."""
    merged: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    for link in links:
        group = tuple(sorted({member for name in link for member in merged[name]}))
        merged |= dict.fromkeys(group, group)
    return merged


class _Builder:
    """Builds each table once, and its inputs before it."""

    def __init__(
        self,
        streams: list["Stream[Any]"],
        declared: Mapping[str, tuple[Declaration, "Stream[Any] | None"]],
    ) -> None:
        self.histories = {s.history: Input(s.history, s.columns, (s.name,), s) for s in streams}
        self.declared = declared
        self._built: dict[str, BaseTable | None] = {}

    def table(self, name: str) -> BaseTable:
        if name not in self._built:
            self._built[name] = None
            try:
                self._built[name] = self._build(name)
            except DeclarationError as error:
                raise DeclarationError(f"table {name!r}: {error}") from None
        if (table := self._built[name]) is None:
            raise DeclarationError(f"it reads {name!r}, and so itself; break that circle.")
        return table

    def _build(self, name: str) -> BaseTable:
        declaration, owner = self.declared[name]
        table = declaration.build(name, _Inputs(self, owner))
        if not isinstance(declaration.indexes, list | tuple):
            raise DeclarationError('indexes is a list, such as ["status", ("region", "total")].')
        indexes = tuple(field_names(index, "an index") for index in declaration.indexes)
        for column in (column for index in indexes for column in index):
            if table.columns is not None:
                find(table.columns, column, "indexes", set(Kind) - {Kind.JSON})
        if declaration.was is not None:
            check_name(declaration.was, "former table")
        return replace(table, indexes=indexes, was=declaration.was)


@dataclass(frozen=True)
class _Inputs:
    builder: _Builder
    owner: "Stream[Any] | None"

    def own(self, cure: str) -> Input:
        if self.owner is None:
            raise DeclarationError(f"it does not say which stream it is of; {cure}.")
        return self.builder.histories[self.owner.history]

    def find(self, name: str, role: str) -> Input:
        known = [*self.builder.histories, *self.builder.declared]
        if name not in known:
            where = " of this stream (a module's Table can read others)" if self.owner else ""
            raise DeclarationError(
                f"{role} names {name!r}, which is no history or table{where}{suggest(name, known)}"
            )
        if name in self.builder.histories:
            return self.builder.histories[name]
        table = self.builder.table(name)
        if not table.is_input:
            raise DeclarationError(
                f"{role} names {name!r}, from which no table can be kept; use a history, a State, "
                "Latest, Fold or Query, or read it in a View."
            )
        return Input(name, table.columns, table.streams, key=table.key)
