"""A stateful stand-in for Mem0's hosted platform, after its OpenAPI file and its manual.

A turn is queued, and worked on when its event has been polled `polls` times. One memory is
"extracted" from each user message, and one from each assistant's message that has "I recommend".
The latter has an `agent_id` and no `user_id`. Text that its owner already has is not stored again.
"""

import re
import uuid
from datetime import UTC, datetime

from support.server import Reply, Request, Server

KEY = "m0-the-platform-key"
_ENTITIES = ("user_id", "agent_id")


class PlatformRequest(Request):
    @property
    def is_add(self):
        return self.path == "/v3/memories/add/"

    @property
    def is_poll(self):
        return self.path.startswith("/v1/event/")

    @property
    def is_write(self):
        return self.is_add or self.method in ("PUT", "DELETE")


class FakePlatform(Server):
    request_class = PlatformRequest

    def __init__(self):
        super().__init__()
        self.memories = {}
        self.events = {}
        self.adds = []
        self.polls = 1
        self.failures = []
        """The errors with which the next events end."""

    def settings(self, **more):
        return {"platform_url": self.url, "api_key": KEY, **more}

    def texts(self):
        with self.lock:
            return [memory["memory"] for memory in self.memories.values()]

    def plant(self, text, user_id="hermes-user", metadata=None, agent_id=None, timestamp=None):
        for memory in self.memories.values():
            if (memory["memory"], memory["user_id"]) == (text, user_id):
                return memory["id"]
        created = datetime.fromtimestamp(timestamp, UTC) if timestamp else datetime.now(UTC)
        memory = {
            "id": str(uuid.uuid4()),
            "memory": text,
            "user_id": user_id,
            "agent_id": agent_id,
            "metadata": metadata or {},
            "created_at": created.isoformat(),
            "updated_at": created.isoformat(),
            "lifecycle_state": "active",
            "replaced_by": None,
        }
        self.memories[memory["id"]] = memory
        return memory["id"]

    def retire(self, text, state, by):
        """Mark a memory as "superseded" by another or "merged" into it, as the platform does."""
        [memory] = [memory for memory in self.memories.values() if memory["memory"] == text]
        memory.update(lifecycle_state=state, replaced_by=self.plant(by, memory["user_id"]))

    def work(self, event):
        if self.failures:
            event.update(status="FAILED", error=self.failures.pop(0))
            return
        body = event["payload"]
        shared = {"metadata": body.get("metadata"), "timestamp": body.get("timestamp")}
        results = []
        for message in body["messages"]:
            text, owners = message["content"], {name: body[name] for name in _ENTITIES}
            if body["infer"] and message["role"] == "user":
                owners["agent_id"] = None
            elif body["infer"] and "I recommend" in text:
                owners["user_id"] = None
            elif body["infer"]:
                continue
            memory_id = self.plant(text, **owners, **shared)
            results.append({"id": memory_id, "data": {"memory": text}, "event": "ADD"})
        event.update(status="SUCCEEDED", results=results)

    def route(self, request):
        if request.headers.get("authorization") != f"Token {KEY}":
            return Reply(401, {"detail": "Invalid API key."})
        if request.path == "/v1/ping/":
            return Reply(200, {"status": "ok", "org_id": "o", "project_id": "p", "user_email": "u"})
        if request.is_add:
            return self._add(request.body)
        if request.path in ("/v3/memories/", "/v3/memories/search/"):
            if "user_id" in request.body or not _names_an_entity(request.body["filters"]):
                return Reply(400, {"error": "An entity id belongs in filters."})
            found = self._matching(request.body)
            return (
                _search(found, request.body)
                if "search" in request.path
                else self._list(found, request)
            )
        if found := re.fullmatch("/v1/event/([^/]+)/", request.path):
            return self._poll(found[1])
        if found := re.fullmatch("/v1/memories/([^/]+)/", request.path):
            return self._change(request, found[1])
        return Reply(404)

    def _add(self, body):
        self.adds.append(body)
        event = {"id": str(uuid.uuid4()), "event_type": "ADD", "status": "PENDING", "payload": body}
        self.events[event["id"]] = event
        if body["infer"]:
            return Reply(200, {"status": "PENDING", "event_id": event["id"]})
        self.work(event)
        done = {key: event[key] for key in ("status", "results") if key in event}
        return Reply(200, done | {"event_id": event["id"]})

    def _poll(self, event_id):
        if not (event := self.events.get(event_id)):
            return Reply(404, {"error": "No such event."})
        if event["status"] in ("PENDING", "RUNNING"):
            event["status"] = "RUNNING"
            if sum(event_id in request.path for request in self.requests) >= self.polls:
                self.work(event)
        return Reply(200, dict(event))

    def _matching(self, body):
        states = {"active"} if body.get("latest_only") else {"active", "superseded"}
        if body.get("include_merged"):
            states.add("merged")
        return [
            dict(memory)
            for memory in self.memories.values()
            if memory["lifecycle_state"] in states and _passes(memory, body["filters"])
        ]

    def _list(self, found, request):
        page, size = int(request.query.get("page", 1)), int(request.query.get("page_size", 100))
        results = found[(page - 1) * size : page * size]
        if page > 1 and not results:
            return Reply(404, {"detail": "Invalid page."})
        link = f"{self.url}/v3/memories/?page_size={size}&page="
        following = f"{link}{page + 1}" if len(found) > page * size else None
        previous = f"{link}{page - 1}" if page > 1 else None
        return Reply(
            200, {"count": len(found), "next": following, "previous": previous, "results": results}
        )

    def _change(self, request, memory_id):
        if not re.fullmatch("[0-9a-f-]{36}", memory_id):
            return Reply(400, {"error": "Not a UUID."})
        if memory_id not in self.memories:
            return Reply(404, {"error": "No such memory."})
        if request.method == "DELETE":
            del self.memories[memory_id]
            return Reply(200, {"message": "Deleted."})
        if request.method == "PUT":
            now = datetime.now(UTC).isoformat()
            self.memories[memory_id].update(memory=request.body["text"], updated_at=now)
        return Reply(200, dict(self.memories[memory_id]))


def _names_an_entity(filters):
    nested = [*filters.get("AND", ()), *filters.get("OR", ())]
    return any(name in filters for name in _ENTITIES) or any(map(_names_an_entity, nested))


def _passes(memory, filters):
    def holds(name, wanted):
        if name in ("AND", "OR"):
            return (all if name == "AND" else any)(_passes(memory, each) for each in wanted)
        if name == "metadata":
            return wanted.items() <= memory["metadata"].items()
        return memory[name] is not None and wanted in ("*", memory[name])

    return all(holds(name, wanted) for name, wanted in filters.items())


def _search(memories, body):
    words = _words(body["query"])
    scored = [m | {"score": len(words & _words(m["memory"])) / (len(words) or 1)} for m in memories]
    found = [memory for memory in scored if memory["score"] >= body.get("threshold", 0.1)]
    return Reply(200, {"results": sorted(found, key=lambda m: -m["score"])[: body["top_k"]]})


def _words(text):
    return {word for word in re.findall(r"\w+", text.lower()) if len(word) > 2 and word != "the"}
