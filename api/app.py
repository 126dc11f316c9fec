"""Puts the routes together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response

from inorder.api import dashboard, reads
from inorder.api.access import Access, LocalOnly, may_read
from inorder.api.applying import database_time
from inorder.api.backend import Backend
from inorder.api.openapi import Description
from inorder.api.problems import answer_problems
from inorder.api.wire import json_response
from inorder.api.writes import Writer, WriteRoutes
from inorder.schemas import Settings

READY_TIMEOUT_S = 2.0


def create_app(settings: Settings, access: Access | None = None) -> FastAPI:
    """An ASGI application that keeps no state, so any number can serve one pipeline."""
    backend, access = Backend(settings), access or Access()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await backend.close()

    # FastAPI's documentation pages load their scripts from other sites, so they are left out.
    app = FastAPI(
        title="inorder",
        version="1",
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
    )
    app.state.access = access
    answer_problems(app)
    _add_streams(app, backend, access)
    _add_probes(app, backend)
    dashboard.mount(app, backend)
    if access.is_open:
        app.add_middleware(LocalOnly)  # last, which makes it the first to see a request
    return app


def _add_streams(app: FastAPI, backend: Backend, access: Access) -> None:
    described = Description(needs_tokens=not access.is_open)
    writers = {
        f"/streams/{name}/events": Writer(backend, access, stream)
        for name, stream in backend.streams.items()
        if stream.format is None  # inorder only reads the Schema Registry formats
    }
    for path, writer in writers.items():
        described.add_write(path, writer)
    app.add_middleware(reads.EncodedKeys)
    app.add_middleware(WriteRoutes, writers)
    for stream in backend.streams.values():
        for route in reads.routes(backend, stream):
            app.get(route.path, dependencies=[Depends(may_read)], **described.of_read(route))(
                route.endpoint
            )

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> Response:
        access.check(dict(request.headers.raw), "either")
        return json_response(described.complete(app.openapi()))


def _add_probes(app: FastAPI, backend: Backend) -> None:
    @app.get("/healthz", include_in_schema=False)
    async def healthz() -> Response:
        return json_response({"alive": True})

    @app.get("/readyz", include_in_schema=False)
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
