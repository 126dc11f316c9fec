"""Opens a file, and hands it to the reader for its format."""

import codecs
import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Any

from inorder.producers.files import dumps
from inorder.producers.files.columns import Headings
from inorder.producers.files.delimited import read_delimited
from inorder.producers.files.dialects import DIALECTS
from inorder.producers.files.jsons import read_json, read_json_lines, with_times, without_tombstones
from inorder.producers.files.parquet import read_parquet
from inorder.producers.files.reading import Chunk, Findings, Options
from inorder.producers.files.times import TimeReader
from inorder.schemas.errors import InorderError
from inorder.schemas.stream import Stream

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file itself, or a temporary copy of a pipe."""
    if file.seekable() and not file.tell():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def read(
    file: IO[bytes], name: str, stream: Stream[Any], options: Options, findings: Findings
) -> Generator[Chunk, None, None]:
    """The rows of a seekable file, in bounded batches."""
    encoding = options.encoding or "utf-8"
    try:
        content: Any = gzip.GzipFile(fileobj=file) if _start(file).startswith(_GZIP) else file
        start = _start(content)
        if start.startswith(_WORKBOOKS):
            raise InorderError("it is a workbook or an archive; save the sheet as CSV.")
        if options.format == "parquet" or (start == _PARQUET and not options.format):
            yield from read_parquet(content, Headings(stream, options), options, findings)
            return
        text = io.TextIOWrapper(content, _codec(encoding), newline="")
        try:
            headings = Headings(stream, options)
            suffix = PurePath(name.lower().removesuffix(".gz")).suffix
            kind = options.format or _format_of(text, suffix, headings)
            if kind == "dump" and (stream.origins or not stream.time_fields):
                raise InorderError(
                    "only the values of a dump are read, but this stream also reads a key, a "
                    "header or a timestamp; copy the topic with a Kafka client, or put every "
                    "field into the values and pass --format jsonl."
                )
            if kind in DIALECTS:
                yield from read_delimited(text, headings, options, findings)
            else:
                yield from _read_records(text, kind, headings, options, findings)
        finally:
            text.detach()  # the file is the caller's to close
    except UnicodeError:
        raise InorderError(
            f"it is not {encoding} text; name its encoding, such as "
            "--encoding cp1252 (Excel's plain CSV), cp932 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InorderError(f"it is damaged or cut short ({error}).") from None


def _read_records(
    text: IO[str], kind: str, headings: Headings, options: Options, findings: Findings
) -> Iterator[Chunk]:
    options.refuse("JSON", "columns", "decimal", "nulls", "verbatim")
    times = [TimeReader(target, options, findings) for target in headings.times]
    for batch in read_json(text) if kind == "json" else read_json_lines(text):
        values = dumps.values_of(batch, headings) if kind == "dump" else batch
        yield with_times(without_tombstones(values, findings), times, options)


def _start(file: IO[bytes]) -> bytes:
    start = file.read(4)
    file.seek(0)
    return start


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)  # also refuses codecs that are not for text
    except LookupError:
        raise InorderError(f"there is no encoding {encoding!r}; try cp1252 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _format_of(text: IO[str], suffix: str, headings: Headings) -> str:
    if suffix in (".csv", ".tsv"):
        return "csv"
    start = text.read(1 << 16).lstrip()
    text.seek(0)
    if dumps.is_dump(start, headings):
        return "dump"
    if start.startswith("{") and start.split("\n")[0].rstrip().endswith("}"):
        return "jsonl"
    if suffix in (".jsonl", ".ndjson") and not start.startswith(("[", "{\n", "{\r")):
        return "jsonl"
    return "json" if suffix == ".json" or start.startswith(("[", "{")) else "csv"
