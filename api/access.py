"""Who may read and who may write."""

import hmac
import os
import re
from dataclasses import dataclass, field
from typing import Literal, Self

from dotenv import dotenv_values
from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from inorder.api.problems import RefusedError, answer
from inorder.schemas import InorderError

Headers = dict[bytes, bytes]
"""As ASGI gives them, with names in lower case."""

READ_TOKEN, WRITE_TOKEN = "INORDER_READ_TOKEN", "INORDER_WRITE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Access:
    """With no token, everything is open. With one, what the other would allow is closed."""

    read_token: str = field(default="", repr=False)
    write_token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        for name, token in ((READ_TOKEN, self.read_token), (WRITE_TOKEN, self.write_token)):
            if token and not _TOKEN.fullmatch(token):
                raise InorderError(
                    f"{name} needs 16 or more ASCII characters and no spaces; "
                    "`openssl rand -hex 24` makes one."
                )
        if self.read_token and self.read_token == self.write_token:
            raise InorderError(f"{READ_TOKEN} is {WRITE_TOKEN} too; give each its own value.")

    @classmethod
    def load(cls) -> Self:
        """From the environment, else from `.env`."""
        file = dotenv_values(".env", interpolate=False)
        read, write = (os.environ.get(n) or file.get(n) or "" for n in (READ_TOKEN, WRITE_TOKEN))
        return cls(read_token=read, write_token=write)

    @property
    def is_open(self) -> bool:
        return not (self.read_token or self.write_token)

    def check(self, headers: Headers, right: Literal["read", "write", "either"]) -> None:
        if self.is_open:
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        for name, token in (("read", self.read_token), ("write", self.write_token)):
            if token and hmac.compare_digest(given.strip(), token.encode()):
                if scheme.lower() != b"bearer":
                    break
                if right in (name, "either"):
                    return
                raise RefusedError(403, f"That is the {name} token; this needs the {right} token.")
        raise RefusedError(401, "Send a valid token, as `Authorization: Bearer TOKEN`.")


async def may_read(request: Request) -> None:
    """A route's dependency: `dependencies=[Depends(may_read)]`."""
    request.app.state.access.check(dict(request.headers.raw), "read")


async def may_write(request: Request) -> None:
    request.app.state.access.check(dict(request.headers.raw), "write")


class LocalOnly:
    """Keeps web pages away from an instance that has no tokens.

    A page on another origin names that origin. One whose own DNS name has been pointed at
    loopback is not on another origin, but it names that host.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = _foreign(dict(scope["headers"])) if scope["type"] == "http" else None
        await (answer(RefusedError(403, problem)) if problem else self._app)(scope, receive, send)


def _foreign(headers: Headers) -> str | None:
    host = headers.get(b"host", b"")
    if not _LOOPBACK_HOST.fullmatch(host):
        return f"Call this API localhost or 127.0.0.1, or give it {READ_TOKEN} and {WRITE_TOKEN}."
    if headers.get(b"origin") not in (None, b"http://" + host):
        return "A page on another origin may not use this API."
    return None
