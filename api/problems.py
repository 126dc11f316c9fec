"""Every failure is JSON whose `detail` is one line."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from inorder.schemas import InorderError
from inorder.schemas.rows import printable

RETRY_AFTER_S = 5
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}


class RefusedError(Exception):
    """The request is at fault. `facts`, such as the `field`, join `detail` in the answer."""

    def __init__(self, status: int, detail: str, **facts: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.facts = {name: fact for name, fact in facts.items() if fact is not None}


FORESEEN = RefusedError, RequestValidationError, HTTPException, ClientDisconnect, InorderError


def invalid(
    problem: str, field: str | None = None, index: int | None = None, status: int = 422
) -> RefusedError:
    """`index` is the event's place in its array."""
    place = "" if index is None else f"[{index}] "
    return RefusedError(status, place + problem, field=field, index=index)


def first_problem(errors: Sequence[Any], field: str | None = None) -> RefusedError:
    """Of pydantic's errors in a request's parameters."""
    first = errors[0]
    field, is_extra = field or printable(str(first["loc"][0])), first["type"] == "extra_forbidden"
    problem = "is no filter of this table" if is_extra else printable(first["msg"])
    return invalid(f"{field}: {problem}", field)


def answer(error: Exception) -> JSONResponse:
    match error:
        case RefusedError():
            headers = _HEADERS.get(error.status)
            return JSONResponse({"detail": str(error), **error.facts}, error.status, headers)
        case RequestValidationError():
            field = printable(str(error.errors()[0]["loc"][:2][-1]))
            return answer(first_problem(error.errors(), field))
        case HTTPException():
            hint = "; /openapi.json lists the streams and tables." * (error.detail == "Not Found")
            return JSONResponse(
                {"detail": f"{error.detail}{hint}"}, error.status_code, error.headers
            )
        case ClientDisconnect():
            return JSONResponse({"detail": "The body ended early."}, 400)
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": str(RETRY_AFTER_S)})


def answer_problems(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return answer(error)

    for kind in FORESEEN:
        app.add_exception_handler(kind, handle)
