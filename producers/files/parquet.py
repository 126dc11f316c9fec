"""Reads Parquet."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from inorder.producers.files import columns
from inorder.producers.files.cells import Cells, embedded
from inorder.producers.files.columns import Headings, Target, as_json
from inorder.producers.files.reading import BATCH_ROWS, Batch, Findings, Options
from inorder.schemas.columns import Kind
from inorder.schemas.errors import InorderError
from inorder.schemas.stream import Stream


def read_parquet(
    file: IO[bytes], stream: Stream[Any], options: Options, findings: Findings
) -> Iterator[Batch]:
    findings.unit = "row"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.parquet")  # given a file object, Polars holds all of it
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            table = pl.scan_parquet(path, glob=False)
            names = table.collect_schema().names()
            targets = Headings(stream, options).match(names, findings)
            if not targets:
                raise InorderError(f"no column is a field; they are {columns.listed(names)}.")
            first = 1
            for frame in table.select(pl.nth(*targets)).collect_batches(chunk_size=BATCH_ROWS):
                problems: dict[int, str] = {}
                fields = [
                    (target, _json(values, target, options, problems))
                    for target, values in zip(targets.values(), frame, strict=True)
                ]
                yield Batch(columns.records(fields), range(first, first + len(frame)), problems)
                first += len(frame)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InorderError(f"it cannot be read ({str(error).splitlines()[0]}).") from None


def _json(
    values: pl.Series, target: Target, options: Options, problems: dict[int, str]
) -> pl.Series:
    kind, dtype = target.column.kind, values.dtype
    if dtype.base_type() in (pl.Binary, pl.Extension):
        values = values.ext.storage() if dtype != pl.Binary else values
        values = values.bin.encode("hex") if kind is Kind.UUID else values.cast(pl.String)
    if kind in (Kind.TIME, Kind.DATE):
        return as_json(Cells(target, options, problems).times(_time_text(values)))
    if kind is Kind.JSON and values.dtype == pl.String:
        return embedded(values)
    if dtype.is_float():  # JSON has no NaN, and a null in its place would pass unnoticed
        return as_json(values).zip_with(values.is_finite(), as_json(values.cast(pl.String)))
    return as_json(values)


def _time_text(values: pl.Series) -> pl.Series:
    if not isinstance(values.dtype, pl.Datetime):
        return values.cast(pl.String)
    return values.dt.to_string("%FT%T%.6f" + ("%:z" if values.dtype.time_zone else ""))
