"""Decodes records as a processor would, with no Kafka."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas.values import from_stored

TEN = datetime(2026, 6, 1, 10, tzinfo=UTC)
TEN_MS = 1_780_308_000_000


def record(value, key=None, **headers):
    """A value, a key and headers. Values other than bytes and None are written as JSON."""
    raw = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    pairs = [(name, v.encode() if isinstance(v, str) else v) for name, v in headers.items()]
    return raw, key.encode() if isinstance(key, str) else key, pairs or None


def records(given, timestamp_ms=TEN_MS + 3_600_000, first=0):
    values, keys, headers = zip(*(r if type(r) is tuple else record(r) for r in given), strict=True)
    return Records.of(
        "source",
        values,
        partitions=[0] * len(values),
        offsets=range(first, first + len(values)),
        timestamps_ms=[timestamp_ms] * len(values),
        keys=keys,
        headers=headers,
    )


def decode(stream, *given, decoder=None, **options):
    """The events as dicts, the reasons of the dead letters, and how many were skipped."""
    decoded = (decoder or Decoder(stream)).decode(records(given, **options))
    columns = {
        name: from_stored(column.kind, decoded.events[name].to_list())
        for name, column in stream.columns.items()
    }
    events = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return events, decoded.rejects["reason"].to_list(), decoded.skipped


def column(stream, name, *given, **options):
    """One column of records that must all be valid."""
    events, reasons, _ = decode(stream, *given, **options)
    assert reasons == []
    return [event[name] for event in events]


def reason(stream, given, **options):
    (why,) = decode(stream, given, **options)[1]
    return why


class Registry(ThreadingHTTPServer):
    """The calls of a Schema Registry that registering and reading need."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.outage, self.refused, self.asked = [], None, 0, []

    def add(self, schema, **more):
        """Gives the frame for its records."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        self.schemas.append({"schema": text, **more})
        return b"\0" + len(self.schemas).to_bytes(4)


class RegistryHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(200, {"id": len(self.server.schemas)})

    def do_GET(self):
        kind, _, number = urlsplit(self.path).path.rpartition("/")
        self.server.asked.append(self.path)
        if self.server.outage and self.server.outage(self) is not False:
            self.server.refused += 1
        elif kind == "/schemas/guids":
            self.answer(200, self.server.schemas[int(number[-8:], 16) - 1])
        elif kind.endswith("/versions"):  # a subject's versions are the schemas' IDs
            about = {"id": int(number), "version": int(number), "subject": kind.split("/")[2]}
            self.answer(200, self.server.schemas[int(number) - 1] | about)
        elif kind == "/schemas/ids" and 0 < int(number) <= len(self.server.schemas):
            self.answer(200, self.server.schemas[int(number) - 1])
        else:
            code = 40403 if kind == "/schemas/ids" else 404
            self.answer(404, {"error_code": code, "message": "no"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if isinstance(body, dict) else body)

    def log_message(self, *_):
        pass


@contextmanager
def running_registry():
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
