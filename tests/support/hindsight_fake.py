"""Hindsight's server, as far as the adapter uses it. Queued work is done when it is polled."""

import json
import re
import uuid
from dataclasses import dataclass
from urllib.parse import unquote

from support.server import Reply, Request, Server


class HindsightRequest(Request):
    @property
    def is_write(self):
        return self.method != "GET" and not self.path.endswith(("/recall", "/reflect"))

    @property
    def is_retain(self):
        return self.path.endswith("/memories")


@dataclass
class Operation:
    bank: str
    item: dict
    polls_left: int
    status: str = "pending"
    error: str | None = None


def texts_of(item):
    """A note's text, or what the user said in a conversation."""
    if not any(tag.startswith("session:") for tag in item.get("tags", ())):
        return [item["content"]]
    messages = (message for turn in json.loads(item["content"]) for message in turn)
    return [m["content"].partition(": ")[2] for m in messages if m["role"] == "user"]


def _fact(text):
    return {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, text)), "text": text}


class FakeHindsight(Server):
    request_class = HindsightRequest

    def __init__(self):
        super().__init__()
        self.key = None
        self.banks = {}
        self.missions = {}
        self.templates = {}
        """Each bank's own settings, directives and mental models, as it exports them."""
        self.operations = {}
        self._stored = {}
        self.polls = 0
        """How often new work is polled before it is done."""
        self.fails = lambda item: False
        self.old = False
        """As before 0.8.6: it makes up its own operation ids. It cancels nothing, either."""

    @property
    def retains(self):
        return [request.body for request in self.requests if request.is_retain]

    def items(self, bank=None):
        """The documents of one bank or, in the order in which they were stored, of all."""
        if bank is not None:
            return list(self.banks.get(bank, {}).values())
        every = [item for name in list(self.banks) for item in self.items(name)]
        return sorted(every, key=lambda item: self._stored.get(item.get("document_id"), -1))

    def texts(self, bank=None):
        return [text for item in self.items(bank) for text in texts_of(item)]

    def plant(self, text, bank="hermes", document=None):
        self.banks.setdefault(bank, {})[document or str(uuid.uuid4())] = {"content": text}

    def route(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return Reply(401, {"detail": "Authentication failed: Invalid API key"})
        if request.path == "/version":
            return Reply(200, {"api_version": "1.2.0", "features": {}})
        match = re.fullmatch(r"/v1/default/banks/([^/]+)(.*)", request.path)
        bank, rest = (unquote(match[1]), match[2].split("/")[1:]) if match else (None, None)
        if request.is_write and request.method != "DELETE" and len(str(bank).encode()) > 192:
            return Reply(400, {"detail": "Bank id is too long"})
        match request.method, rest:
            case "GET", ["export"] | ["memories", "list"] if bank not in self.banks:
                return Reply(404, {"detail": f"Bank '{bank}' not found"})
            case "GET", ["export"]:
                empty = dict.fromkeys(("bank", "mental_models", "directives"))
                return Reply(200, {"version": "1", **empty, **self.templates.get(bank, {})})
            case "POST", ["import"]:
                self.banks.setdefault(bank, {})
                self.templates[bank] = {k: v for k, v in request.body.items() if k != "version"}
                return Reply(200, {"bank_id": bank, "config_applied": "bank" in request.body})
            case "GET", ["memories", "list"]:
                return self._memories(bank, int(request.query["limit"]), request.query.get("type"))
            case "POST", ["memories"]:
                return self._retain(bank, request.body)
            case "POST", ["memories", "recall"]:
                return self._recall(bank, request.body["query"])
            case "POST", ["reflect"]:
                return Reply(200, {"text": " ".join(self._found(bank, request.body["query"]))})
            case "GET", ["operations", name]:
                return self._poll(name)
            case "POST", ["operations", name, "retry"]:
                return self._move(name, ("failed", "cancelled"), "pending")
            case "DELETE", ["operations", name]:
                return self._move(name, () if self.old else ("pending",), "cancelled")
            case "DELETE", ["operations", name, "delete"]:
                return self._drop_record(name)
            case "GET", ["documents"]:
                return self._documents(bank, request.query)
            case "DELETE", ["documents", name]:
                return self._delete(bank, unquote(name))
            case "PUT", []:
                return self._configure(bank, request.body)
        return Reply(404, {"detail": "Not Found"})

    def _retain(self, bank, body):
        [item] = body["items"]
        if not item["content"].strip():
            return Reply(422, {"detail": "content cannot be empty"})
        self.banks.setdefault(bank, {})
        reply = {"success": True, "bank_id": bank, "items_count": 1, "async": body["async"]}
        if not body["async"]:
            self._store(bank, item)
            return Reply(200, reply)
        name = str(uuid.uuid4() if self.old else uuid.UUID(body["operation_id"]))
        if self.operations.setdefault(name, Operation(bank, item, self.polls)).bank != bank:
            return Reply(409, {"detail": "operation_id is already in use"})
        return Reply(200, reply | {"operation_id": name})

    def _store(self, bank, item):
        self._stored.setdefault(item["document_id"], len(self._stored))
        self.banks[bank][item["document_id"]] = item

    def _poll(self, name):
        if (operation := self.operations.get(name)) is None:
            return Reply(200, {"operation_id": name, "status": "not_found"})
        if operation.status == "pending" and operation.polls_left:
            operation.polls_left -= 1
        elif operation.status == "pending" and self.fails(operation.item):
            operation.status, operation.error = "failed", "The model is down"
        elif operation.status == "pending":
            operation.status = "completed"
            self._store(operation.bank, operation.item)
        state = {"status": operation.status, "error_message": operation.error}
        return Reply(200, {"operation_id": name, **state})

    def _move(self, name, allowed, status):
        if (operation := self.operations.get(name)) is None:
            return Reply(404, {"detail": f"Operation {name} not found"})
        if operation.status not in allowed:
            return Reply(409, {"detail": f"Operation {name} is {operation.status}"})
        operation.status, operation.error, operation.polls_left = status, None, self.polls
        return Reply(200, {"success": True, "message": status, "operation_id": name})

    def _drop_record(self, name):
        if (operation := self.operations.get(name)) is None:
            return Reply(404, {"detail": f"Operation {name} not found"})
        if operation.status == "pending":
            return Reply(409, {"detail": f"Operation {name} is pending"})
        del self.operations[name]
        return Reply(200, {"success": True, "message": "Deleted", "operation_id": name})

    def _documents(self, bank, query):
        found = [
            {"id": name, "bank_id": bank, "tags": item["tags"]}
            for name, item in self.banks.get(bank, {}).items()
            if query["tags"] in item.get("tags", ())
        ]
        limit, offset = int(query["limit"]), int(query["offset"])
        page = {"items": found[offset : offset + limit], "total": len(found)}
        return Reply(200, page | {"limit": limit, "offset": offset})

    def _memories(self, bank, limit, kind):
        """Each text is an observation. The list has the newest first."""
        found = [
            _fact(text) | {"fact_type": "observation", "mentioned_at": item.get("timestamp")}
            for item in self.items(bank)
            for text in texts_of(item)
            if kind in (None, "observation")
        ][::-1]
        page = {"items": found[:limit], "total": len(found)}
        return Reply(200, page | {"limit": limit, "offset": 0})

    def _found(self, bank, query):
        words = set(re.findall(r"\w{3,}", query.lower()))
        return [t for t in self.texts(bank) if words & set(re.findall(r"\w{3,}", t.lower()))]

    def _recall(self, bank, query):
        if not re.search(r"\w", query):
            return Reply(422, {"detail": "query must contain at least one word character"})
        if bank not in self.banks:
            return Reply(404, {"detail": f"Bank '{bank}' not found"})
        found = self._found(bank, query)
        return Reply(200, {"results": [_fact(text) for text in found]})

    def _delete(self, bank, name):
        if self.banks.get(bank, {}).pop(name, None) is None:
            return Reply(404, {"detail": "Document not found"})
        done = {"success": True, "message": "Deleted", "memory_units_deleted": 1}
        return Reply(200, done | {"document_id": name})

    def _configure(self, bank, body):
        self.banks.setdefault(bank, {})
        self.missions[bank] = body
        disposition = dict.fromkeys(("skepticism", "literalism", "empathy"), 3)
        return Reply(
            200, {"bank_id": bank, "name": bank, "disposition": disposition, "mission": ""}
        )


def configure(home, **settings):
    """Write Hindsight's file in a home's directory, as Hermes does."""
    (home / "hindsight").mkdir(exist_ok=True)
    (home / "hindsight" / "config.json").write_text(json.dumps(settings))
