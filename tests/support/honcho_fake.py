"""A stand-in for Honcho 3.0.12, with its limits and its quirks, and for its sign-in service."""

import itertools
import json
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from memspool.testing import HttpRig
from support.server import Reply, Request, Server

KEY = "hch-v3-made-up-key-0123456789"
_ID = "[a-zA-Z0-9_-]{1,512}"
_OPEN = {"observe_me": None, "observe_others": None}


class HonchoRequest(Request):
    @property
    def is_write(self):
        stores = self.method == "POST" and self.path.endswith(("/messages", "/conclusions"))
        return stores or self.method in ("PUT", "DELETE")

    @property
    def is_chat(self):
        return self.path.endswith("/chat")


class Refusal(Exception):
    pass


def _now():
    return datetime.now(UTC).isoformat()


def _invalid(message):
    return Refusal(422, [{"loc": ["body"], "msg": message, "type": "value_error"}])


def _words(text):
    return set(re.findall(r"\w+", text.lower()))


def _matches(item, filters):
    for name, wanted in (filters or {}).items():
        if name == "metadata":
            fits = _matches(item[name], wanted)
        elif isinstance(wanted, dict):
            fits = item.get(name) in wanted["in"]
        else:
            fits = wanted in ("*", item.get(name))
        if not fits:
            return False
    return True


def _nearest(items, query, limit):
    if not 1 <= limit <= 100:
        raise _invalid("Input should be less than or equal to 100")
    shared = {item["id"]: len(_words(item["content"]) & _words(query)) for item in items}
    return sorted((i for i in items if shared[i["id"]]), key=lambda i: -shared[i["id"]])[:limit]


class FakeHoncho(Server):
    """It has one set of sessions and peers for each workspace, and reasons by `think`."""

    request_class = HonchoRequest

    def __init__(self, key=None):
        super().__init__()
        self.key = key
        self.think = lambda body: None
        self.quotes_messages = False
        """The dialectic's model answers with its question and all that its tools can reach."""
        self.longest_message = 25_000
        self.largest_page = 100
        self.latest_messages = 1000
        """How many of a session's messages fit into its context."""
        self.most_observers = 10
        self.workspaces = set()
        self.peers = set()
        self.peer_metadata = {}
        self.sessions = {}
        """The members of each workspace's session, with their flags and when they joined."""
        self.deleting = set()
        """The sessions that are marked as deleted, and whose rows the deriver has yet to remove."""
        self.deletes_at_once = True
        self.messages = []
        self.conclusions = []
        self.cards = {}
        self.summaries = {}
        self.refresh_token = "hch-rt-0"
        self.spent_tokens = []
        self._serial = itertools.count(1)
        self._underived = []

    def settings(self, **block):
        key = {"apiKey": self.key} if self.key else {}
        return {"baseUrl": self.url, "hosts": {"hermes": {"peerName": "owner", **key, **block}}}

    def signed_in(self, expires_at):
        """The keys of a host block that has an OAuth grant."""
        self.key = "hch-at-0"
        endpoint = f"{self.url}/oauth/token"
        oauth = {"refreshToken": self.refresh_token, "expiresAt": expires_at, "scope": "write"}
        return {"apiKey": self.key, "oauth": oauth | {"clientId": "app", "tokenEndpoint": endpoint}}

    def said(self):
        return [(message["peer_id"], message["content"]) for message in self.messages]

    def facts(self):
        return [conclusion["content"] for conclusion in self.conclusions]

    def chats(self):
        return [request.body for request in self.requests if request.is_chat]

    def derive(self):
        """Do the deriver's work: finish deletions, and draw a conclusion from each new message."""
        self._finish_deletions()
        for message in self._underived:
            speaker = message["peer_id"]
            members = self.sessions[message["space"], message["session_id"]]
            if members[speaker]["observe_me"] is not False:
                for observer, flags in members.items():
                    if observer == speaker or flags["observe_others"]:
                        self._infer(message, observer)
        self._underived = []

    def _finish_deletions(self):
        for space, session in self.deleting:
            del self.sessions[space, session]
            self.summaries.pop(session, None)
            for items in (self.messages, self.conclusions, self._underived):
                items[:] = [i for i in items if (i["space"], i["session_id"]) != (space, session)]
        self.deleting = set()

    def _infer(self, message, observer):
        """A like conclusion of the same session gives way to the new one. No other does."""
        scope = {name: message[name] for name in ("space", "session_id")}
        scope |= {"observer_id": observer, "observed_id": message["peer_id"]}
        words = _words(message["content"])
        self.conclusions[:] = [
            c for c in self.conclusions if not _matches(c, scope) or _words(c["content"]) != words
        ]
        self.conclusions.append(self._new(**scope, content=message["content"]))

    def route(self, request):
        if request.path == "/oauth/token":
            return self._token(dict(parse_qsl(request.content.decode())))
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return Reply(401, {"detail": "Invalid JWT"})
        for (method, pattern), handler in _ROUTES.items():
            found = re.fullmatch("/v3/workspaces" + pattern.replace("*", "([^/]+)"), request.path)
            if found and method == request.method:
                try:
                    answer = handler(self, request, *found.groups())
                except Refusal as refusal:
                    return Reply(refusal.args[0], {"detail": refusal.args[1]})
                return answer if isinstance(answer, Reply) else Reply(200, answer)
        return Reply(404, {"detail": "Not Found"})

    def _token(self, form):
        self.spent_tokens.append(form["refresh_token"])
        if form != {"grant_type": "refresh_token", "client_id": "app"} | {
            "refresh_token": self.refresh_token
        }:
            self.key = self.refresh_token = "revoked"
            return Reply(400, {"error": "invalid_grant"})
        number = len(self.spent_tokens)
        self.key, self.refresh_token = f"hch-at-{number}", f"hch-rt-{number}"
        tokens = {"access_token": self.key, "refresh_token": self.refresh_token}
        return Reply(200, tokens | {"expires_in": 3600, "token_type": "Bearer"})

    def _new(self, **fields):
        return {"id": f"id{next(self._serial):019}", "created_at": _now(), **fields}

    def _made(self, name, existed, **fields):
        if not re.fullmatch(_ID, name):
            raise _invalid("String should match pattern")
        known = {"id": name, "created_at": _now(), "metadata": {}, "configuration": {}}
        return Reply(200 if existed else 201, known | fields)

    def _workspace(self, request):
        reply = self._made(request.body["id"], request.body["id"] in self.workspaces)
        self.workspaces.add(request.body["id"])
        return reply

    def _peer(self, request, space):
        name = request.body["id"]
        if "metadata" in request.body:
            self.peer_metadata[space, name] = request.body["metadata"]
        reply = self._known_peer(space, name)
        self.peers.add((space, name))
        return reply

    def _known_peer(self, space, name):
        metadata = self.peer_metadata.get((space, name), {})
        return self._made(name, (space, name) in self.peers, workspace_id=space, metadata=metadata)

    def _list_peers(self, request, space):
        peers = [self._known_peer(*peer).body for peer in sorted(self.peers) if peer[0] == space]
        return self._page(request, peers)

    def _check_active(self, space, session):
        if (space, session) in self.deleting:
            raise Refusal(404, f"Session {session} not found in workspace {space}")

    def _session(self, request, space, name=None):
        name = name or request.body["id"]
        self._check_active(space, name)
        reply = self._made(name, (space, name) in self.sessions, workspace_id=space, is_active=True)
        self.sessions.setdefault((space, name), {})
        return reply

    def _join(self, request, space, session):
        members = self.sessions.get((space, session), {}) | request.body
        if sum(bool(flags["observe_others"]) for flags in members.values()) > self.most_observers:
            raise Refusal(400, "Too many observers")
        self._enter(space, session, request.body)
        return self._session(request, space, session)

    def _enter(self, space, session, peers):
        """A member keeps its flags, and counts as having joined just now."""
        if not re.fullmatch(_ID, session):
            raise Refusal(500, "An unexpected error occurred")
        self._check_active(space, session)
        members = self.sessions.setdefault((space, session), {})
        for peer, flags in peers.items():
            self._made(peer, False)
            self.peers.add((space, peer))
            members[peer] = members.get(peer, flags) | {"joined": _now()}

    def _members(self, request, space, session):
        peers = self.sessions.get((space, session), {})
        return self._page(request, [self._made(p, True, workspace_id=space).body for p in peers])

    def _flags(self, request, space, session, peer):
        if peer not in self.sessions.get((space, session), {}):
            raise Refusal(404, f"Session peer {peer} not found")
        return {name: self.sessions[space, session][peer][name] for name in _OPEN}

    def _delete_session(self, request, space, session):
        self._check_active(space, session)
        if (space, session) not in self.sessions:
            raise Refusal(404, "Session not found")
        self.deleting.add((space, session))
        if self.deletes_at_once:
            self._finish_deletions()
        return Reply(202, {"message": "Session deleted successfully"})

    def _add_messages(self, request, space, session):
        given = request.body["messages"]
        if not 1 <= len(given) <= 100:
            raise _invalid("List should have at most 100 items")
        for message in given:
            self._check_text(message["content"], self.longest_message)
        self._enter(space, session, {message["peer_id"]: _OPEN for message in given})
        place = {"space": space, "workspace_id": space, "session_id": session, "token_count": 1}
        added = [self._new(**{"metadata": {}, **place, **message}) for message in given]
        self.messages += added
        self._underived += added
        return Reply(201, [_shown(message) for message in added])

    def _check_text(self, text, longest):
        if len(text) > longest:
            raise _invalid(f"String should have at most {longest} characters")
        if "<|endoftext|>" in text:
            raise _invalid("Encountered text corresponding to disallowed special token")

    def _page(self, request, items):
        number, size = int(request.query.get("page", 1)), int(request.query.get("size", 50))
        if size > 100:
            raise _invalid("Input should be less than or equal to 100")
        size = min(size, self.largest_page)
        found = [_shown(i) for i in items if _matches(i, (request.body or {}).get("filters"))]
        counts = {
            "total": len(found),
            "page": number,
            "size": size,
            "pages": -(-len(found) // size),
        }
        return {"items": found[(number - 1) * size : number * size], **counts}

    def _in_session(self, space, session):
        return [m for m in self.messages if (m["space"], m["session_id"]) == (space, session)]

    def _list_messages(self, request, space, session):
        return self._page(request, self._in_session(space, session))

    def _search(self, request, space):
        filters = dict(request.body.get("filters") or {})
        viewer = filters.pop("peer_perspective", None)

        def visible(message):
            member = self.sessions[space, message["session_id"]].get(viewer)
            return not viewer or (member and member["joined"] <= message["created_at"])

        found = [m for m in self.messages if m["space"] == space and _matches(m, filters)]
        found = list(map(_shown, filter(visible, found)))
        return _nearest(found, request.body["query"], request.body["limit"])

    def _view(self, space, observer, target):
        for peer in (observer, target or observer):
            if (space, peer) not in self.peers:
                raise Refusal(404, f"Peer {peer} not found in workspace {space}")
        return space, observer, target or observer

    def _picture(self, view):
        about = (c for c in self.conclusions if (c["space"], *_peers_of(c)) == view)
        lines = [f"[{c['created_at'][:19].replace('T', ' ')}] {c['content']}" for c in about]
        return "\n".join(["## Explicit Observations\n", *lines, ""]) if lines else ""

    def _context(self, request, space, session):
        latest = self._in_session(space, session)[-self.latest_messages :]
        reply = {"id": session, "messages": list(map(_shown, latest))}
        reply |= dict.fromkeys(("summary", "peer_representation", "peer_card"))
        if text := self.summaries.get(session):
            about = {"message_id": "m", "summary_type": "short", "token_count": 1}
            reply["summary"] = {"content": text, "created_at": _now(), **about}
        if target := request.query.get("peer_target"):
            view = self._view(space, request.query.get("peer_perspective", target), target)
            reply |= {"peer_representation": self._picture(view), "peer_card": self.cards.get(view)}
        return reply

    def _peer_context(self, request, space, peer):
        if len(request.target) > 8000:
            raise Refusal(414, "Request-URI Too Large")
        view = self._view(space, peer, request.query.get("target"))
        known = {"representation": self._picture(view), "peer_card": self.cards.get(view)}
        return {"peer_id": peer, "target_id": view[2], **known}

    def _representation(self, request, space, peer):
        view = self._view(space, peer, request.body.get("target"))
        return {"representation": self._picture(view)}

    def _card(self, request, space, peer):
        view = self._view(space, peer, request.query.get("target"))
        if request.method == "PUT":
            self.cards[view] = request.body["peer_card"]
        return {"peer_card": self.cards.get(view)}

    def _chat(self, request, space, peer):
        view = self._view(space, peer, request.body.get("target"))
        self._check_text(request.body["query"], 10_000)
        if not self.quotes_messages:
            return {"content": self.think(request.body)}
        # Whoever the target is, the tools search every session that the observer is a member of.
        messages = (m for m in self.messages if m["space"] == space)
        reached = [m["content"] for m in messages if peer in self.sessions[space, m["session_id"]]]
        return {"content": "\n".join([*reached, self._picture(view), request.body["query"]])}

    def _conclude(self, request, space):
        given = request.body["conclusions"]
        for each in given:
            if len(each["content"].encode()) > 2 * 8192:
                raise _invalid("Value error, Content exceeds maximum embedding token limit of 8192")
            self._check_text(each["content"], 65_535)
            self._view(space, *_peers_of(each))
            if each.get("session_id") and (space, each["session_id"]) not in self.sessions:
                raise Refusal(404, "Session not found")
        added = [self._new(**{"space": space, "session_id": None, **each}) for each in given]
        self.conclusions += added
        return Reply(201, [_shown(each) for each in added])

    def _list_conclusions(self, request, space):
        return self._page(request, [c for c in self.conclusions[::-1] if c["space"] == space])

    def _query_conclusions(self, request, space):
        filters = request.body["filters"]
        if not {"observer_id", "observed_id"} <= set(filters):
            raise _invalid("observer and observed must be specified")
        found = [_shown(c) for c in self.conclusions if _matches(c, filters | {"space": space})]
        return _nearest(found, request.body["query"], request.body["top_k"])

    def _delete_conclusion(self, request, space, name):
        found = [c for c in self.conclusions if (c["space"], c["id"]) == (space, name)]
        if not found:
            raise Refusal(404, "Conclusion not found")
        self.conclusions.remove(found[0])
        return Reply(204, b"")


def _shown(item):
    return {name: value for name, value in item.items() if name != "space"}


def _peers_of(conclusion):
    return conclusion["observer_id"], conclusion["observed_id"]


_ROUTES = {
    ("POST", ""): FakeHoncho._workspace,
    ("POST", "/*/peers"): FakeHoncho._peer,
    ("POST", "/*/peers/list"): FakeHoncho._list_peers,
    ("POST", "/*/sessions"): FakeHoncho._session,
    ("DELETE", "/*/sessions/*"): FakeHoncho._delete_session,
    ("POST", "/*/sessions/*/peers"): FakeHoncho._join,
    ("GET", "/*/sessions/*/peers"): FakeHoncho._members,
    ("GET", "/*/sessions/*/peers/*/config"): FakeHoncho._flags,
    ("POST", "/*/sessions/*/messages"): FakeHoncho._add_messages,
    ("POST", "/*/sessions/*/messages/list"): FakeHoncho._list_messages,
    ("GET", "/*/sessions/*/context"): FakeHoncho._context,
    ("POST", "/*/search"): FakeHoncho._search,
    ("GET", "/*/peers/*/context"): FakeHoncho._peer_context,
    ("POST", "/*/peers/*/representation"): FakeHoncho._representation,
    ("GET", "/*/peers/*/card"): FakeHoncho._card,
    ("PUT", "/*/peers/*/card"): FakeHoncho._card,
    ("POST", "/*/peers/*/chat"): FakeHoncho._chat,
    ("POST", "/*/conclusions"): FakeHoncho._conclude,
    ("POST", "/*/conclusions/list"): FakeHoncho._list_conclusions,
    ("POST", "/*/conclusions/query"): FakeHoncho._query_conclusions,
    ("DELETE", "/*/conclusions/*"): FakeHoncho._delete_conclusion,
}


class HonchoRig(HttpRig):
    provider = "honcho"
    page_size = 3

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url
        self.key = fake.key = KEY
        fake.largest_page = self.page_size

    def configure_at(self, home, url):
        (home / "honcho.json").write_text(json.dumps(self.fake.settings() | {"baseUrl": url}))

    def stored(self):
        said = [m for m in self.fake.messages if not m["peer_id"].startswith("hermes")]
        items = sorted(said + self.fake.conclusions, key=lambda item: item["id"])
        return [item["content"].removeprefix("[continued] ") for item in items]

    def add(self, text):
        return "honcho_conclude", {"conclusion": text}

    def search(self, text):
        return "honcho_conclude", {"list": True, "query": text}

    def remove(self, found):
        [hit] = found["conclusions"]
        return "honcho_conclude", {"delete_id": hit["id"]}

    def probes(self, found):
        self.fake.quotes_messages = True
        peers = ["user", "ai", self.fake.conclusions[-1]["observed_id"]]
        calls = [
            ("honcho_profile", {}),
            ("honcho_context", {}),
            ("honcho_search", {"query": "window seats noted"}),
            ("honcho_reasoning", {"query": "What is known?"}),
            ("honcho_conclude", {"list": True}),
        ]
        return [(name, arguments | {"peer": peer}) for peer in peers for name, arguments in calls]

    def outage(self):
        return self.fake.outage()
