"""Checks a request's token and size before any of its body is parsed."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memspool.server.errors import response_to

MIB = 1024 * 1024
LARGEST_BODY = 32 * MIB
LARGEST_IMPORT = 1024 * MIB  # it goes to a temporary file, and not into memory

_OPEN_PATHS = {"/livez", "/readyz", "/docs", "/openapi.json"}


class Guard:
    """The ASGI middleware around every route, and the outer edge for their errors."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the path as it was sent, so that an id may hold any escaped character.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        headers = MutableHeaders(scope=scope)
        headers["content-type"] = "application/json"  # `curl -d` and `fetch` each claim another
        limit = LARGEST_IMPORT if path == "/v1/import" else LARGEST_BODY
        try:
            if path not in _OPEN_PATHS:
                self._check_token(headers)
            _check_size(int(headers.get("content-length", 0)), limit)
            await self._app(scope, _limited(receive, limit), send)
        except Exception as error:  # noqa: BLE001 - the server's outer edge
            await response_to(error)(scope, receive, send)

    def _check_token(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        if not (matches and scheme.lower() == "bearer"):
            raise HTTPException(
                401,
                "the token is missing or wrong; send MEMSPOOL_API_TOKEN in the header "
                "`Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )


def _limited(receive: Receive, limit: int) -> Receive:
    """Count a body as it arrives, since a chunked one does not announce its size."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return counting


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"the body is over the limit of {limit // MIB} MiB; send less")
