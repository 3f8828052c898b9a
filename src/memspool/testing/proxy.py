"""Stands between an adapter and its server, real or fake, and plays the faults."""

from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from memspool.testing.server import Loopback, Reply, Request

Fault = Callable[[Request], Reply | None]
"""Answers in the server's place, and may `forward` first. None drops the connection."""

_SECONDS = 170
_OF_ONE_HOP = ("host", "accept-encoding", "connection")
_PASSED_BACK = ("Content-Type", "Retry-After", "Location")


def forward(request: Request, upstream: str) -> Reply:
    url = urlsplit(upstream)
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    headers = {name: value for name, value in request.headers.items() if name not in _OF_ONE_HOP}
    with closing(connect(url.netloc, timeout=_SECONDS)) as connection:
        try:
            connection.request(request.method, request.target, request.content or None, headers)
            reply = connection.getresponse()
            kept = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
            return Reply(reply.status, reply.read(), kept)
        except OSError:
            return Reply(502)


class Proxy(Loopback):
    def __init__(self, upstream: str) -> None:
        super().__init__()
        self.url += urlsplit(upstream).path
        self.requests: list[Request] = []
        self.fault: Fault | None = None
        self._upstream = upstream

    def forward(self, request: Request) -> Reply:
        return forward(request, self._upstream)

    def answer(self, request: Request) -> Reply | None:
        self.requests.append(request)
        return (self.fault or self.forward)(request)
