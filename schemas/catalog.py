"""Finds the streams that a pipeline runs."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from inorder.schemas.columns import suggest
from inorder.schemas.errors import DeclarationError, InorderError
from inorder.schemas.pipeline import Pipeline
from inorder.schemas.stream import Stream
from inorder.schemas.tables.base import Table

Streams = Mapping[str, Stream[Any]]


@cache
def load_streams(source: str = "") -> Pipeline:
    """The `Stream` and `Table` objects of a module or `.py` file. By default, the bundled ones."""
    module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
    found = list(dict.fromkeys(v for v in vars(module).values() if isinstance(v, Stream)))
    if not found:
        raise DeclarationError(f"{source} declares no Stream; `inorder init` writes an example.")
    return Pipeline(found, dict.fromkeys(v for v in vars(module).values() if isinstance(v, Table)))


def find_stream(streams: Streams, name: str) -> Stream[Any]:
    if name not in streams:
        raise InorderError(f"There is no stream {name!r}{suggest(name, streams)}")
    return streams[name]


def _import(name: str) -> ModuleType:
    if name:
        sys.path.append(str(Path.cwd()))  # a console script does not look there by itself
    try:
        return importlib.import_module(name or "inorder.schemas.bundled")
    except ModuleNotFoundError as error:
        raise DeclarationError(f"INORDER_STREAMS={name} cannot be imported: {error}.") from None


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"inorder_streams_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise DeclarationError(f"INORDER_STREAMS names {path.resolve()}, which does not exist.")
    sys.path.append(str(path.resolve().parent))  # the file may import its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
