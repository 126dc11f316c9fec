"""Receives a request's JSON, bounded in bytes and time."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from inorder.api.access import Headers
from inorder.api.intake import MAX_BODY_BYTES
from inorder.api.problems import RefusedError

BODY_TIMEOUT_S = 30


async def read_body(headers: Headers, receive: Receive) -> bytes:
    # No page can send this type to another origin without a preflight, which we never grant.
    media_type = headers.get(b"content-type", b"").partition(b";")[0]
    if media_type.strip().lower() != b"application/json":
        raise RefusedError(415, "Send JSON, with `Content-Type: application/json`.")
    body, announced, more = bytearray(), int(headers.get(b"content-length", 0)), True
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            while max(announced, len(body)) <= MAX_BODY_BYTES:
                if not more:
                    return bytes(body)
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        problem = f"The body did not arrive within {BODY_TIMEOUT_S} s; send it again."
        raise RefusedError(408, problem) from None
    raise RefusedError(413, f"The body is over {MAX_BODY_BYTES:,} bytes; send fewer events.")
