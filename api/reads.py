"""`GET /tables/...`. Each relation has routes of its own, so that OpenAPI knows its columns."""

import base64
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote

from fastapi import Path, Query, Response
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, create_model
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from inorder.api.backend import Backend
from inorder.api.listings import Listing, Row, Selection, listings, timeline
from inorder.api.problems import RefusedError, invalid
from inorder.api.wire import json_response, parameter_type
from inorder.postgres.database import Database
from inorder.schemas import Stream
from inorder.schemas.columns import Column, Kind

DEFAULT_LIMIT = 100
MAX_LIMIT = 1_000

_TIME = parameter_type(Column("time", Kind.TIME))
_PAGING: dict[str, Any] = {
    "limit": (int, Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)),
    "after": (str, Field(None, description="The `next` of the page before.")),
    "order": (Literal["asc", "desc"], "asc"),
}
_RANGE: dict[str, Any] = {
    "since": (_TIME, Field(None, description="Included.")),
    "until": (_TIME, Field(None, description="Excluded.")),
}


class Route(NamedTuple):
    path: str
    name: str
    listing: Listing
    endpoint: Callable[..., Any]
    is_paged: bool


class EncodedKeys:
    """Routes `/tables` by the path as it was sent, so that `%2F` stays inside a key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("/tables/"):
            scope = {**scope, "path": scope["raw_path"].decode()}
        await self._app(scope, receive, send)


def routes(backend: Backend, stream: Stream[Any]) -> Iterator[Route]:
    for name, listing in listings(stream).items():
        path = f"/tables/{name}"
        yield Route(path, f"list_{name}", listing, _all(backend, listing), True)
        if not listing.key:
            continue
        read, is_paged = (_row, False) if listing.has_one_row_a_key else (_of_key, True)
        yield Route(path + "/{key}", f"get_{name}", listing, read(backend, listing), is_paged)
        table = stream.pipeline.tables.get(name)
        if table and table.keyed_by.get(stream.history) == table.key:
            events = timeline(stream, listing.key)
            history = _of_key(backend, events)
            yield Route(path + "/{key}/history", f"history_of_{name}", events, history, True)


def _all(backend: Backend, listing: Listing) -> Callable[..., Any]:
    pager = _Pager(backend, listing)

    async def page(query: Annotated[pager.query, Query()]) -> Response:  # type: ignore[name-defined]
        return await pager.page(query, {})

    return page


def _of_key(backend: Backend, listing: Listing) -> Callable[..., Any]:
    pager, (name, key_type) = _Pager(backend, listing, of_key=True), _key(listing)

    async def page(key: key_type, query: Annotated[pager.query, Query()]) -> Response:  # type: ignore[name-defined, valid-type]
        return await pager.page(query, {name: [key]})

    return page


def _row(backend: Backend, listing: Listing) -> Callable[..., Any]:
    name, key_type = _key(listing)

    async def row(key: key_type) -> Response:  # type: ignore[valid-type]
        for found in await _select(backend, listing, Selection({name: [key]})):
            return json_response(found)
        raise RefusedError(404, f"{listing.name} has no row with that {name}.")

    return row


def _key(listing: Listing) -> tuple[str, Any]:
    assert listing.key
    decoded = BeforeValidator(lambda text: unquote(text, errors="strict"))
    described = Path(description=f"The `{listing.key.name}`.")
    return listing.key.name, Annotated[parameter_type(listing.key), decoded, described]


class _Pager:
    def __init__(self, backend: Backend, listing: Listing, *, of_key: bool = False) -> None:
        self._backend, self._listing = backend, listing
        fixed = listing.key.name if of_key and listing.key else None
        columns = [
            c for c in listing.columns.values() if c.kind is not Kind.JSON and c.name != fixed
        ]
        self._filters = {f"filter_{number}": column for number, column in enumerate(columns)}
        filters: dict[str, Any] = {
            field: (list[parameter_type(column)], Field([], alias=_filter_name(column)))  # type: ignore[misc]
            for field, column in self._filters.items()
        }
        self.query = create_model(
            listing.name,
            __config__=ConfigDict(extra="forbid"),  # a misspelt filter must not select everything
            **filters | (_RANGE if listing.time else {}) | _PAGING,
        )
        types = (
            parameter_type(c) | None if c.optional else parameter_type(c) for c in listing.order
        )
        self._position: TypeAdapter[Any] = TypeAdapter(tuple[*types])  # type: ignore[valid-type]

    async def page(self, query: Any, equal: dict[str, list[Any]]) -> Response:
        given = vars(query)
        selection = Selection(
            {c.name: given[field] for field, c in self._filters.items() if given[field]} | equal,
            since=given.get("since"),
            until=given.get("until"),
            after=None if query.after is None else self._read_cursor(query.after),
            descending=query.order == "desc",
            limit=query.limit + 1,
        )
        rows = await _select(self._backend, self._listing, selection)
        cursor = self._cursor(rows[query.limit - 1]) if len(rows) > query.limit else None
        return json_response({"rows": rows[: query.limit], "next": cursor})

    def _cursor(self, last: Row) -> str:
        position = to_json([last[column.name] for column in self._listing.order])
        return base64.urlsafe_b64encode(position).decode().rstrip("=")

    def _read_cursor(self, cursor: str) -> Any:
        try:
            return self._position.validate_json(base64.urlsafe_b64decode(cursor + "=="))
        except ValueError:
            raise invalid("after: must be the `next` of an earlier page", "after") from None


def _filter_name(column: Column) -> str:
    return f"{column.name}.eq" if column.name in _PAGING | _RANGE else column.name


async def _select(backend: Backend, listing: Listing, selection: Selection) -> list[Row]:
    def work(db: Database) -> list[Row]:
        with db.transaction():
            return listing.select(db, selection)

    return await backend.run(work)
