"""The two workloads, each time with one thing changed."""

import io
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from typing import Any

import fastavro
import polars as pl

from .bundled import BUNDLED
from .dice import Dice, label
from .model import Shape, Table, Topic, Workload
from .orders import ORDERS

AVRO_FIELDS: Mapping[str, Mapping[str, Any]] = {
    "reservations": {"reservation_id": "string", "user_id": "string", "action": "string"},
    "friend-calls": {
        "friend": "string",
        "caller_id": "string",
        "reservation_id": ["null", "string"],
    },
}


def _declared(name: str) -> dict[str, str]:
    return {"INORDER_STREAMS": str(Path(__file__).parents[1] / "declarations" / f"{name}.py")}


def _all_distinct(topic: Topic, field: str) -> Topic:
    def draw(dice: Dice, shape: Shape, first: int, count: int) -> pl.DataFrame:
        own = label(field, pl.int_range(first, first + count)).alias(field)
        return topic.draw(dice, shape, first, count).with_columns(own)

    return replace(topic, draw=draw)


def _with_daylong(events: Mapping[str, pl.LazyFrame], horizon: datetime) -> list[Table]:
    start = pl.col("window_start")
    rows = (
        events["friend-calls"]
        .group_by("friend", window_start=pl.col("event_time").dt.truncate("1m"))
        .agg(calls=pl.len())
        .join(pl.LazyFrame({"back": range(24 * 60)}), how="cross")
        .group_by("friend", start - pl.duration(minutes="back"))
        .agg(pl.sum("calls"))
        .with_columns(window_end=start.dt.offset_by("24h"))
    )
    key, where = ["friend", "window_start"], "friend <> 'closer'"
    daylong = Table("friend_calls_24h", key, rows, where, "calls", is_polled=False)
    return [*BUNDLED.oracle(events, horizon), daylong]


DISTINCT = replace(
    BUNDLED, topics=list(map(_all_distinct, BUNDLED.topics, ["reservation_id", "friend"]))
)
DAYLONG = replace(BUNDLED, oracle=_with_daylong, settings=_declared("daylong"))
GUARDED = replace(ORDERS, settings=_declared("guarded"))


@contextmanager
def in_avro(folder: Path) -> Iterator[Workload]:
    """The bundled workload. Meanwhile, files in `folder` are served as its Schema Registry."""
    (schemas := folder / "schemas" / "ids").mkdir(parents=True)
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    topics = []
    for number, topic in enumerate(BUNDLED.topics, 1):
        types = {"event_id": "string", "event_time": millis, **AVRO_FIELDS[topic.stream]}
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        schema = {"type": "record", "name": "Event", "fields": fields}
        (schemas / str(number)).write_text(json.dumps({"schema": json.dumps(schema)}))
        topics.append(replace(topic, encode=partial(_avro, number, fastavro.parse_schema(schema))))
    with HTTPServer(("127.0.0.1", 0), partial(_Registry, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = {"INORDER_SCHEMA_REGISTRY": f"http://127.0.0.1:{server.server_port}"}
        yield replace(BUNDLED, topics=topics, settings=_declared("avro") | url)
        server.shutdown()


def _avro(schema_id: int, schema: Any, text: str) -> bytes:
    event, body = json.loads(text), io.BytesIO()
    event["event_time"] = datetime.fromisoformat(event["event_time"])
    fastavro.schemaless_writer(body, schema, event)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


class _Registry(SimpleHTTPRequestHandler):
    error_message_format = '{"error_code": %(code)d, "message": "%(message)s"}'

    def log_message(self, *_: Any) -> None:
        pass
