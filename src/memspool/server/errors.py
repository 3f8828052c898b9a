"""Turns each error into a status and a JSON body that names its cause."""

import logging
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from memspool.errors import EventTooLarge, InvalidInput, MemspoolError, SettingsError, describe
from memspool.server.answers import Failure, Json

log = logging.getLogger(__name__)

_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    404: "There is no such route.",
    409: "The server's settings do not allow the call.",
    413: "The body, or an event in it, is too large.",
    422: "A field is missing, unknown or unusable.",
    503: "The journal or a worker cannot do it just now. Try again.",
}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"model": Failure, "description": meaning} for status, meaning in _MEANINGS.items()
}
_MOST_PROBLEMS = 10


def response_to(error: Exception) -> Response:
    """Describe an error to the caller, and log it if it is no fault of the caller's."""
    match error:
        case HTTPException(__cause__=UnicodeDecodeError()):
            return _failure(400, "the body is not UTF-8")
        case HTTPException(__cause__=RecursionError()):
            return _failure(400, "the body is nested too deep")
        case HTTPException(detail="Not Found"):
            return _failure(404, "there is no such route; /docs lists them")
        case HTTPException():
            return _failure(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return _refusal(error)
        case ClientDisconnect():
            return _failure(400, "the connection was closed before the body's end")
        case EventTooLarge():
            return _failure(413, str(error))
        case InvalidInput():
            return _failure(422, str(error))
        case SettingsError():
            return _failure(409, str(error))
    log.error("A request failed: %s", describe(error))
    if isinstance(error, MemspoolError):
        return _failure(503, str(error), {"Retry-After": "1"})
    return _failure(500, f"the server failed with {describe(error)}")


async def _handle(_: Request, error: Exception) -> Response:
    return response_to(error)


HANDLERS: dict[Any, Any] = {HTTPException: _handle, RequestValidationError: _handle}
"""These replace FastAPI's own handlers, whose answers have another shape and quote the input."""


def _refusal(error: RequestValidationError) -> Response:
    problems = error.errors()[:_MOST_PROBLEMS]
    if (first := problems[0])["type"] == "json_invalid":
        cause = f"{first['ctx']['error']}, character {first['loc'][1]}"
        return _failure(400, f"the body is not valid JSON: {cause}")
    by_field = groupby(problems, _field)  # a field with several types has a problem for each
    causes = (f"{field}: {', or '.join(map(_complaint, each))}" for field, each in by_field)
    return _failure(422, "; ".join(causes))


def _field(problem: Mapping[str, Any]) -> str:
    place = problem["loc"]  # it begins with "body", "path" or "query"
    indexes = "".join(f"[{step}]" for step in place[2:] if isinstance(step, int))
    return f"{place[:2][-1]}{indexes}"


def _complaint(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "extra_forbidden":
        return "there is no such field"
    return str(problem["msg"]).removeprefix("Value error, ").removeprefix("Input ")


def _failure(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return Json(Failure(error=cause), status, headers)
