"""`GET /tables/...`. Routes follow the columns, which for some tables only PostgreSQL can tell."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

import psycopg
from fastapi import HTTPException, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic_core import to_json
from starlette.types import Scope

from inorder.api import listings
from inorder.api.access import Access
from inorder.api.backend import Backend
from inorder.api.listings import Listing
from inorder.api.pages import Page, Selection, read_page, reading
from inorder.api.problems import RefusedError, first_problem, invalid
from inorder.api.wire import json_object, json_response, parameter_type
from inorder.postgres.database import Database
from inorder.postgres.errors import NotMigratedError
from inorder.schemas import DeclarationError, InorderError
from inorder.schemas.columns import Column, Kind
from inorder.schemas.tables.base import BaseTable

PREFIX = "/tables/"
DEFAULT_LIMIT = 100
MAX_LIMIT = 1_000
DESCRIBE_TIMEOUT_S = 2.0

_TIME = parameter_type(Column("time", Kind.TIME))
_PAGING: dict[str, Any] = {
    "limit": (int, Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)),
    "after": (str, Field(None, description="The `next` of the page before.")),
}
_ORDER: dict[str, Any] = {"order": (Literal["asc", "desc"], "asc")}
_RANGE: dict[str, Any] = {
    "since": (_TIME, Field(None, description="Included.")),
    "until": (_TIME, Field(None, description="Excluded.")),
}
_CURSOR = TypeAdapter(tuple[list[str | None], Annotated[int, Field(ge=0, lt=2**62)]])
_BAD_CURSOR = "after: must be the `next` of an earlier page"


class Route:
    """All of a listing or, `by_key`, one key's part of it."""

    def __init__(
        self, table: str, name: str, listing: Listing, *, by_key: bool = False, ending: str = ""
    ) -> None:
        self.name, self.listing = name, listing
        columns = listing.key if by_key else ()
        self.key = {"key" if len(columns) == 1 else f"key_{n}": c for n, c in enumerate(columns, 1)}
        """By the names of the path's parameters."""
        self.ending = ending.split("/") if ending else []
        self.path = "/".join([PREFIX + table, *(f"{{{name}}}" for name in self.key), *self.ending])
        self.is_paged = not (by_key and listing.has_one_row_a_key)
        filterable = (c for c in listing.columns.values() if c.kind is not Kind.JSON)
        self._filters = {_filter_name(c): c for c in filterable if c not in columns}

    @cached_property
    def key_types(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(parameter_type(column)) for name, column in self.key.items()}

    @cached_property
    def query(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            f"filter_{number}": (list[parameter_type(column)], Field(None, alias=name))  # type: ignore[misc]
            for number, (name, column) in enumerate(self._filters.items())
        }
        fields |= (_RANGE if self.listing.time else {}) | _PAGING
        fields |= _ORDER if self.listing.order else {}
        config = ConfigDict(extra="forbid")  # a misspelt filter must not select everything
        return create_model(self.name, __config__=config, **fields)

    def matches(self, segments: list[str]) -> bool:
        count = len(self.key)
        return len(segments) >= count and all(segments[:count]) and segments[count:] == self.ending

    def selection(self, segments: list[str], query: str) -> Selection:
        equal = {}
        for (name, column), segment in zip(self.key.items(), segments, strict=False):
            try:
                text = unquote(segment, errors="strict")
                equal[column.name] = [self.key_types[name].validate_python(text)]
            except ValidationError as error:
                raise first_problem(error.errors(), name) from None
            except UnicodeError:
                raise invalid(f"{name}: is not UTF-8", name) from None
        return self._paged(equal, query) if self.is_paged else Selection(equal=equal, limit=1)

    def answer(self, page: Page) -> Response:
        if self.is_paged:
            cursor = page.next and base64.urlsafe_b64encode(page.next.encode()).rstrip(b"=")
            return json_response(json_object({"rows": page.json, "next": to_json(cursor).decode()}))
        for row in page.rows:
            return json_response(row)
        key = " and ".join(column.name for column in self.listing.key)
        raise RefusedError(404, f"{self.listing.name} has no row with that {key}.")

    def _paged(self, equal: dict[str, list[Any]], query: str) -> Selection:
        texts: dict[str, Any] = {}
        for name, text in parse_qsl(query, keep_blank_values=True):
            texts[name] = [*texts.get(name, ()), text] if name in self._filters else text
        try:
            given = vars(self.query.model_validate(texts))
        except ValidationError as error:
            raise first_problem(error.errors()) from None
        filters = zip(self._filters.values(), given.values(), strict=False)
        after, skip = (None, 0) if given["after"] is None else self._read_cursor(given["after"])
        return Selection(
            equal={column.name: values for column, values in filters if values} | equal,
            since=given.get("since"),
            until=given.get("until"),
            after=after,
            skip=skip,
            descending=given.get("order") == "desc",
            limit=given["limit"],
        )

    def _read_cursor(self, cursor: str) -> tuple[list[str | None], int]:
        with suppress(ValueError):
            after, skip = _CURSOR.validate_json(base64.urlsafe_b64decode(cursor + "=="))
            if len(after) == len(self.listing.order) and (self.listing.has_ties or not skip):
                return after, skip
        raise invalid(_BAD_CURSOR, "after")


class Reader:
    """Serves every history and table."""

    def __init__(self, backend: Backend, access: Access) -> None:
        self._backend, self._access, self._pipeline = backend, access, backend.streams
        self._routes = {
            stream.history: list(_routes(listings.of_history(stream)))
            for stream in self._pipeline.values()
        }

    async def get(self, scope: Scope) -> Response:
        """Goes by the path as it was sent, so that `%2F` stays inside a key."""
        self._access.check(dict(scope["headers"]), "read")
        name, *segments = scope["raw_path"].decode("latin-1").split("/")[2:] or [""]
        routes = await self._routes_of(unquote(name))
        route = next((route for route in routes if route.matches(segments)), None)
        if route is None:
            raise HTTPException(404)
        selection = route.selection(segments, scope["query_string"].decode("latin-1"))
        return route.answer(await self._backend.run(lambda db: _read(db, route.listing, selection)))

    async def known_routes(self) -> tuple[list[Route], list[str]]:
        """All routes that can be described now, and the tables that wait for PostgreSQL."""
        tables = self._pipeline.tables.values()
        if unknown := [t for t in tables if t.columns is None and t.name not in self._routes]:
            with suppress(InorderError):
                await self._backend.run(lambda db: self._learn_all(db, unknown), DESCRIBE_TIMEOUT_S)
        routes = {
            table.name: list(self._of(table, listings.of_table(self._pipeline, table, columns)))
            for table in tables
            if (columns := table.columns) and table.name not in self._routes
        } | self._routes
        missing = [table.name for table in tables if table.name not in routes]
        return [route for name in sorted(routes) for route in routes[name]], missing

    async def _routes_of(self, name: str) -> list[Route]:
        if name not in self._routes and (table := self._pipeline.tables.get(name)):
            await self._backend.run(lambda db: self._learn(db, table))
        return self._routes.get(name, [])

    def _learn(self, db: Database, table: BaseTable) -> None:
        with db.transaction():
            listing = listings.of_engine(db, self._pipeline, table)
        self._routes[table.name] = list(self._of(table, listing))

    def _learn_all(self, db: Database, tables: list[BaseTable]) -> None:
        for table in tables:
            with suppress(DeclarationError, NotMigratedError):
                self._learn(db, table)

    def _of(self, table: BaseTable, listing: Listing) -> Iterator[Route]:
        yield from _routes(listing)
        for stream in (self._pipeline[name] for name in table.streams):
            if fields := listings.key_fields(stream, table):
                name, ending = f"history_of_{table.name}", "history"
                if len(table.streams) > 1:
                    name, ending = f"{stream.history}_of_{table.name}", f"history/{stream.name}"
                events = listings.of_key(stream, fields)
                yield Route(table.name, name, events, by_key=True, ending=ending)


def _routes(listing: Listing) -> Iterator[Route]:
    yield Route(listing.name, f"list_{listing.name}", listing)
    if listing.key:
        yield Route(listing.name, f"get_{listing.name}", listing, by_key=True)


def _filter_name(column: Column) -> str:
    return f"{column.name}.eq" if column.name in _PAGING | _ORDER | _RANGE else column.name


def _read(db: Database, listing: Listing, selection: Selection) -> Page:
    with db.transaction(), reading(db, listing.name):
        try:
            return read_page(db, listing, selection)
        except psycopg.DataError:
            if selection.after:  # PostgreSQL is the first to read a cursor's values
                raise invalid(_BAD_CURSOR, "after") from None
            raise
