"""Who may read and who may write."""

import hmac
from dataclasses import dataclass, field

from fastapi import HTTPException, Request


@dataclass(frozen=True, kw_only=True)
class Access:
    read_token: str = field(default="", repr=False)
    write_token: str = field(default="", repr=False)

    def check(self, request: Request, wanted: str) -> None:
        if not (self.read_token or self.write_token):
            return
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (wanted and hmac.compare_digest(given.encode(), wanted.encode())):
            raise HTTPException(401, "Send a bearer token.", {"WWW-Authenticate": "Bearer"})


async def may_read(request: Request) -> None:
    """A route's dependency: `dependencies=[Depends(may_read)]`."""
    access: Access = request.app.state.access
    access.check(request, access.read_token)


async def may_write(request: Request) -> None:
    access: Access = request.app.state.access
    access.check(request, access.write_token)
