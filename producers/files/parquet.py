"""Reads Parquet."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from inorder.producers.files import columns
from inorder.producers.files.cells import embedded
from inorder.producers.files.columns import Headings, as_json
from inorder.producers.files.reading import BATCH_ROWS, Chunk, Findings, Options
from inorder.producers.files.times import TimeReader
from inorder.schemas.columns import Kind
from inorder.schemas.errors import InorderError


def read_parquet(
    file: IO[bytes], headings: Headings, options: Options, findings: Findings
) -> Iterator[Chunk]:
    options.refuse("Parquet", "encoding", "decimal", "nulls", "verbatim")
    findings.unit = "row"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.parquet")  # given a file object, Polars holds all of it
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            schema = pl.scan_parquet(path, glob=False).collect_schema()
            names = schema.names()
            targets = headings.match(names, findings)
            if not targets:
                raise InorderError(f"no column is a field; they are {columns.listed(names)}.")
            wanted = {names[n]: _int96_in_utc(path, names[n], schema[names[n]]) for n in targets}
            first = 1
            for frame in _scan(path, wanted).collect_batches(chunk_size=BATCH_ROWS):
                problems: dict[int, str] = {}
                fields = {
                    target: _json(values, TimeReader(target, options, findings), problems)
                    for target, values in zip(targets.values(), frame, strict=True)
                }
                yield Chunk(columns.records(fields), range(first, first + len(frame)), problems)
                first += len(frame)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InorderError(f"it cannot be read ({str(error).splitlines()[0]}).") from None


def _scan(path: Path, schema: dict[str, Any]) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, schema=schema, extra_columns="ignore")


def _int96_in_utc(path: Path, name: str, dtype: Any) -> Any:
    """The type as which to read a column. Spark writes instants as INT96, which names no zone.

    Polars reads those as local times that end in 2262. It does not say which columns they are,
    but they are the only local times that it agrees to read as UTC.
    """
    if (instants := _in_utc(dtype)) == dtype:
        return dtype
    try:
        _scan(path, {name: instants}).head(1).collect()
    except pl.exceptions.SchemaError:
        return dtype
    return instants


def _in_utc(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _in_utc(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_in_utc(dtype.inner))
    is_local = isinstance(dtype, pl.Datetime) and not dtype.time_zone
    return pl.Datetime("us", "UTC") if is_local else dtype


def _json(values: pl.Series, times: TimeReader, problems: dict[int, str]) -> pl.Series:
    kind, dtype = times.target.column.kind, values.dtype
    if dtype.base_type() in (pl.Binary, pl.Extension):
        values = values.ext.storage() if dtype != pl.Binary else values
        values = values.bin.encode("hex") if kind is Kind.UUID else values.cast(pl.String)
    if kind in (Kind.TIME, Kind.DATE):
        return times.json(_time_text(values), problems)
    if kind is Kind.JSON and values.dtype == pl.String:
        return embedded(values)
    if dtype.is_float():  # JSON has no NaN, and a null in its place would pass unnoticed
        return as_json(values).zip_with(values.is_finite(), as_json(values.cast(pl.String)))
    return as_json(values)


def _time_text(values: pl.Series) -> pl.Series:
    if not isinstance(values.dtype, pl.Datetime):
        return values.cast(pl.String)
    return values.dt.to_string("%FT%T%.6f" + ("%:z" if values.dtype.time_zone else ""))
