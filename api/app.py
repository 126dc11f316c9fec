"""Puts the routes together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from inorder.api import dashboard, reads
from inorder.api.access import Access, LocalOnly
from inorder.api.applying import database_time
from inorder.api.backend import Backend
from inorder.api.openapi import describe
from inorder.api.problems import FORESEEN, answer, answer_problems
from inorder.api.wire import json_response
from inorder.api.writes import Writer
from inorder.schemas import Settings

READY_TIMEOUT_S = 2.0


def create_app(settings: Settings, access: Access | None = None) -> FastAPI:
    """An ASGI application that keeps no state, so any number can serve one pipeline."""
    backend, access = Backend(settings), access or Access()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await backend.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.state.access = access
    answer_problems(app)
    _add_streams(app, backend, access)
    _add_probes(app, backend)
    dashboard.mount(app, backend)
    if access.is_open:
        app.add_middleware(LocalOnly)  # last, which makes it the first to see a request
    return app


class _DataRoutes:
    """Answers ahead of FastAPI's routing, which costs more than all else that one event needs."""

    def __init__(self, app: ASGIApp, writers: Mapping[str, Writer], reader: reads.Reader) -> None:
        self._app, self._writers, self._reader = app, writers, reader

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if (writer := self._writers.get(path)) is None and not path.startswith(reads.PREFIX):
            return await self._app(scope, receive, send)
        try:
            if scope.get("method") != (method := "POST" if writer else "GET"):
                raise HTTPException(405, headers={"Allow": method})
            response = await (writer.post(scope, receive) if writer else self._reader.get(scope))
        except FORESEEN as error:
            response = answer(error)
        return await response(scope, receive, send)


def _add_streams(app: FastAPI, backend: Backend, access: Access) -> None:
    reader = reads.Reader(backend, access)
    writers = {
        f"/streams/{name}/events": Writer(backend, access, stream)
        for name, stream in backend.streams.items()
    }
    app.add_middleware(_DataRoutes, writers, reader)

    @app.get("/openapi.json")
    async def openapi(request: Request) -> Response:
        access.check(dict(request.headers.raw), "either")
        routes, missing = await reader.known_routes()
        return json_response(describe(writers, routes, missing, needs_tokens=not access.is_open))


def _add_probes(app: FastAPI, backend: Backend) -> None:
    @app.get("/healthz")
    async def healthz() -> Response:
        return json_response({"alive": True})

    @app.get("/readyz")
    async def readyz() -> Response:
        """Kafka alone decides, so that writes go on while PostgreSQL is down."""
        *topics, clock = await asyncio.gather(
            *(backend.topic_id(stream, READY_TIMEOUT_S) for stream in backend.streams.values()),
            backend.run(database_time, READY_TIMEOUT_S),
            return_exceptions=True,
        )
        kafka = all(isinstance(topic_id, str) for topic_id in topics)
        found = {"kafka": kafka, "database": not isinstance(clock, BaseException)}
        return json_response(found, 200 if kafka else 503)
