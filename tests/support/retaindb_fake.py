"""A stand-in for RetainDB, written from its open-source server and from Hermes's calls.

Each thing that a user says becomes one memory. A deleted memory leaves every read, and still
attracts a like text. The file store is known from Hermes's calls alone.
"""

import email.parser
import email.policy
import itertools
import re
from dataclasses import dataclass
from urllib.parse import unquote

from memspool.providers.retaindb.memories import AGAIN
from memspool.testing import HttpRig
from support.server import Reply, Server

KEY = "rdb_9f2c41d07b6e4a35"
_TYPES = {"factual", "preference", "event", "opinion", "goal", "instruction"}
_ZULU = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


class Invalid(Exception):
    pass


@dataclass
class Memory:
    id: str
    project: str
    user_id: str
    session_id: str
    content: str
    type: str = "factual"
    importance: float = 0.5
    deleted: bool = False
    superseded: bool = False

    def shown(self):
        return {key: vars(self)[key] for key in ("id", "content", "type", "user_id", "session_id")}


def error(status, code, **more):
    body = {"success": False, "error": {"code": code, "message": code, **more}, "trace_id": "t"}
    return Reply(status, body)


class FakeRetainDB(Server):
    def __init__(self):
        super().__init__()
        self.key = KEY
        self.lacks = set()
        """The names of the routes that this deployment does not have."""
        self.sync_restricted = False
        self.takes_offsets = False
        """Whether a timestamp may end in +00:00, as Hermes's do."""
        self.model_is_down = False
        self.storage_url = None
        """If set, a file's content is a redirect to there."""
        self.memories, self.turns, self.seeds = [], [], []
        self.files, self.jobs, self.saved = {}, {}, {}
        self._ids = itertools.count(10)

    def env(self, url=None, **more):
        variables = {"api_key": KEY, "base_url": url or self.url, **more}
        return "".join(f"RETAINDB_{name.upper()}={value}\n" for name, value in variables.items())

    def live(self):
        return [m for m in self.memories if not (m.deleted or m.superseded)]

    def texts(self):
        return [memory.content.removesuffix(AGAIN) for memory in self.live()]

    def said(self):
        return [[message["content"] for message in turn["messages"]] for turn in self.turns]

    def sent(self, path):
        return [request for request in self.requests if request.path == path]

    def route(self, request):
        if request.headers.get("authorization") != f"Bearer {self.key}":
            return Reply(401, {"error": "Unauthorized"})
        for pattern, name in _ROUTES.items():
            found = re.fullmatch(pattern, f"{request.method} {request.path}")
            if found and name not in self.lacks:
                try:
                    return self._once(request, name, map(unquote, found.groups()))
                except (Invalid, KeyError):
                    return Reply(400, {"success": False, "error": {"name": "ZodError"}})
        return error(404, "NOT_FOUND")

    def _once(self, request, name, parts):
        key = name in ("learn", "remember") and request.headers.get("idempotency-key", "")[:200]
        if key and (name, key) in self.saved:
            body, reply = self.saved[name, key]
            return reply if body == request.body else error(409, "VALIDATION_ERROR")
        reply = getattr(self, f"_{name}")(request, *parts)
        if key and reply.status < 300:
            self.saved[name, key] = request.body, reply
        return reply

    def _learn(self, request):
        body = request.body
        _need(body["mode"] == "conversation" and _fits(body["session_id"], 128))
        _need(body["messages"] and all(message["content"] for message in body["messages"]))
        return Reply(200, self._draw(body))

    def _ingest(self, request):
        body = request.body
        _need(self.takes_offsets or all(_ZULU.fullmatch(m["timestamp"]) for m in body["messages"]))
        if body.get("write_mode") != "sync":
            job_id = f"job{next(self._ids)}"
            self.jobs[job_id] = {"status": "PENDING", "body": body}
            return Reply(202, {"success": True, "job_id": job_id})
        if self.sync_restricted:
            return error(403, "SYNC_WRITE_RESTRICTED")
        return Reply(200, self._draw(body))

    def _job(self, request, job_id):
        """A job runs once it has been asked about."""
        if not (job := self.jobs.get(job_id)):
            return error(404, "NOT_FOUND")
        status = job["status"]
        if status == "PENDING":
            job["status"] = "FAILED" if self._draw(job["body"])["errors"] else "COMPLETED"
        return Reply(200, {"success": True, "job": {"id": job_id, "status": status}})

    def _draw(self, body):
        if self.model_is_down:
            return {"success": True, "memories_created": 0, "errors": ["Ingestion failed: timeout"]}
        self.turns.append(body)
        made = [self._add(body, m["content"]) for m in body["messages"] if m["role"] == "user"]
        return {"success": True, "memories_created": len(made), "errors": []}

    def _add(self, body, content, **more):
        owner = body["project"], body["user_id"], body["session_id"]
        self.memories.append(
            Memory(f"m{next(self._ids)}", *owner, " ".join(content.split()), **more)
        )
        return self.memories[-1]

    def _remember(self, request):
        body = request.body
        text, kind, importance = body["content"], body["memory_type"], body["importance"]
        _need(_fits(text, 10_000) and kind in _TYPES and 0 <= importance <= 1)
        _need("document_date" not in body or _ZULU.fullmatch(body["document_date"]))
        if re.match(r"(he|she|they|it)\b", text, re.I):
            return error(422, "VALIDATION_ERROR", details="unresolved_pronouns, low_specificity")
        superseded = body.get("metadata", {}).get("supersedes_ids", [])
        owner = body["project"], body["user_id"], kind
        peers = [m for m in self.memories if (m.project, m.user_id, m.type) == owner]
        peers = [m for m in peers if not m.superseded][-60:]
        same = [m for m in peers if m.content.lower().split() == text.lower().split()]
        like = [] if superseded else [m for m in peers if _alike(m.content, text)]
        outcome = "exact_duplicate" if same else "merged" if like else "created"
        if outcome == "created":
            memory = self._add(body, text, type=kind, importance=importance)
            for old in self.memories:
                old.superseded |= old.id in superseded
        else:
            memory = (same or like)[0]
        answer = {"memory_id": memory.id, "memory": memory.shown(), "write_outcome": outcome}
        return Reply(201 if outcome == "created" else 200, {"success": True, **answer})

    def _forget(self, request, memory_id):
        for memory in self.memories:
            if memory.id == memory_id:
                memory.deleted = True
                return Reply(200, {"success": True, "memory_id": memory_id})
        return Reply(404, {"error": "Memory not found"})

    def _forget_many(self, request):
        _need(1 <= len(request.body["memory_ids"]) <= 500)
        replies = [self._forget(request, memory_id) for memory_id in request.body["memory_ids"]]
        return Reply(200, {"success": True, "deleted": sum(r.status == 200 for r in replies)})

    def _of(self, project, user):
        return [m for m in self.live() if (m.project, m.user_id) == (project, user)]

    def _found(self, body, top_k):
        _need(_fits(body["query"], 5000) and 1 <= top_k <= 50)
        words = set(re.findall(r"\w+", body["query"].lower()))
        scores = {
            m.id: len(words.intersection(re.findall(r"\w+", m.content.lower())))
            for m in self._of(body["project"], body["user_id"])
        }
        found = [memory for memory in self.live() if scores.get(memory.id)]
        return sorted(found, key=lambda memory: -scores[memory.id])[:top_k]

    def _search(self, request):
        found = self._found(request.body, request.body["top_k"])
        results = [{"memory": memory.shown(), "similarity": 0.8} for memory in found]
        return Reply(200, {"results": results, "count": len(results)})

    def _context(self, request):
        found = self._found(request.body, 10)
        results = [{"id": m.id, "content": m.content, "score": 0.8} for m in found]
        return Reply(200, {"results": results, "context": "\n".join(m.content for m in found)})

    def _profile(self, request, user):
        found = sorted(self._of(request.query["project"], user), key=lambda m: -m.importance)[:50]
        return Reply(200, {"memories": [m.shown() for m in found], "count": len(found)})

    def _graph(self, request):
        query = request.query
        found = self._of(query["project"], query["user_id"])
        nodes = [m.shown() for m in reversed(found) if m.session_id == query["session_id"]]
        return Reply(200, {"nodes": nodes[: min(int(query["limit"]), 1000)], "edges": []})

    def _ask(self, request, user):
        known = self._of(request.body["project"], user)
        return Reply(200, {"answer": f"{len(known)} things are known" if known else ""})

    def _seed(self, request, agent):
        _need(_fits(request.body["content"], 32_000))
        self.seeds.append(request.body["content"])
        return Reply(200, {"agent_id": agent, "seeded": 1})

    def _model(self, request, agent):
        model = {"persona": None, "persistent_instructions": self.seeds, "working_style": None}
        return Reply(200, {"agent_id": agent, "memory_count": len(self.seeds), **model})

    def _upload(self, request):
        form = form_of(request)
        name, kind, content = form["file"]
        file_id = f"f{next(self._ids)}"
        file = {"id": file_id, "name": name, "mime_type": kind, "rdb_uri": f"rdb://{file_id}"}
        self.files[file_id] = file | {"path": form["path"], "scope": form["scope"]}, content
        return Reply(201, {"file": self.files[file_id][0]})

    def _list(self, request):
        prefix = request.query.get("prefix", "")
        found = [file for file, _ in self.files.values() if file["path"].startswith(prefix)]
        return Reply(200, {"files": found[: int(request.query["limit"])]})

    def _file(self, request, file_id, action):
        if file_id not in self.files:
            return Reply(404, {"error": "File not found"})
        file, content = self.files[file_id]
        if request.method == "DELETE":
            del self.files[file_id]
            return Reply(200, {"success": True})
        if action == "/ingest":
            owner = {"project": "hermes-home", "user_id": request.body["user_id"], "session_id": ""}
            self._add(owner, content.decode())
            return Reply(200, {"memories_created": 1})
        if action != "/content":
            return Reply(200, {"file": file})
        if self.storage_url:
            return Reply(
                302, headers={"Location": f"{self.storage_url}/{file_id}?signature=s3cr3t"}
            )
        return Reply(200, content, {"Content-Type": file["mime_type"]})


_ROUTES = {
    "POST /v1/learn": "learn",
    "POST /v1/memory/ingest/session": "ingest",
    "GET /v1/memory/jobs/([^/]+)": "job",
    "POST /v1/memory": "remember",
    "DELETE /v1/memory/([^/]+)": "forget",
    "POST /v1/memory/bulk-delete": "forget_many",
    "POST /v1/memory/search": "search",
    "POST /v1/context/query": "context",
    "GET /v1/memory/profile/([^/]+)": "profile",
    "GET /v1/memory/graph": "graph",
    "POST /v1/memory/profile/([^/]+)/ask": "ask",
    "POST /v1/memory/agent/([^/]+)/seed": "seed",
    "GET /v1/memory/agent/([^/]+)/model": "model",
    "POST /v1/files": "upload",
    "GET /v1/files": "list",
    "(?:GET|POST|DELETE) /v1/files/([^/]+)(/content|/ingest|)": "file",
}


def form_of(request):
    """A multipart body's fields. A file is its name, type and bytes."""
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    parsed = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + request.content)
    form = {}
    for part in parsed.iter_parts():
        content, name = part.get_payload(decode=True), part.get_filename()
        value = (name, part.get_content_type(), content) if name else content.decode()
        form[part.get_param("name", header="content-disposition")] = value
    return form


def _need(condition):
    if not condition:
        raise Invalid


def _fits(text, limit):
    return 0 < len(text.encode("utf-16-le")) // 2 <= limit


def _alike(one, other):
    """Only Latin words and numbers of three characters count."""
    first, second = (set(re.findall(r"[a-z0-9]{3,}", text.lower())) for text in (one, other))
    return bool(first and second) and len(first & second) / len(first | second) >= 0.88


class RetainDBRig(HttpRig):
    provider = "retaindb"
    key = KEY

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url

    def configure_at(self, home, url):
        (home / ".env").write_text(self.fake.env(url))

    def stored(self):
        return self.fake.texts()

    def add(self, text):
        return "retaindb_remember", {"content": text}

    def search(self, text):
        return "retaindb_search", {"query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "retaindb_forget", {"memory_id": hit["memory"]["id"]}

    def outage(self):
        return self.fake.outage()
