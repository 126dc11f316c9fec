"""The bundled workload, with its records in each form that inorder reads."""

import io
import json
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product
from typing import Any

import fastavro
import polars as pl

from .bundled import BUNDLED
from .messages import TEXT_FIELDS, message_class
from .model import Events, Workload, as_json, declared

FRAMED = list(product(["AVRO", "JSON", "PROTOBUF"], TEXT_FIELDS))
"""The registry's schemas, whose IDs count from 1."""
_ID, _TIME = pl.col("event_id"), pl.col("event_time")
_ISO = _TIME.dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
_DATA = pl.struct(pl.exclude("event_id", "event_time"))
_LSN = (_ID.str.tail(12) + _ID.str.slice(20, 3)).str.to_integer(base=16)
_ROW_KEY = {"reservations": "reservation_id", "friend-calls": "caller_id"}


def _union(stream: str, events: pl.DataFrame) -> pl.DataFrame:
    medium = (_ID.hash() % 2).replace_strict({0: "voice", 1: "video"})
    return as_json(events if stream == "reservations" else events.with_columns(medium=medium))


def _headers(stream: str, events: pl.DataFrame) -> pl.DataFrame:
    headers = {"id": "event_id"} | ({} if stream == "reservations" else {"caller": "caller_id"})
    return as_json(events.drop("event_id", _ROW_KEY[stream])).hstack(events.select(**headers))


def _cloudevents(stream: str, events: pl.DataFrame) -> pl.DataFrame:
    """Reservations are in structured mode, and calls in binary mode."""
    about = {"specversion": pl.lit("1.0"), "source": pl.lit("/app"), "type": pl.lit(stream)}
    about |= {"id": _ID, "time": _ISO}
    if stream == "reservations":
        return as_json(events.select(**about, data=_DATA))
    headers = {f"ce_{name}": value for name, value in about.items()}
    return events.select(value=_DATA.struct.json_encode(), **headers)


def _debezium(stream: str, events: pl.DataFrame) -> pl.DataFrame:
    """Updates in the envelope of the PostgreSQL connector, without its schema."""
    ms = _TIME.dt.epoch("ms")
    times = {"ts_ms": ms, "ts_us": ms * 1_000, "ts_ns": ms * 1_000_000}
    about = {"version": "3.3.0.Final", "connector": "postgresql", "name": "app", "db": "app"}
    about |= {"snapshot": "false", "schema": "public", "table": stream}
    parts = {n: pl.lit(v) for n, v in about.items()} | times | {"txId": ms, "lsn": _LSN}
    source = pl.struct(part.alias(name) for name, part in parts.items())
    return as_json(events.select(before=None, after=_DATA, source=source, op=pl.lit("u"), **times))


def _avro_schema(stream: str) -> dict[str, Any]:
    fields: list[dict[str, Any]] = [
        {"name": name, "type": ["null", "string"] if name == "reservation_id" else "string"}
        for name in TEXT_FIELDS[stream]
    ]
    time = {"name": "event_time", "type": {"type": "long", "logicalType": "timestamp-millis"}}
    return {"type": "record", "name": "Event", "fields": [*fields, time]}


def _framed(kind: str, stream: str, events: pl.DataFrame) -> pl.DataFrame:
    frame = b"\0" + (FRAMED.index((kind, stream)) + 1).to_bytes(4)
    schema = fastavro.parse_schema(_avro_schema(stream))

    def avro(event: dict[str, Any]) -> bytes:
        fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
        return body.getvalue()

    def protobuf(event: dict[str, Any]) -> bytes:
        return b"\0" + bytes(message_class(stream)(**event).SerializeToString())

    if kind == "JSON":
        bodies = as_json(events)["value"].cast(pl.Binary).to_list()
    else:
        bodies = list(map(avro if kind == "AVRO" else protobuf, events.iter_rows(named=True)))
    return pl.DataFrame({"value": [frame + body for body in bodies]})


def _case(
    name: str,
    encode: Callable[[str, pl.DataFrame], pl.DataFrame],
    stored_id: Callable[[str], pl.Expr] = lambda _: _ID,
) -> Workload:
    def as_stored(events: Events) -> Events:
        return {s: rows.with_columns(event_id=stored_id(s)) for s, rows in events.items()}

    return Workload(
        name,
        [replace(topic, encode=partial(encode, topic.stream)) for topic in BUNDLED.topics],
        lambda events, horizon: BUNDLED.oracle(as_stored(events), horizon),
        declared("formats", name),
    )


def _change_id(stream: str) -> pl.Expr:
    return pl.format("{}|u|{}", _LSN.cast(pl.String).str.zfill(20), _ROW_KEY[stream])


FORMATS = [
    _case("unions", _union),
    _case("headers", _headers),
    _case("cloudevents", _cloudevents, lambda _: "/app|" + _ID),
    _case("debezium", _debezium, _change_id),
    _case("avro", partial(_framed, "AVRO")),
    _case("protobuf", partial(_framed, "PROTOBUF")),
    _case("json-schema", partial(_framed, "JSON")),
]


@contextmanager
def registry() -> Iterator[str]:
    """The URL of a stand-in for a Schema Registry. A worker asks it once for each schema."""
    with HTTPServer(("127.0.0.1", 0), _Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class _Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, stream = FRAMED[int(self.path.partition("?")[0].rpartition("/")[2]) - 1]
        texts = {name: {"type": ["string", "null"]} for name in TEXT_FIELDS[stream]}
        schema = {
            "AVRO": json.dumps(_avro_schema(stream)),
            "JSON": json.dumps({"type": "object", "properties": texts}),
            "PROTOBUF": b64encode(message_class(stream).DESCRIPTOR.file.serialized_pb).decode(),
        }[kind]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"schemaType": kind, "schema": schema}).encode())

    def log_message(self, *_: Any) -> None:
        pass
