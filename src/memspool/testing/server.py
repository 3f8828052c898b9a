"""An HTTP server on loopback for fakes to subclass, and a proxy that injects faults."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

_SECONDS = 170
_HOP_BY_HOP = ("host", "accept-encoding", "connection")
_PASSED_BACK = ("Content-Type", "Retry-After", "Location")


@dataclass
class Request:
    """A request as the server received it."""

    method: str
    target: str
    headers: dict[str, str]
    content: bytes

    def __post_init__(self) -> None:
        url = urlsplit(self.target)
        self.path, self.query = url.path, dict(parse_qsl(url.query))
        is_json = self.content and "json" in self.headers.get("content-type", "")
        self.body = json.loads(self.content) if is_json else None

    @property
    def is_write(self) -> bool:
        return self.method != "GET"

    def carries(self, word: str) -> bool:
        """Return whether the word occurs in the body, the URL or the headers."""
        return word.encode() in self.content or word in f"{self.target} {self.headers}"


@dataclass
class Reply:
    """A response for the server to send."""

    status: int
    body: Any = field(default_factory=dict)
    """Bytes go as they are, and anything else as JSON."""
    headers: dict[str, Any] = field(default_factory=dict)


Fault = Callable[[Request], Reply | None]
"""A function that answers in the server's place, and may `forward` first. None disconnects."""


class Loopback(ABC):
    """A server whose replies are up to a subclass. It refuses connections until it is started."""

    request_class = Request

    def __init__(self) -> None:
        self._server = _Server(self)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @abstractmethod
    def answer(self, request: Request) -> Reply | None:
        """Return the reply to a request, or None to drop the connection."""

    def start(self) -> Self:
        """Start accepting connections."""
        self._server.server_activate()
        self._thread.start()
        return self

    def close(self) -> None:
        """Stop the server."""
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, owner: Loopback) -> None:
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.owner = owner
        self.server_bind()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # tests kill workers in the middle of a call
            self.close_connection = True

    def _serve(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner = self.server.owner
        reply = owner.answer(owner.request_class(self.command, self.path, headers, content))
        if reply is None:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        if reply.status == 204:  # a body would be read as the start of the next reply
            data = b""
        self.send_response(reply.status)
        usual = {"Content-Length": len(data), "Content-Type": "application/json"}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_: object) -> None:
        pass


def forward(request: Request, upstream: str) -> Reply:
    """Send a request on to `upstream`, and return its reply."""
    url = urlsplit(upstream)
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP}
    with closing(connect(url.netloc, timeout=_SECONDS)) as connection:
        try:
            connection.request(request.method, request.target, request.content or None, headers)
            reply = connection.getresponse()
            kept = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
            return Reply(reply.status, reply.read(), kept)
        except OSError:
            return Reply(502)


class Proxy(Loopback):
    """Stands between an adapter and its server, records requests, and applies `fault` to them."""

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
