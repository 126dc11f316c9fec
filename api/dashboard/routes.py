"""The dashboard's data. `Age` and `Refresh-After` give seconds since and until a reading."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest
from psycopg import errors
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_json

from inorder.api.access import may_read, may_write
from inorder.api.backend import Backend
from inorder.api.bodies import read_body
from inorder.api.dashboard import activity, arrivals, rejects, tables, timeline
from inorder.api.dashboard.readings import Reading, Readings
from inorder.api.problems import invalid
from inorder.operations import dead_letters
from inorder.operations.status.exporter import PERIOD, PipelineMetrics
from inorder.operations.status.monitor import Monitor, Status, as_json
from inorder.postgres.database import Database
from inorder.schemas import InorderError, Stream
from inorder.schemas.settings import parse_duration
from inorder.sinks import registry

STATUS_S = 3
PANEL_S = 5
KEY_S, KEY_SHARE = 2, 0.02
"""A key is read again after this long, or once reading it was this share of the time."""
RETRY_TIMEOUT_S = 600

Period = Literal["5m", "15m", "1h", "6h", "1d"]
Texts = Annotated[list[Annotated[str, Field(max_length=2000)]], Query()]
_RETRY = TypeAdapter(dict[Literal["ids"], list[Annotated[int, Field(ge=0, lt=2**63)]] | None])


def build(backend: Backend) -> APIRouter:
    router, reads = APIRouter(), [Depends(may_read)]
    monitor = Monitor(backend.settings, lasting=True)
    # Three queues, so that the other panels go on while Kafka or a user's view keeps one waiting.
    statuses: Readings[Status] = Readings(backend, share=0.01, longest_s=5)
    panels: Readings[bytes] = Readings(backend, share=0.002, longest_s=300)
    glances: Readings[bytes] = Readings(backend, share=0.002, longest_s=300)
    lags = {name: activity.LagLog() for name in backend.streams}

    async def named(stream: str) -> Stream[Any]:
        if stream not in backend.streams:
            raise HTTPException(404, "There is no such stream.")
        return backend.streams[stream]

    async def status_of(stream: Stream[Any]) -> Reading[Status]:
        read = partial(monitor.status, stream=stream, period=PERIOD)
        reading = await statuses.get(stream.name, STATUS_S, read)
        lags[stream.name].note(reading.value)
        return reading

    async def panel(
        read: Callable[..., Any],
        stream: Stream[Any],
        *arguments: Any,
        queue: Readings[bytes] = panels,
    ) -> Response:
        reading = await queue.get(
            (read, stream.name, *arguments), PANEL_S, partial(_read, read, stream, arguments)
        )
        return _answer(reading.value, reading)

    Named = Annotated[Stream[Any], Depends(named)]

    @router.get("/metrics", dependencies=reads)
    async def metrics() -> Response:
        found: list[tuple[str, Status | None]] = []
        for name, stream in backend.streams.items():
            try:
                found.append((name, (await status_of(stream)).value))
            except InorderError:
                found.append((name, None))
        text = generate_latest(PipelineMetrics(found)) + generate_latest(REGISTRY)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/dashboard/streams", dependencies=reads)
    async def streams() -> dict[str, Any]:
        outlines = [_outline(stream) for stream in backend.streams.values()]
        return {"namespace": backend.settings.namespace, "streams": outlines}

    @router.get("/dashboard/streams/{stream}/status", dependencies=reads)
    async def status(stream: Named) -> Response:
        reading = await status_of(stream)
        return _answer(to_json(as_json(reading.value)), reading)

    @router.get("/dashboard/streams/{stream}/activity", dependencies=reads)
    async def series(stream: Named, period: Period = "15m") -> Response:
        return await panel(activity.series, stream, _duration(period), lags[stream.name])

    @router.get("/dashboard/streams/{stream}/lateness", dependencies=reads)
    async def lateness(stream: Named, period: Period = "15m") -> Response:
        return await panel(activity.lateness, stream, _duration(period))

    @router.get("/dashboard/streams/{stream}/arrivals", dependencies=reads)
    async def sample(stream: Named) -> Response:
        return await panel(arrivals.sample, stream)

    @router.get("/dashboard/streams/{stream}/table", dependencies=reads)
    async def table(stream: Named, table: str, measure: str | None = None) -> Response:
        found = backend.streams.tables.get(table)
        if not found or measure not in (found.measures or [None]):
            raise HTTPException(404, "There is no such table or measure.")
        return await panel(tables.glance, stream, found, measure, queue=glances)

    @router.get("/dashboard/streams/{stream}/rejects", dependencies=reads)
    async def rejected(stream: Named) -> Response:
        return await panel(rejects.newest, stream)

    @router.get("/dashboard/streams/{stream}/timeline", dependencies=reads)
    async def key(stream: Named, field: Texts, key: Texts) -> Response:
        if (fields := tuple(field)) not in timeline.keys(stream) or len(key) != len(field):
            raise HTTPException(404, "The stream has no such key.")
        began = time.monotonic()
        body = await backend.run(partial(_read, timeline.of_key, stream, (fields, tuple(key))))
        now = time.monotonic()
        return _answer(body, Reading(body, now, now + max(KEY_S, (now - began) / KEY_SHARE)))

    @router.post("/dashboard/streams/{stream}/retry", dependencies=[Depends(may_write)])
    async def retry(stream: Named, request: Request) -> Response:
        try:
            body = await read_body(dict(request.headers.raw), request.receive)
            ids = _RETRY.validate_json(body).get("ids")
        except ValidationError:
            raise invalid("ids: must be null, or the IDs of dead letters", "ids") from None
        tried = await backend.run(
            lambda db: dead_letters.retry(db, backend.settings, stream, ids), RETRY_TIMEOUT_S
        )
        for queue in (panels, glances, statuses):
            queue.forget()
        return _answer(to_json(tried))

    return router


def _read(
    read: Callable[..., Any], stream: Stream[Any], arguments: tuple[Any, ...], db: Database
) -> bytes:
    with db.transaction(snapshot=True):
        db.run("dashboard_limits")
        try:
            registry.check(db, stream)
            return to_json(read(db, stream, *arguments), inf_nan_mode="null")
        except errors.QueryCanceled:
            raise InorderError("PostgreSQL took too long over this, so it was left out.") from None


def _answer(body: bytes, reading: Reading[Any] | None = None) -> Response:
    headers, now = {"Cache-Control": "no-store"}, time.monotonic()
    if reading:
        headers["Age"] = str(int(now - reading.taken_at))
        headers["Refresh-After"] = f"{max(0, reading.expires_at - now):.1f}"
    return Response(body, headers=headers, media_type="application/json")


def _duration(period: Period) -> timedelta:
    return parse_duration(period, "period")


def _outline(stream: Stream[Any]) -> dict[str, Any]:
    return {
        "name": stream.name,
        "keys": timeline.keys(stream),
        "has_anomalies": any(table.has_anomalies for table in stream.reached),
        "tables": [
            {"name": table.name, "measures": table.measures}
            for table in stream.pipeline.tables.values()
            if stream.name in table.streams or not table.streams
        ],
    }
