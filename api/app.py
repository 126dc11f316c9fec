"""Puts the routes together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from inorder.api.access import Access
from inorder.api.backend import Backend
from inorder.schemas import InorderError, Settings


def create_app(settings: Settings, access: Access | None = None) -> FastAPI:
    backend = Backend(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        backend.close()

    app = FastAPI(title="inorder", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.access = access or Access()

    @app.exception_handler(InorderError)
    async def unavailable(_: Request, error: InorderError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})

    return app
