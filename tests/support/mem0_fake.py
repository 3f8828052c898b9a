"""A stateful stand-in for Mem0's self-hosted server, with faults on demand.

It "extracts" one memory from each user message, and searches by shared words. Like the real server,
it has no idempotency: a write sent twice is stored twice. It trims an id, refuses one with white
space inside, and takes `*` in a filter for any value. It lets anyone change a memory by its id.
"""

import re
import uuid
from datetime import UTC, datetime
from urllib.parse import unquote

from support.server import Reply, Request, Server

_EMBEDDER_TOKENS = 8192
_POSTGRES_UUID = r"\{?[0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}\}?"


class Mem0Request(Request):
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


class FakeMem0(Server):
    request_class = Mem0Request

    def __init__(self):
        super().__init__()
        self.key = None
        self.memories = {}
        self.adds = []
        self.model_is_readable = True
        """If not, the server cannot parse its model's answers, and reports no facts."""

    def texts(self, user_id=None):
        with self.lock:
            return [m["memory"] for m in self.memories.values() if user_id in (None, m["user_id"])]

    def said(self):
        """Every message that was stored, in order of arrival."""
        return [message["content"] for body in self.adds for message in body["messages"]]

    def plant(self, text, user_id="hermes-user", metadata=None):
        memory = {"id": str(uuid.uuid4()), "memory": text, "user_id": user_id, "metadata": metadata}
        memory["created_at"] = memory["updated_at"] = datetime.now(UTC).isoformat()
        self.memories[memory["id"]] = memory
        return memory["id"]

    def route(self, request):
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
            if not _is_valid(user_id := request.query["user_id"]):
                return _upstream_error("unknown")
            return Reply(200, {"results": self._matching({"user_id": user_id})[:top_k]})
        if found := re.fullmatch("/memories/([^/]+)", request.path):
            return self._change(request, unquote(found[1]))
        return Reply(404, {"detail": "Not Found"})

    def _add(self, body):
        if not (_is_valid(body["user_id"]) and _is_valid(body["agent_id"])):
            return Reply(400, {"detail": "An id is blank or has white space in it."})
        if _is_too_long("".join(message["content"] for message in body["messages"])):
            return _upstream_error("provider_bad_request")
        self.adds.append(body)
        if body["infer"] and not self.model_is_readable:
            return Reply(200, {"results": []})
        kept = [m["content"] for m in body["messages"] if m["role"] == "user" or not body["infer"]]
        ids = [self.plant(text, body["user_id"].strip(), body["metadata"]) for text in kept]
        results = [{"id": i, "memory": self.memories[i]["memory"], "event": "ADD"} for i in ids]
        return Reply(200, {"results": results})

    def _search(self, body):
        if not (_is_valid(body["filters"]["user_id"]) and body["query"].strip()):
            return Reply(400, {"detail": "The id or the query is not valid."})
        words = _words(body["query"])
        scored = [
            {**memory, "score": len(words & _words(memory["memory"])) / (len(words) or 1)}
            for memory in self._matching(body["filters"])
        ]
        found = [m for m in scored if m["score"] >= body.get("threshold", 0.01)]
        return Reply(200, {"results": sorted(found, key=lambda m: -m["score"])[: body["top_k"]]})

    def _matching(self, filters):
        filters = {name: value.strip() for name, value in filters.items() if value.strip() != "*"}
        return [
            memory
            for memory in self.memories.values()
            if filters.items()
            <= {**(memory["metadata"] or {}), "user_id": memory["user_id"]}.items()
        ]

    def _change(self, request, memory_id):
        if not re.fullmatch(_POSTGRES_UUID, memory_id):
            return _upstream_error("unknown")
        memory_id = str(uuid.UUID(memory_id))
        if request.method == "GET":
            return Reply(200, self.memories.get(memory_id))
        if memory_id not in self.memories:
            return Reply(404, {"detail": "Memory not found."})
        if request.method == "PUT":
            if _is_too_long(request.body["text"]):
                return _upstream_error("provider_bad_request")
            now = datetime.now(UTC).isoformat()
            self.memories[memory_id].update(memory=request.body["text"], updated_at=now)
        else:
            del self.memories[memory_id]
        return Reply(200, {"message": "Done."})


def _upstream_error(code):
    return Reply(502, {"detail": "Upstream error.", "code": code, "request_id": "1"})


def _is_valid(entity_id):
    return len(entity_id.split()) == 1


def _is_too_long(text):
    """Counts four ASCII characters to a token, and three tokens to two of any other."""
    in_ascii = len(text.encode("ascii", "ignore"))
    return in_ascii / 4 + (len(text) - in_ascii) * 1.5 > _EMBEDDER_TOKENS


def _words(text):
    return {word for word in re.findall(r"\w+", text.lower()) if len(word) > 2 and word != "the"}
