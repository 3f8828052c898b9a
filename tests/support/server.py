"""The base of every HTTP stand-in: a server on loopback, with faults on demand."""

import json
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

LOSE_REPLY = "do the work, then drop the connection"
LOSE_REQUEST = "drop the connection before doing anything"


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    content: bytes

    def __post_init__(self):
        url = urlsplit(self.target)
        self.path, self.query = url.path, dict(parse_qsl(url.query))
        is_json = self.content and "json" in self.headers.get("content-type", "")
        self.body = json.loads(self.content) if is_json else None

    @property
    def is_write(self):
        return self.method != "GET"


@dataclass
class Reply:
    status: int
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


class Server:
    """A subclass has `route`. Connections are refused until `start`, or `with`."""

    request_class = Request
    one_at_a_time = True

    def __init__(self):
        self.requests = []
        self.replies = []
        self.fault = lambda request: None
        """Returns None, a status, a `Reply`, LOSE_REPLY or LOSE_REQUEST. It may block."""
        self.closing = threading.Event()
        self.lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.fake = self
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def route(self, request):
        raise NotImplementedError

    def start(self):
        self._server.server_activate()
        self._thread.start()
        return self

    def close(self):
        self.closing.set()
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()

    __enter__ = start

    def __exit__(self, *_):
        self.close()

    def fail(self, *faults, when=lambda request: request.is_write):
        """Meet the next matching requests with these faults, one each."""
        waiting = list(faults)
        self.fault = lambda request: waiting.pop(0) if waiting and when(request) else None

    @contextmanager
    def outage(self):
        self.fault = lambda request: 503
        yield
        self.fault = lambda request: None

    def hang(self):
        """For a fault: never answer."""
        self.closing.wait()
        return LOSE_REQUEST

    def answer(self, request):
        self.requests.append(request)
        fault = self.fault(request)
        if fault is LOSE_REQUEST:
            return None
        if fault not in (None, LOSE_REPLY):
            return Reply(fault, {"detail": "scripted"}) if isinstance(fault, int) else fault
        with self.lock if self.one_at_a_time else nullcontext():
            reply = self.route(request)
            self.replies.append((request, reply))
        return None if fault else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # tests kill workers in the middle of a call
            self.close_connection = True

    def _serve(self):
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        fake = self.server.fake
        reply = fake.answer(fake.request_class(self.command, self.path, headers, content))
        if reply is None:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        usual = {"Content-Length": len(data), "Content-Type": "application/json"}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
