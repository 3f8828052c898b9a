"""A stateful stand-in for Mem0's self-hosted server, with faults on demand.

It "extracts" one memory from each user message, and searches by shared words. Like the real server,
it has no idempotency: a write sent twice is stored twice.
"""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object

    @property
    def is_add(self):
        return (self.method, self.path) == ("POST", "/memories")

    @property
    def is_search(self):
        return self.path == "/search"

    @property
    def is_write(self):
        return self.method != "GET" and not self.is_search

    @property
    def text(self):
        return "".join(m["content"] for m in self.body["messages"]) if self.is_add else ""


@dataclass
class Reply:
    status: int
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


LOSE_REPLY = "do the work, then drop the connection"
LOSE_REQUEST = "drop the connection before doing anything"


class FakeMem0:
    def __init__(self):
        self.key = None
        self.memories = {}
        self.requests = []
        self.adds = []
        self.replies = []
        self.fault = lambda request: None
        """Returns None, a status, a `Reply`, LOSE_REPLY or LOSE_REQUEST. It may block."""
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.fake = self
        self._server.request_queue_size = 64
        self._server.server_bind()  # connections are refused until `start`
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def start(self):
        self._server.server_activate()
        self._thread.start()

    def close(self):
        self.closing.set()
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()

    def fail(self, *faults, when=lambda request: request.is_write):
        """Meet the next matching requests with these faults, one each."""
        waiting = list(faults)
        self.fault = lambda request: waiting.pop(0) if waiting and when(request) else None

    def hang(self):
        """For a fault: never answer."""
        self.closing.wait()
        return LOSE_REQUEST

    def texts(self, user_id=None):
        with self._lock:
            return [m["memory"] for m in self.memories.values() if user_id in (None, m["user_id"])]

    def said(self):
        """Every message that was stored, in order of arrival."""
        return [message["content"] for body in self.adds for message in body["messages"]]

    def plant(self, text, user_id="hermes-user", metadata=None):
        memory = {"id": str(uuid.uuid4()), "memory": text, "user_id": user_id, "metadata": metadata}
        self.memories[memory["id"]] = memory
        return memory["id"]

    def answer(self, request):
        self.requests.append(request)
        fault = self.fault(request)
        if fault is LOSE_REQUEST:
            return None
        if fault not in (None, LOSE_REPLY):
            return Reply(fault, {"detail": "scripted"}) if isinstance(fault, int) else fault
        with self._lock:
            reply = self._route(request)
            self.replies.append((request, reply))
        return None if fault else reply

    def _route(self, request):
        if self.key and request.headers.get("x-api-key") != self.key:
            return Reply(401, {"detail": "Invalid API key."})
        if request.is_add:
            return self._add(request.body)
        if request.is_search:
            return self._search(request.body)
        if (request.method, request.path) == ("GET", "/memories"):
            top_k = int(request.query.get("top_k", 20))
            if top_k > 1000:
                return Reply(422, {"detail": [{"loc": ["top_k"], "msg": "big", "type": "le"}]})
            return Reply(
                200, {"results": self._matching({"user_id": request.query["user_id"]})[:top_k]}
            )
        if found := re.fullmatch("/memories/([^/]+)", request.path):
            return self._change(request, unquote(found[1]))
        return Reply(404, {"detail": "Not Found"})

    def _add(self, body):
        self.adds.append(body)
        kept = [m["content"] for m in body["messages"] if m["role"] == "user" or not body["infer"]]
        ids = [self.plant(text, body["user_id"], body["metadata"]) for text in kept]
        results = [{"id": i, "memory": self.memories[i]["memory"], "event": "ADD"} for i in ids]
        return Reply(200, {"results": results})

    def _search(self, body):
        words = _words(body["query"])
        scored = [
            {**memory, "score": len(words & _words(memory["memory"])) / (len(words) or 1)}
            for memory in self._matching(body["filters"])
        ]
        found = [m for m in scored if m["score"] >= body.get("threshold", 0.01)]
        return Reply(200, {"results": sorted(found, key=lambda m: -m["score"])[: body["top_k"]]})

    def _matching(self, filters):
        return [
            memory
            for memory in self.memories.values()
            if filters.items()
            <= {**(memory["metadata"] or {}), "user_id": memory["user_id"]}.items()
        ]

    def _change(self, request, memory_id):
        if not re.fullmatch("[0-9a-f-]{36}", memory_id):
            return Reply(502, {"detail": "Upstream error.", "code": "unknown", "request_id": "1"})
        if memory_id not in self.memories:
            return Reply(404, {"detail": "Memory not found."})
        if request.method == "PUT":
            self.memories[memory_id]["memory"] = request.body["text"]
        else:
            del self.memories[memory_id]
        return Reply(200, {"message": "Done."})


def _words(text):
    return {word for word in re.findall(r"\w+", text.lower()) if len(word) > 2 and word != "the"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # tests kill workers in the middle of a call
            self.close_connection = True

    def _serve(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(content) if content else None
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        reply = self.server.fake.answer(request)
        if reply is None:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *_):
        pass
