"""A stateful stand-in for openviking-server 0.5.2, with faults on demand.

It "extracts" one memory from each user message at a commit, and searches by shared words. Like the
real server, it stores a batch sent twice twice, and never returns to a failed archive. Only with
keys does it hide the peers other than the request's actor; it never hides a session. An extracted
memory that is deleted while it waits for the embedder is indexed all the same.
"""

import json
import re
import time
import uuid
from email import message_from_bytes
from urllib.parse import unquote

from support.server import Reply, Request, Server

MISFILED = "viking://user/peers/hermes/memories"
MEMORIES = "viking://user/default/peers/hermes/memories"


def ok(result):
    return Reply(200, {"status": "ok", "result": result})


def error(status, code, message="scripted", **details):
    problem = {"code": code, "message": message, "details": details}
    return Reply(status, {"status": "error", "error": problem})


class VikingRequest(Request):
    @property
    def route(self):
        return self.path.removeprefix("/api/v1")

    @property
    def is_write(self):
        return self.method != "GET" and not self.route.startswith("/search")


class FakeViking(Server):
    request_class = VikingRequest

    def __init__(self):
        super().__init__()
        self.keys = None
        """Each user's name by their key. None is dev mode."""
        self.trusted = False
        self.keeps_turn_ids = True
        self.extraction = "completed"
        """How a task ends once it has been polled twice."""
        self.embeds_at_once = True
        self.to_embed = {}
        """The extracted memories that wait for `embed`."""
        self.orphans = {}
        """What searches find though its file is gone."""
        self.files = {}
        self.live = {}
        self.messages = {}
        self.policies = {}
        self.keeps_policies = True
        self.tasks = {}
        self.uploads = {}
        self.resources = []
        self._polls = {}

    def memories(self):
        with self.lock:
            return [text for uri, text in self.files.items() if "/memories/" in uri]

    def embed(self):
        with self.lock:
            self.orphans |= {u: text for u, text in self.to_embed.items() if u not in self.files}
            self.to_embed = {}

    def said(self, session):
        parts = (part for message in self.messages[session] for part in message["parts"])
        return [part.get("text") or part.get("tool_output") for part in parts]

    def sent_to(self, ending):
        return [request for request in self.requests if request.route.endswith(ending)]

    def route(self, request):
        user = request.headers.get("x-openviking-user")
        if self.keys is not None:
            if (key := request.headers.get("x-api-key")) not in self.keys:
                return error(401, "UNAUTHENTICATED", f"Invalid API Key {key}")
            if self.trusted and not user:
                need = "Trusted mode requests must include X-OpenViking-Account."
                return error(400, "INVALID_ARGUMENT", need)
            user = user if self.trusted else self.keys[key]
        if request.route == "/system/status":
            return ok({"initialized": True, "user": user or "root"})
        if user is None:
            return error(403, "PERMISSION_DENIED", "ROOT API keys cannot access data")
        body = request.body or {}
        uri = (request.query.get("uri") or body.get("uri") or "").removesuffix("/")
        if self.keys is not None and uri.startswith("viking://user/peers"):
            return error(400, "INVALID_URI", "'peers' is a reserved name, not a user id")
        if self.keys is not None and re.match(rf"viking://user/(?!{user}\b)", uri):
            return error(403, "PERMISSION_DENIED", f"Access denied for {uri}")
        actor = request.headers.get("x-openviking-actor-peer")

        def sees(uri):
            peer = re.match(rf"viking://user/{user}/peers/([^/]+)", uri)
            return self.keys is None or not (peer and actor and peer[1] != actor)

        targets = body.get("target_uri", "")
        targets = [targets] if isinstance(targets, str) else targets
        for named in (uri, body.get("to", ""), *targets):
            if not sees(named):
                return error(403, "PERMISSION_DENIED", f"Access denied for {named}")
        if (request.method, request.route) == ("POST", "/sessions"):
            return self._create_session(body["session_id"], body.get("memory_policy"))
        if found := re.fullmatch(r"/sessions/([^/]+)(.*)", request.route):
            if request.method == "DELETE":
                return self._delete_session(user, unquote(found[1]))
            return self._session(user, unquote(found[1]), found[2], body)
        if found := re.fullmatch(r"/tasks/([^/]+)", request.route):
            return self._poll(found[1])
        match request.method, request.route:
            case "GET", "/tasks":
                wanted = request.query["resource_id"]
                return ok([t for t in reversed(self.tasks.values()) if t["resource_id"] == wanted])
            case "GET", "/observer/queue":
                queue = {"queue": "Embedding", "pending": 0, "in_progress": len(self.to_embed)}
                return ok({"name": "queue", "status": {"queues": [queue]}})
            case "POST", "/content/write":
                self.files[uri] = body["content"].strip()
                return ok({"uri": uri, "vector_status": "complete"})
            case "DELETE", "/fs":
                below = self._below(uri) if request.query["recursive"] == "true" else []
                gone = [each for each in (uri, *below) if self.files.pop(each, None) is not None]
                return ok({"uri": uri, "estimated_deleted_count": len(gone)})
            case "POST", "/search/find" | "/search/search":
                return self._search(body, targets, sees)
            case "POST", "/search/grep":
                return self._grep(uri, body["pattern"])
            case "GET", "/user-settings/add-locations":
                return ok({"effective": {"resource_uri": None}})
            case "POST", "/resources/temp_upload":
                return self._upload(request)
            case "POST", "/resources":
                return self._add_resource(user, body)
            case "GET", route if route.startswith(("/fs/", "/content/")):
                return self._look(route, uri, int(request.query.get("node_limit", 1000)), sees)
        return error(404, "NOT_FOUND", "Not Found")

    def _create_session(self, name, policy):
        if name in self.live:
            return error(409, "ALREADY_EXISTS", f"Session '{name}' already exists")
        self.live[name], self.messages[name] = [], []
        self.policies[name] = policy if self.keeps_policies else None
        return ok({"session_id": name})

    def _session(self, user, name, action, body):
        if action == "/messages/batch":
            if len(body["messages"]) > 100:
                return error(400, "INVALID_ARGUMENT", "at most 100 messages")
            dropped = () if self.keeps_turn_ids else ("turn_id",)
            new = [{k: v for k, v in m.items() if k not in dropped} for m in body["messages"]]
            self.live.setdefault(name, []).extend(new)
            self.messages.setdefault(name, []).extend(new)
            return ok({"session_id": name, "added": len(new)})
        if name not in self.live:
            return error(404, "NOT_FOUND", f"Session {name} not found")
        policy = self.policies.get(name)
        if not action:
            count = len(self.live[name])
            return ok({"session_id": name, "message_count": count, "memory_policy": policy})
        archived, self.live[name] = self.live[name], []
        if not archived:
            return ok({"status": "skipped", "task_id": None, "reason": "no_messages"})
        archive = f"viking://user/{user}/sessions/{name}/history/archive_{len(self.tasks)}"
        # The model may pick any owner that the policy allows. This one picks the most public.
        peers = sorted({f"/peers/{m['peer_id']}" for m in archived if "peer_id" in m})
        owner = peers[0] if policy and not policy["self"]["enabled"] else ""
        root = f"viking://user/{user}{owner}/memories/events"
        facts = [m["parts"][0]["text"] for m in archived if m["role"] == "user"]
        files = {f"{root}/{uuid.uuid4().hex}.md": fact for fact in facts}
        adds = [{"uri": uri, "after": fact} for uri, fact in files.items()]
        files[f"{archive}/memory_diff.json"] = json.dumps({"operations": {"adds": adds}})
        task = self._new_task("session_commit", name, files | {f"{archive}/.done": ""})
        return ok({"status": "accepted", "task_id": task, "archive_uri": archive})

    def _delete_session(self, user, name):
        if self.live.pop(name, None) is None:
            return error(404, "NOT_FOUND", f"Session {name} not found")
        del self.messages[name]
        self.policies.pop(name, None)
        for uri in self._below(f"viking://user/{user}/sessions/{name}"):
            del self.files[uri]
        return ok({"session_id": name})

    def _new_task(self, kind, resource, files):
        name = str(uuid.uuid4())
        task = {"task_id": name, "task_type": kind, "resource_id": resource, "status": "running"}
        self.tasks[name], self._polls[name] = task | {"updated_at": time.time()}, [None, files]
        return name

    def _poll(self, name):
        if name not in self.tasks:
            return error(404, "NOT_FOUND", "Task not found or expired")
        task, steps = self.tasks[name], self._polls[name]
        if steps and self.extraction != "running" and (files := steps.pop(0)) is not None:
            task |= {"status": self.extraction, "updated_at": time.time()}
            if self.extraction == "completed":
                self.files |= files
                if not self.embeds_at_once:
                    self.to_embed |= {u: text for u, text in files.items() if "/memories/" in u}
            else:
                task["error"] = "the model said no"
        return ok(dict(task))

    def _search(self, body, targets, sees):
        words = _words(body["query"])
        kinds = body.get("context_type") or ["memory", "resource"]
        found = {"memories": [], "resources": [], "skills": []}
        for uri, text in (self.files | self.orphans).items():
            if "/sessions/" in uri or uri in self.to_embed or not sees(uri):
                continue
            memory = "/memories/" in uri and not uri.startswith(MISFILED)
            score = len(words & _words(text)) / (len(words) or 1)
            wanted = ("memory" if memory else "resource") in kinds
            if score and wanted and uri.startswith(tuple(targets)):
                level = 1 if uri.endswith(".overview.md") else 2
                hit = {"uri": uri, "level": level, "score": score}
                hit["abstract"] = text if memory else "A summary."
                found["memories" if memory else "resources"].append(hit)
        best = sorted(found["memories"] + found["resources"], key=lambda hit: -hit["score"])
        return ok({k: [hit for hit in v if hit in best[: body["limit"]]] for k, v in found.items()})

    def _grep(self, uri, pattern):
        if "/sessions/" in uri:
            messages = self.messages.get(uri.rpartition("/")[2], [])
            lines = [(uri, json.dumps(message, ensure_ascii=False)) for message in messages]
        else:
            lines = [(u, line) for u in self._below(uri) for line in self.files[u].splitlines()]
        if not lines:
            return error(404, "NOT_FOUND", f"File not found: {uri}")
        return ok(
            {"matches": [{"uri": u, "content": s} for u, s in lines if re.search(pattern, s)]}
        )

    def _upload(self, request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        [part] = message_from_bytes(head + request.content).get_payload()
        name = f"upload_{len(self.uploads)}"
        self.uploads[name] = (part.get_filename(), part.get_payload(decode=True))
        return ok({"temp_file_id": name})

    def _add_resource(self, user, body):
        if "timeout" in body:
            return error(400, "INVALID_ARGUMENT", "timeout: Extra inputs are not permitted")
        self.resources.append(body)
        root = body.get("to") or f"viking://resources/item_{len(self.resources)}"
        content = self.uploads[body["temp_file_id"]][1] if "temp_file_id" in body else b"A page"
        files = {f"{root}/item.md": content.decode(errors="replace")}
        if root.startswith(home := f"viking://user/{user}/peers"):  # summaries spread upwards
            files[f"{home}/.overview.md"] = files[f"{root}/item.md"]
        if body.get("reason"):
            reasons = f"viking://user/{user}/sessions/__openviking_resource_reason__"
            files[f"{reasons}/messages.jsonl"] = body["reason"]
            files[f"viking://user/{user}/memories/events/{uuid.uuid4().hex}.md"] = body["reason"]
        return ok({"root_uri": root, "task_id": self._new_task("add_resource", root, files)})

    def _look(self, route, uri, most, sees):
        below = self._below(uri)
        if uri not in self.files and not below and uri != "viking:/":
            return error(404, "NOT_FOUND", f"File not found: {uri}")
        if route == "/fs/stat":
            return ok({"uri": uri, "isDir": uri not in self.files})
        if route in ("/content/abstract", "/content/overview"):
            usual = f"The directory's {route.rpartition('/')[2]}"
            return ok(self.files.get(f"{uri}/.overview.md", usual))
        if (route == "/content/read") != (uri in self.files):
            return error(400, "INVALID_ARGUMENT", "not that kind of entry")
        if route == "/content/read":
            return ok(self.files[uri])
        if route == "/fs/ls":
            below = dict.fromkeys(re.match(rf"{re.escape(uri)}/[^/]+", u)[0] for u in below)
        entries = [
            {"uri": u, "isDir": u not in self.files}
            | {"abstract": self.files.get(f"{u}/.overview.md", "")}
            for u in filter(sees, below)
        ]
        return ok(entries[:most])

    def _below(self, uri):
        return [each for each in self.files if each.startswith(f"{uri}/")]


def _words(text):
    return {word for word in re.findall(r"\w+", text.lower()) if len(word) > 2 and word != "the"}
