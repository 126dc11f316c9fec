"""`POST /streams/{stream}/events`."""

import logging
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import Response
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from inorder.api.access import Access, Headers
from inorder.api.applying import APPLY_TIMEOUT_S, Applier, Published, database_time
from inorder.api.backend import Backend
from inorder.api.bodies import read_body
from inorder.api.intake import IDEMPOTENCY_KEY, Intake, Posted
from inorder.api.problems import invalid
from inorder.api.wire import json_object, json_response
from inorder.producers.timeline import TICK
from inorder.schemas import InorderError, Stream
from inorder.schemas.rows import printable

MAX_KEY_LENGTH = 255
_QUOTED = re.compile(rb'"((?:[^"\\]|\\["\\])*)"')

log = logging.getLogger("inorder.api")


class Writer:
    """Publishes to one stream."""

    def __init__(self, backend: Backend, access: Access, stream: Stream[Any]) -> None:
        self._backend, self._access, self.stream = backend, access, stream
        self.intake = Intake(stream, backend.settings.namespace)
        self.applier = Applier(stream)
        self._next_stamp = datetime.now(UTC)

    async def post(self, scope: Scope, receive: Receive) -> Response:
        headers = dict(scope["headers"])
        self._access.check(headers, "write")
        wait, key = _wants_applied(scope["query_string"]), _idempotency_key(headers)
        body = await read_body(headers, receive)
        if wait:
            batch = await self._stamped_by_database(body, key)
        else:
            now = max(datetime.now(UTC), self._next_stamp)
            batch = self.intake.read(body, key, now)
            self._next_stamp = now + TICK * len(batch.records)
        by_position = self.intake.by_position
        topic_id = await self._backend.topic_id(self.stream) if wait or by_position else ""
        receipts = await self._backend.producer.send_records(self.stream, batch.records)
        if not topic_id:
            return json_response({"ids": batch.ids}, 202)
        published = Published(topic_id, batch.records, receipts)
        if by_position:
            batch.ids.extend(await self._ids_by_position(published))
        if wait:
            return await self._apply(batch, published)
        return json_response({"ids": batch.ids}, 202)

    async def _ids_by_position(self, published: Published) -> list[str]:
        topic_id, applier = published.topic_id, self.applier
        if topic_id not in applier.stored_as:
            with suppress(InorderError):  # writes go on without PostgreSQL
                await self._backend.run(partial(applier.learn, topic_id=topic_id), 1)
        records = published.as_records(applier.stored_as.get(topic_id, topic_id))
        return applier.decoder.decode(records).events["event_id"].to_list()

    async def _stamped_by_database(self, body: bytes, key: str | None) -> Posted:
        try:
            now = await self._backend.run(database_time, APPLY_TIMEOUT_S)
        except InorderError:
            batch = self.intake.read(body, key, datetime.now(UTC))
            if any(record.stamped for record in batch.records):
                raise  # a time from this replica's clock could sort before an earlier call's
            return batch
        return self.intake.read(body, key, now)

    async def _apply(self, batch: Posted, published: Published) -> Response:
        deadline = time.monotonic() + APPLY_TIMEOUT_S
        work = partial(self.applier.apply, published=published, deadline=deadline)
        try:
            applied = await self._backend.run(work, APPLY_TIMEOUT_S)
        except Exception as error:  # Kafka has the events, so no failure here may look like a loss
            foreseen = isinstance(error, InorderError)
            log.warning("Published but not applied: %s", error, exc_info=not foreseen)
            cause = error if foreseen else "see the API's log."
            detail = f"Published, but not applied yet: {cause}"
            return json_response({"ids": batch.ids, "detail": detail}, 202)
        for index, reason in applied.refusals.items():
            refusal = invalid(reason, reason.partition(":")[0], batch.place(index), 409)
            refusal.facts |= {"ids": batch.ids, "refused": list(applied.refusals)}
            raise refusal
        members = {"ids": to_json(batch.ids).decode()}
        members["state"] = json_object({name: page.json for name, page in applied.state.items()})
        if cut := [name for name, page in applied.state.items() if page.next]:
            members["cut"] = to_json(cut).decode()
        return json_response(json_object(members))


def _wants_applied(query: bytes) -> bool:
    pairs = QueryParams(query).multi_items() if query else []
    for name, value in pairs:
        if (name, value) != ("wait", "applied"):
            raise invalid(f"{printable(name)}: the only query here is wait=applied", name)
    return bool(pairs)


def _idempotency_key(headers: Headers) -> str | None:
    """The standard has it as a quoted string, and most clients send it bare."""
    key = headers.get(b"idempotency-key")
    if key and (quoted := _QUOTED.fullmatch(key)):
        key = re.sub(rb"\\(.)", rb"\1", quoted[1])
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        problem = f"{IDEMPOTENCY_KEY}: must have 1 to {MAX_KEY_LENGTH} characters"
        raise invalid(problem, IDEMPOTENCY_KEY)
    return key.decode("latin-1") if key else None
