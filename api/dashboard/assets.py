"""The page and its files. They hold no data, so they need no token."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path, PurePath

from fastapi import APIRouter, HTTPException, Request, Response

# Plotly adds empty <style> elements and fills them through the CSSOM; this is the hash of nothing.
# The policy does refuse the style sheet of its maps, which we do not draw.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self'; "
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
_PLOTLY = "plotly.min.js"
_OURS = {file.name: file for file in (files(__package__) / "static").iterdir()}

router = APIRouter()


@router.get("/")
def page(request: Request) -> Response:
    return asset("index.html", request)


@router.get("/dashboard/static/{name}")
def asset(name: str, request: Request) -> Response:
    if name != _PLOTLY and name not in _OURS:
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
    content = (_OURS.get(name) or _plotly()).read_bytes()
    return gzip.compress(content, 4), f'W/"{hashlib.sha256(content).hexdigest()[:16]}"'


def _plotly() -> Path:
    """The bundle in Plotly's own package, found without importing that."""
    spec = find_spec("plotly")
    assert spec
    assert spec.origin
    return Path(spec.origin).parent / "package_data" / _PLOTLY
