"""Tables that a user's SELECT defines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from inorder.schemas.columns import GROUPABLE, Column, Columns, find
from inorder.schemas.errors import DeclarationError
from inorder.schemas.tables.base import (
    BaseTable,
    Declaration,
    Description,
    Fields,
    Inheritance,
    Inputs,
    OtherColumn,
    field_names,
)

_PER = 'per maps each input to its key, as in per={"orders_history": "order_id"}.'


@dataclass(frozen=True, eq=False, kw_only=True)
class Query(Declaration):
    """A table of the rows that a SELECT gives for each key, from that key's input rows alone."""

    per: Mapping[str, Fields]
    """For each history or table that it reads, the key's columns there. The first names them."""
    sql: str

    def build(self, name: str, inputs: Inputs) -> "QueryTable":
        if not (isinstance(self.per, Mapping) and self.per):
            raise DeclarationError(_PER)
        per = {source: field_names(key, "a key in per") for source, key in self.per.items()}
        if not all(isinstance(source, str) and key for source, key in per.items()):
            raise DeclarationError(_PER)
        sources = tuple(inputs.find(source, "per") for source in per)
        table = QueryTable(name=name, inputs=sources, per=per, sql=_select(self.sql))
        if known := {source.name: source.columns for source in sources if source.columns}:
            table.key_columns(known)
        return table


@dataclass(frozen=True, eq=False)
class View(Declaration):
    """A plain view, for what is cheap to read from other tables. It may read anything."""

    sql: str

    def build(self, name: str, inputs: Inputs) -> "ViewTable":
        if self.indexes:
            raise DeclarationError("a View stores no rows; give indexes to the tables it reads.")
        return ViewTable(name=name, inputs=(), sql=_select(self.sql))


@dataclass(frozen=True, eq=False, kw_only=True)
class _SqlTable(BaseTable):
    sql: str

    @property
    def columns(self) -> None:
        return None

    @property
    def unique(self) -> None:
        return None

    @property
    def needs_sql(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class QueryTable(_SqlTable):
    per: Mapping[str, tuple[str, ...]]

    is_input = has_anomalies = True

    @property
    def key(self) -> tuple[str, ...]:
        return self.per[self.inputs[0].name]

    @property
    def lookups(self) -> Mapping[str, tuple[str, ...]]:
        return self.per

    def key_columns(self, inputs: Mapping[str, Columns]) -> list[Column]:
        """The key in the first of these inputs. Raises `DeclarationError` unless all agree."""
        keys = {
            source: [_key_column(columns, name, source) for name in self.per[source]]
            for source, columns in inputs.items()
        }
        kinds = {source: ", ".join(column.kind for column in key) for source, key in keys.items()}
        if len(set(kinds.values())) > 1:
            found = " but ".join(f"({kind}) in {source}" for source, kind in kinds.items())
            raise DeclarationError(f"its key is {found}; give it the same types in every input.")
        return next(iter(keys.values()))

    def describe(self) -> Description:
        orders = {s.name: [c.name for c in s.stream.full_order] for s in self.inputs if s.stream}
        return {"kind": "query", "per": self.per, "key": self.key, "sql": self.sql, "order": orders}

    def inherit(self, old: Description) -> Inheritance:
        """No history is pruned while a query reads it, so only a further one can lack events."""
        is_new = self.description["order"].keys() - old["order"].keys()
        return Inheritance() if is_new else Inheritance(loss=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewTable(_SqlTable):
    @property
    def key(self) -> tuple[str, ...]:
        return ()

    @property
    def is_quick_by_key(self) -> bool:
        return False

    def describe(self) -> Description:
        return {"kind": "view", "sql": self.sql}


def _select(sql: object) -> str:
    """Without a final semicolon, since it becomes a subquery."""
    if not isinstance(sql, str) or not (text := sql.strip().rstrip("; \t\r\n")):
        raise DeclarationError(f"its SQL is {sql!r}; give one SELECT, as text.")
    return text


def _key_column(columns: Columns, name: str, source: str) -> Column:
    role = f"per[{source!r}]"
    if isinstance(other := columns.get(name), OtherColumn):
        raise DeclarationError(
            f"{role} cannot use {name!r}, which is {other.type}; "
            f"cast it to one of {', '.join(sorted(GROUPABLE))}."
        )
    return replace(find(columns, name, role, GROUPABLE), optional=False)
