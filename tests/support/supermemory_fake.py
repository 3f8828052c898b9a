"""Supermemory's API v5, as its OpenAPI file and its manual describe it.

It draws one memory from each thing the user said, and from each note. The routes of v3 and v4 on
which Hermes writes lead to the same store.
"""

import itertools
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from memspool.testing import HttpRig
from support.server import Reply, Server

KEY = "sm_made_up_for_these_tests"
_WHEN = {"createdAt": "2026-01-01T00:00:00Z", "updatedAt": "2026-01-01T00:00:00Z"}
_ADD_FIELDS = {"content", "id", "supportingContext", "metadata", "date"}
_SPEAKER = re.compile(r"(?:^|\n\n)(user|assistant)(?: \(.*?\))?: ")


@dataclass
class Document:
    id: str
    own_id: str | None
    namespace: str
    content: str
    metadata: dict
    statuses: list
    memories: dict = field(default_factory=dict)

    def said(self):
        if self.metadata.get("type") != "full_session":
            return [self.content.removeprefix("Note: ")]
        pieces = _SPEAKER.split(self.content)[1:]
        return [
            text for role, text in zip(pieces[::2], pieces[1::2], strict=True) if role == "user"
        ]

    def shown(self):
        system = {"status": self.statuses[0], "dreamingStatus": "done", **_WHEN}
        blank = {"title": None, "type": "text", "summary": None}
        return {"id": self.id, "metadata": self.metadata, "system": system, **blank}


class FakeSupermemory(Server):
    def __init__(self):
        super().__init__()
        self.documents = []
        self.adds = []
        self.billed = []
        """Each text that was processed."""
        self.fetched = []
        self.fates = []
        """For each of the next documents, the statuses that it shows in turn. Else queued, done."""
        self.busy = False
        """No document can be deleted."""
        self.lasting, self.recent = [], []
        """The profile of each namespace that `profiles` does not name."""
        self.profiles = {}
        self.replaced = set()
        """The texts of memories that have a later version. They are listed, and never found."""
        self._numbers = itertools.count(1000)

    def configure(self, home, url=None, **settings):
        (home / ".env").write_text(f"SUPERMEMORY_API_KEY={KEY}\n")
        settings = {"base_url": url or self.url, **settings}
        (home / "supermemory.json").write_text(json.dumps(settings))

    def texts(self, namespace="hermes"):
        return [text for each in self._in(namespace) for text in each.said()]

    def calls(self, route):
        return [request for request in self.requests if request.path.endswith(route)]

    def plant(self, content, namespace="hermes", own_id=None, statuses=("done",), **metadata):
        number = next(self._numbers)
        document = Document(f"doc{number}", own_id, namespace, content, metadata, list(statuses))
        document.memories = {f"mem{number}{n}": text for n, text in enumerate(document.said())}
        self.documents.append(document)
        self.billed.append(content)
        return document

    def route(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return _error(401, "Unauthorized")
        if request.path in ("/v3/documents", "/v4/conversations"):
            return self._from_hermes(request.body)
        found = re.fullmatch(r"/ns/([\w:-]{1,100})/(document/(?=.)|[a-z/]+)([^/]*)", request.path)
        namespace, route, id = found.groups() if found else ("", "", "")
        match request.method, route:
            case "POST", "document":
                return self._add(namespace, request.body)
            case "GET", "document/":
                return self._get(namespace, unquote(id))
            case "DELETE", "document":
                return self._delete(namespace, request.body["ids"])
            case "DELETE", "memories":
                return self._forget(namespace, request.body["ids"])
            case "POST", "search":
                return self._search(namespace, request.body)
            case "POST", "profile":
                return self._profile(namespace)
            case "POST", "list/documents":
                return self._list(namespace, request.query, request.body)
            case "POST", "list/memories":
                return self._list_memories(namespace, request.query)
        return _error(404, "Not found")

    def _in(self, namespace):
        return [each for each in self.documents if each.namespace == namespace]

    def _find(self, namespace, id):
        return next((each for each in self._in(namespace) if id in (each.id, each.own_id)), None)

    def _from_hermes(self, body):
        said = (f"{m['role']}: {m['content']}" for m in body.get("messages", ()))
        [tag] = body["containerTags"]
        document = self.plant(body.get("content") or "\n\n".join(said), tag, **body["metadata"])
        return Reply(200, {"id": document.id, "status": "queued"})

    def _add(self, namespace, body):
        content, metadata = body["content"], body.get("metadata", {})
        if (
            not set(body) <= _ADD_FIELDS
            or not content.strip()
            or not re.fullmatch(r"[\w-]{1,255}", body["id"])
            or len(body.get("supportingContext", "").encode("utf-16-le")) > 3000
            or not all(map(_is_flat, metadata.values()))
        ):
            return Reply(400, {"success": False, "error": [{"message": "Invalid input"}]})
        self.adds.append(body)
        if re.fullmatch(r"https?://\S+", content.strip()):
            self.fetched.append(content)
        if not (document := self._find(namespace, body["id"])):
            fate = self.fates.pop(0) if self.fates else ("queued", "done")
            document = self.plant(content, namespace, body["id"], fate, **metadata)
        elif content != document.content:
            document.content += f"\n\n{content}"
            self.billed.append(content)
        return Reply(200, {"id": document.id, "status": document.statuses[0]})

    def _get(self, namespace, id):
        if not (document := self._find(namespace, id)):
            return _error(404, "Document not found")
        document.statuses = document.statuses[1:] or document.statuses
        return Reply(200, {**document.shown(), "content": document.content})

    def _delete(self, namespace, ids):
        if not 1 <= len(ids) <= 100:
            return _error(400, "Invalid ids")
        errors = []
        for id in ids:
            if (document := self._find(namespace, id)) and not self.busy:
                self.documents.remove(document)
            else:
                errors.append({"id": id, "error": "Not deleted"})
        return Reply(200, {"count": len(ids) - len(errors), "errors": errors})

    def _forget(self, namespace, ids):
        gone = {i: d.memories.pop(i) for d in self._in(namespace) for i in ids if i in d.memories}
        errors = [{"id": id, "error": "Not found"} for id in ids if id not in gone]
        matches = [{"id": id, "memory": text} for id, text in gone.items()]
        return Reply(200, {"count": len(gone), "errors": errors, "matches": matches})

    def _search(self, namespace, body):
        mode, asked = body["searchMode"], _words(body["query"])
        if mode not in ("hybrid", "memories", "chunks") or not 1 <= body["limit"] <= 100:
            return _error(400, "Invalid search")
        results = []
        for document in self._in(namespace):
            memories = [("memory", *memory) for memory in document.memories.items()]
            chunks = [("chunk", f"chunk{document.id}", document.content)]
            kinds = {"memories": memories, "chunks": chunks, "hybrid": memories + chunks}
            source = {"document": {**document.shown(), "system": _WHEN}}
            for kind, id, text in kinds[mode]:
                similarity = len(asked & _words(text)) / max(len(asked), 1)
                if similarity >= body.get("threshold", 0.3) and text not in self.replaced:
                    hit = {"id": id, kind: text, "similarity": similarity, "metadata": {}}
                    hit |= {"isLatest": True, "isInference": False, "system": _WHEN}
                    results.append(hit | ({"included": source} if "include" in body else {}))
        results.sort(key=lambda hit: -hit["similarity"])
        return Reply(200, {"results": results[: body["limit"]], "searchTime": 1})

    def _profile(self, namespace):
        lasting, recent = self.profiles.get(namespace, (self.lasting, self.recent))
        lists = {"static": lasting, "dynamic": recent}
        profile = {
            name: [{"id": f"{name}{n}{namespace}", "memory": text} for n, text in enumerate(texts)]
            for name, texts in lists.items()
        }
        return Reply(200, {"profile": {**profile, "buckets": {}}})

    def _list(self, namespace, query, body):
        wanted = {each["field"]: each["value"] for each in body["filter"]["operands"]}
        matching = [d for d in self._in(namespace) if wanted.items() <= d.metadata.items()][::-1]
        documents = [{**each.shown(), "url": None, "content": each.content} for each in matching]
        return _page("documents", documents, query)

    def _list_memories(self, namespace, query):
        flags = dict.fromkeys(("isStatic", "isInference", "isForgotten"), False)
        usual = {"metadata": {}, "version": 1, "system": _WHEN, **flags}
        memories = [
            {"id": id, "memory": text, "isLatest": text not in self.replaced, **usual}
            for document in self._in(namespace)
            for id, text in document.memories.items()
        ]
        return _page("memories", memories[::-1], query)


class SupermemoryRig(HttpRig):
    provider = "supermemory"
    key = KEY

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url

    def configure_at(self, home, url):
        self.fake.configure(home, url)

    def stored(self):
        return [text for document in self.fake.documents for text in document.said()]

    def add(self, text):
        return "supermemory_store", {"content": text}

    def search(self, text):
        return "supermemory_search", {"query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "supermemory_forget", {"id": hit["id"]}

    def probes(self, found):
        ids = [id for each in self.fake.documents for id in (each.id, *each.memories)]
        return [
            ("supermemory_profile", {"query": "locker"}),
            ("supermemory_forget", {"query": "locker code"}),
            *(("supermemory_forget", {"id": id}) for id in ids),
        ]

    def outage(self):
        return self.fake.outage()


def _page(kind, items, query):
    page, limit = int(query["page"]), int(query["limit"])
    if limit > 100:
        return _error(400, "Invalid limit")
    pages = {"currentPage": page, "totalItems": len(items), "totalPages": -(-len(items) // limit)}
    empty = {"documents": [], "chunks": [], "memories": [], "pagination": pages}
    return Reply(200, empty | {kind: items[(page - 1) * limit : page * limit]})


def _error(status, message):
    return Reply(status, {"error": message})


def _is_flat(value):
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | int | float)


def _words(text):
    return set(re.findall(r"\w{3,}", text.lower()))
