"""The dashboard, and the Prometheus metrics that share its readings."""

from fastapi import FastAPI

from inorder.api.backend import Backend
from inorder.api.dashboard import assets, routes


def mount(app: FastAPI, backend: Backend) -> None:
    """Add the pages `/` and `/docs`, their files and data under `/dashboard/`, and `/metrics`."""
    app.include_router(assets.router)
    app.include_router(routes.build(backend))
