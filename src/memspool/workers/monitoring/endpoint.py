"""A small HTTP server for Prometheus and a service manager: `/metrics`, `/livez` and `/readyz`."""

import logging
import socket
import sys
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.registry import Collector

from memspool.errors import MemspoolError, describe

log = logging.getLogger(__name__)

Check = Callable[[], list[str]]
"""Returns what is wrong, if anything."""


def listen(address: str, port: int) -> socket.socket:
    """Open a listening socket, or raise an error that says why it cannot be opened."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MemspoolError(
            f"cannot listen on port {port} of {address}: {reason}; choose another port or address"
        ) from None


def url_of(listener: socket.socket) -> str:
    """Return the HTTP address of a listening socket."""
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


class Endpoint(ThreadingTCPServer):
    """Serves the metrics at `/metrics`, and each of `checks` at its path."""

    daemon_threads = True

    def __init__(
        self, listener: socket.socket, metrics: Collector, checks: Mapping[str, Check]
    ) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.metrics = metrics
        self.checks = checks
        log.info("Metrics are at %s/metrics", url_of(listener))

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        """Return the status and body for a path."""
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(self.metrics)
        if path not in self.checks:
            return HTTPStatus.NOT_FOUND, f"Try {', '.join(['/metrics', *self.checks])}\n".encode()
        if problems := self.checks[path]():
            return HTTPStatus.SERVICE_UNAVAILABLE, "".join(f"{p}\n" for p in problems).encode()
        return HTTPStatus.OK, b"ok\n"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if (error := sys.exception()) and not isinstance(error, ConnectionError):
            log.error("A request for metrics or a check failed: %s", describe(error))


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = 10

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, as a line for each scrape and probe would drown the log."""
