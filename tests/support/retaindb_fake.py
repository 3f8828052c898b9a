"""A stand-in for RetainDB, written from its open-source server and from Hermes's calls.

It follows the source of the fork Ubsefor/RetainDB at ede27f8, faults included. Each thing that a
user says becomes one memory. A deleted memory stays in the profile and in searches until another
supersedes it, and still attracts a like text. The caches never expire.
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
    scope: str = "USER"
    deleted: bool = False
    superseded: bool = False

    def shown(self):
        names = ("id", "content", "type", "scope", "user_id", "session_id")
        return {name: vars(self)[name] for name in names}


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
        self.ingestion_fails = False
        self.model_is_down = False
        self.local = False
        """Whether it deletes as RetainDB Local does, which cannot fetch a memory by its id."""
        self.shares_searches = False
        """Whether a search's results are cached under its query alone, for whoever asks next."""
        self.storage_url = None
        """If set, a file's content is a redirect to there."""
        self.memories, self.turns, self.seeds = [], [], []
        self.files, self.jobs, self.saved = {}, {}, {}
        self.passages = []
        """The project and the text of each file that was ingested."""
        self._cache = {}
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
        if self.ingestion_fails:
            return {"success": True, "memories_created": 0, "errors": ["Ingestion failed: timeout"]}
        self.turns.append(body)
        said = [m["content"] for m in body["messages"] if m["role"] == "user"]
        made = [] if self.model_is_down else [self._add(body, t, scope=_scope_of(t)) for t in said]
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
            scope = body.get("scope_target", "USER")
            memory = self._add(body, text, type=kind, importance=importance, scope=scope)
            for old in self.memories:
                old.superseded |= old.id in superseded
        else:
            memory = (same or like)[0]
        answer = {"memory_id": memory.id, "memory": memory.shown(), "write_outcome": outcome}
        return Reply(201 if outcome == "created" else 200, {"success": True, **answer})

    def _memory(self, request, memory_id):
        for memory in () if self.local else self.memories:
            if memory.id == memory_id:
                return Reply(200, {"success": True, "memory": memory.shown()})
        return error(404, "NOT_FOUND" if self.local else "MEMORY_NOT_FOUND")

    def _forget(self, request, memory_id):
        memory = next((memory for memory in self.memories if memory.id == memory_id), None)
        if memory:
            memory.deleted = True
            memory.superseded |= self.local
        if self.local:
            return Reply(200, {"deleted": memory and memory_id})
        if memory:
            return Reply(200, {"success": True, "memory_id": memory_id})
        return Reply(404, {"error": "Memory not found"})

    def _forget_many(self, request):
        _need(1 <= len(request.body["memory_ids"]) <= 500)
        replies = [self._forget(request, memory_id) for memory_id in request.body["memory_ids"]]
        return Reply(200, {"success": True, "deleted": sum(r.status == 200 for r in replies)})

    def _in(self, project):
        return [m for m in self.memories if m.project == project and not m.superseded]

    def _of(self, project, user):
        return [m for m in self._in(project) if m.user_id == user]

    def _search(self, request):
        """A memory of the project, or of the session, is found whichever user it came from."""
        body = request.body
        _need(1 <= body["top_k"] <= 50)
        reached = [
            m
            for m in self._in(body["project"])
            if m.scope == "PROJECT"
            or (m.scope, m.user_id) == ("USER", body["user_id"])
            or (m.scope, m.session_id) == ("SESSION", body["session_id"])
        ]
        found = _closest(body["query"], [m.shown() for m in reached])[: body["top_k"]]
        if self.shares_searches:
            found = self._cache.setdefault(body["query"], found)
        results = [{"memory": memory, "similarity": 0.8} for memory in found]
        return Reply(200, {"results": results, "count": len(results)})

    def _context(self, request):
        """Passages belong to the whole project, and the cache's key leaves out the user."""
        body = request.body
        items = [
            {"id": m.id, "content": m.content}
            for m in self._of(body["project"], body["user_id"])
            if not m.deleted and body.get("session_id") in (None, m.session_id)
        ]
        items += [
            {"id": f"chunk{number}", "content": text}
            for number, (project, text) in enumerate(self.passages)
            if project == body["project"]
        ]
        found = [item | {"score": 0.8} for item in _closest(body["query"], items)[:10]]
        if body.get("use_cache", True):
            key = body["project"], body["query"]
            found = self._cache[key] = self._cache.get(key) or found
        return Reply(200, {"results": found, "context": "\n".join(m["content"] for m in found)})

    def _profile(self, request, user):
        own = [m for m in self._of(request.query["project"], user) if m.scope == "USER"]
        most = min(int(request.query.get("limit", 100)), 200) if self.local else 50
        found = sorted(own, key=lambda m: -m.importance)[:most]
        return Reply(200, {"memories": [m.shown() for m in found], "count": len(found)})

    def _graph(self, request):
        query = request.query
        found = self._of(query["project"], query["user_id"])
        nodes = [m.shown() for m in reversed(found) if m.session_id == query["session_id"]]
        return Reply(200, {"nodes": nodes[: min(int(query["limit"]), 1000)], "edges": []})

    def _ask(self, request, user):
        known = [m for m in self._of(request.body["project"], user) if m.scope == "USER"]
        return Reply(200, {"answer": f"{len(known)} things are known" if known else ""})

    def _seed(self, request, agent):
        _need(_fits(request.body["content"], 32_000))
        self.seeds.append(request.body["content"])
        return Reply(200, {"agent_id": agent, "seeded": 1})

    def _model(self, request, agent):
        model = {"persona": None, "persistent_instructions": self.seeds, "working_style": None}
        return Reply(200, {"agent_id": agent, "memory_count": len(self.seeds), **model})

    def _upload(self, request):
        """A path names one file in the whole organisation, whatever its scope."""
        form = form_of(request)
        name, kind, content = form["file"]
        path = _clean_path(form["path"])
        there = (file_id for file_id, (file, _) in self.files.items() if file.get("path") == path)
        file_id = next(there, None) or f"f{next(self._ids)}"
        file = {"id": file_id, "name": name, "mime_type": kind, "rdb_uri": f"rdb://files/o{path}"}
        self.files[file_id] = file | {"path": path, "scope": form["scope"]}, content
        return Reply(201, {"file": self.files[file_id][0]})

    def _list(self, request):
        limit, offset = int(request.query["limit"]), int(request.query.get("offset", 0))
        _need(1 <= limit <= 200)
        prefix = _clean_path(request.query.get("prefix", ""))
        found = [file for file, _ in self.files.values() if file["path"].startswith(prefix)]
        found.sort(key=lambda file: file["path"])
        return Reply(200, {"files": found[offset : offset + limit], "total": len(found)})

    def _ingest_file(self, body, file, content):
        if not file["mime_type"].startswith("text/") and len(content.strip()) <= 10:
            problem = "File type is not supported for text extraction"
            return Reply(200, {"success": False, "memory_ids": [], "error": problem})
        project, text = body.get("project", "default"), content.decode(errors="replace")
        self.passages.append((project, text))
        owner = {"project": project, "user_id": body["user_id"], "session_id": ""}
        known = [m.content for m in self._of(project, body["user_id"]) if m.scope == "DOCUMENT"]
        made = [] if text in known else [self._add(owner, text, scope="DOCUMENT").id]
        return Reply(200, {"success": True, "memories_created": len(made), "memory_ids": made})

    def _file(self, request, file_id, action):
        if file_id not in self.files:
            return Reply(404, {"error": "File not found"})
        file, content = self.files[file_id]
        if request.method == "DELETE":
            del self.files[file_id]
            return Reply(200, {"success": True})
        if action == "/ingest":
            return self._ingest_file(request.body, file, content)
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
    "GET /v1/memory/([^/]+)": "memory",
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


def _scope_of(text):
    """The server files a decision under the project, and an event under the session."""
    if "decided" in text:
        return "PROJECT"
    return "SESSION" if text.startswith("Today") else "USER"


def _closest(query, items):
    _need(_fits(query, 5000))
    words = set(re.findall(r"\w+", query.lower()))

    def shared(item):
        return len(words.intersection(re.findall(r"\w+", item["content"].lower())))

    return sorted(filter(shared, items), key=shared, reverse=True)


def _clean_path(path):
    return "/" + "/".join(filter(None, path.replace("..", "_").split("/")))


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

    def probes(self, found):
        """The file tools, which take other ids, are covered by test_users.py."""
        return [
            ("retaindb_profile", {}),
            ("retaindb_context", {"query": "locker diagnosis seats"}),
            ("retaindb_list_files", {}),
        ]

    def outage(self):
        return self.fake.outage()
