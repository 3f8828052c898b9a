"""Memori's agent API on one host, and a stand-in for the little that Memspool asks of its SDK.

The SDK is too heavy for the default suite; tests/real/test_memori.py runs the real one. The vendor
publishes no OpenAPI file, so the replies follow the types of its TypeScript client. Recall ignores
its query, as the vendor's Claude Code integration says (MemoriLabs/Memori at 538b61f).
"""

import json
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from support.server import Reply, Server

KEY = "memori-key-made-up-for-these-tests"
SDK_KEY = "in-place-of-the-vendors-own"
TURN, AUGMENTATION = "/v1/agent/conversation/turn", "/v1/agent/augmentation"
_FIELDS = {
    TURN: {"attribution", "messages", "project", "session"},
    AUGMENTATION: {"attribution", "conversation", "meta", "project", "session", "trace"},
    "/v1/agent/feedback": {"content"},
    "/v1/sdk/account": {"email"},
}


class FakeMemori(Server):
    """Step 1 fills `turns`. Only step 2 makes a fact, of what the user said."""

    def __init__(self):
        super().__init__()
        self.turns, self.augmentations, self.feedback, self.emails = [], [], [], []
        self.facts = []

    def configure(self, home, url=None, **settings):
        (home / ".env").write_text(f"MEMORI_API_KEY={KEY}\nMEMORI_API_URL_BASE={url or self.url}\n")
        (home / "memori.json").write_text(json.dumps({"entityId": "ann", **settings}))

    def said(self):
        return [text for turn in self.turns if (text := turn["messages"][0]["content"])]

    def recalls(self):
        return [request for request in self.requests if request.path == "/v1/agent/recall"]

    def route(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return Reply(401, {"message": "Unauthorized"})
        if not request.headers.get("x-memori-api-key"):
            return Reply(403, {"message": "Forbidden"})
        if request.method == "GET":
            return self._read(request.path, request.query)
        if request.path not in _FIELDS:
            return Reply(404)
        body = request.body
        ids = [each["id"] for each in body.get("attribution", {}).values()]
        if set(body) != _FIELDS[request.path] or not all(0 < len(id) <= 100 for id in ids):
            return Reply(422, {"detail": "Invalid body"})
        if request.path == TURN:
            self.turns.append(body)
        elif request.path == AUGMENTATION:
            self.augmentations.append(body)
            text = body["conversation"]["messages"][0]["content"]
            self.facts.append((ids[0], body["project"]["id"], text))
        elif "email" in body:
            self.emails.append(body["email"])
            return Reply(200, {"content": "Look in your inbox"})
        else:
            self.feedback.append(body["content"])
        return Reply(200)

    def _read(self, path, query):
        turns = [turn for turn in self.turns if turn["project"]["id"] == query.get("project_id")]
        turns = [t for t in turns if query.get("session_id") in (None, t["session"]["id"])]
        match path:
            case "/v1/sdk/quota":
                return Reply(
                    200, {"memories": {"max": 5000, "num": len(self.facts)}, "message": ""}
                )
            case "/v1/agent/recall":
                return self._recall(query)
            case "/v1/agent/recall/summary":
                said = (turn["messages"][0]["content"] for turn in turns)
                summaries = [{"content": text, "date_created": "2026-01-01"} for text in said]
                return Reply(200, {"summaries": summaries})
            case "/v1/agent/compaction" if turns:
                messages = [message for turn in turns for message in turn["messages"]]
                last = messages[-int(query.get("num_messages", 5)) :]
                return Reply(200, {"messages": last, "standing_orders": []})
        return Reply(404)

    def _recall(self, query):
        if ("source" in query) != ("signal" in query):
            return Reply(422, {"detail": "source and signal go together"})
        facts = [
            {"id": number, "content": text, "rank_score": 1}
            for number, (*scope, text) in enumerate(self.facts)
            if scope == [query["entity_id"], query["project_id"]]
        ]
        return Reply(200, {"facts": facts})


class _Config:
    version = "0.0"


class _Host:
    def __init__(self, config):
        self._config = config

    def url(self, route):
        return f"{self._config.api_url_base}/v1/{route}"

    def headers(self):
        return {"X-Memori-API-Key": SDK_KEY, "Authorization": f"Bearer {self._config.api_key}"}


class _Agent:
    def __init__(self, config):
        self.default_api, self.collector_api = _Host(config), _Host(config)


def stand_in_for_the_sdk(monkeypatch):
    for name in ("memori", "memori.agent"):
        monkeypatch.setitem(sys.modules, name, module_from_spec(ModuleSpec(name, None)))
    vars(sys.modules["memori.agent"]).update(Config=_Config, Agent=_Agent)
