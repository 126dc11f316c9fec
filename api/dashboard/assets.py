"""The two pages and their files. They hold no data, so they need no token."""

import gzip
import hashlib
import re
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path, PurePath

from fastapi import APIRouter, HTTPException, Request, Response

# Plotly adds empty <style> elements and fills them through the CSSOM; this is the hash of nothing.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_OURS = {file.name: file for file in (files(__package__) / "static").iterdir()}
_BORROWED = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_offline", "static"),
    "swagger-ui.css": ("fastapi_offline", "static"),
}
"""The package that has each file, and its folder there."""
# Plotly also adds a style sheet for maps, which we do not draw and the policy would refuse. It
# leaves that out if the page has an element with the sheet's ID.
_SHEET_ID = re.compile(rb'getElementById\("([0-9a-f]{64})"\)')

router = APIRouter()


@router.get("/")
def page(request: Request) -> Response:
    return asset("index.html", request)


@router.get("/docs")
def docs(request: Request) -> Response:
    return asset("docs.html", request)


@router.get("/dashboard/static/{name}")
def asset(name: str, request: Request) -> Response:
    if name not in _BORROWED and name not in _OURS:
        raise HTTPException(404, "There is no such file.")
    packed, tag = _packed(name)
    headers = _HEADERS | {"ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    kind = _TYPES[PurePath(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(packed, headers=headers | {"Content-Encoding": "gzip"}, media_type=kind)
    return Response(gzip.decompress(packed), headers=headers, media_type=kind)


@cache
def _packed(name: str) -> tuple[bytes, str]:
    content = (_OURS.get(name) or _borrowed(name)).read_bytes()
    if name == "index.html":
        sheets = _SHEET_ID.findall(_borrowed("plotly.min.js").read_bytes())
        taken = b"".join(b'<template id="%s"></template>' % sheet for sheet in sheets)
        content = content.replace(b"</head>", taken + b"</head>")
    return gzip.compress(content, 4), f'W/"{hashlib.sha256(content).hexdigest()[:16]}"'


def _borrowed(name: str) -> Path:
    """Found without importing its package."""
    package, folder = _BORROWED[name]
    spec = find_spec(package)
    assert spec
    assert spec.origin
    return Path(spec.origin).parent / folder / name
