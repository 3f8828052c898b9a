"""Where things lie in OpenViking, and the older ways to spell those places."""

import hashlib
import re
from dataclasses import dataclass
from urllib.parse import unquote

from memspool.providers import digests

ROOT = "viking://"
PRIVATE_PREFIX = "memspool-private-"
_MEMORY_FILE = re.compile(
    r"viking://(?:~|user(?:/[^/]+)?)(?:/peers/[^/]+)?/memories/(?:[^/]+/)*[^/.][^/]*\.md"
)
_WITHOUT_USER = re.compile(
    r"viking://(?:~(?=/|$)|user(?=/(?:memories|resources|skills|sessions|peers)(?:/|$)))"
)
_PRIVATE_NAME = re.compile(rf"{PRIVATE_PREFIX}[^/]{{32}}")
# The server notes here the name of a deleted resource that a memory referred to, whoever's it was.
_REASONS_SESSION = "__openviking_resource_reason__"
_ABOVE_PRIVATE = re.compile(
    r"/*(?:(?:user(?:/+[^/]+)?|~)(?:/+(?:peers|sessions))?|session)?(?:/+\.[^/]*)?/*"
)


@dataclass(frozen=True)
class Places:
    """The URIs of one caller's shared and private directories."""

    user: str
    agent: str
    peer: str | None = None
    """The peer that holds the caller's private memories, if the caller is isolated."""

    @property
    def home(self) -> str:
        return f"viking://user/{self.user}"

    @property
    def shared_peer(self) -> str:
        return f"{self.home}/peers/{self.agent}"

    @property
    def private(self) -> str | None:
        return self.peer and f"{self.home}/peers/{self.peer}"

    @property
    def memories(self) -> str:
        """The shared memories, where Hermes means to put its own."""
        return f"{self.shared_peer}/memories"

    @property
    def misfiled(self) -> str:
        """Where Hermes's memories land, as it omits the user: since 0.4.17, under user `peers`."""
        return f"viking://user/peers/{self.agent}/memories"

    def memory(self, directory: str, key: str) -> str:
        """Name a job's memory file. The name is longer than Hermes's, to tell the two apart."""
        owner = self.private or self.shared_peer
        return f"{owner}/memories/{directory}/mem_{digest(key)[:16]}.md"

    def session(self, name: str) -> str:
        return f"{self.home}/sessions/{name}"

    def in_full(self, uri: str) -> str:
        """Put the user's name into `viking://

        /...` and `viking://user/memories/...`.
        """
        own = self.home
        short = None if uri.startswith(f"{own}/") else _WITHOUT_USER.match(uri)
        return own + uri[short.end() :] if short else uri


def is_memory_file(uri: str) -> bool:
    """Tell whether a URI names one memory file, and not a generated summary (a dot file)."""
    plain = uri.isprintable() and not re.search(r"[?#\\{]|%2[ef]|/\.\.?/", uri, re.I)
    return plain and bool(_MEMORY_FILE.fullmatch(uri))


def is_from_hermes(uri: str) -> bool:
    return bool(re.search(r"/mem_[0-9a-f]{12}\.md$", uri))


def private_peer(agent: str, user_id: str | None) -> str:
    """Name an isolated user's peer. The server takes only a few ASCII characters in an id."""
    return PRIVATE_PREFIX + digests.digest(agent, user_id)


def session_name(session_id: str, peer: str | None) -> str:
    """Name a session: by Hermes's own id, if the server can use that as a directory's name.

    A private session starts with its peer's name, and no other session may look like one.
    """
    if peer or PRIVATE_PREFIX in session_id.lower():
        return f"{peer or 'session'}-{digest(session_id)[:16]}"
    if re.fullmatch(r"\w[\w.@-]{0,127}", session_id, re.ASCII):
        return session_id
    return f"{slug(session_id)}-{digest(session_id)[:16]}"


def slug(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:48] or "item"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_hidden(places: Places, uri: str) -> bool:
    """Tell whether the URI, however it is spelled, lies in somebody else's private place."""
    spelled = unquote(uri).lower()
    names = _PRIVATE_NAME.findall(spelled)
    return _REASONS_SESSION in spelled or any(name != places.peer for name in names)


def is_above_private(uri: str) -> bool:
    """Tell whether the URI is a directory that private places lie under, or its summary file.

    The server writes such a directory's summary from those of its children.
    """
    path = unquote(uri).lower().removeprefix(ROOT).partition("?")[0]
    return bool(_ABOVE_PRIVATE.fullmatch(path))


def private_counterpart(places: Places, uri: str) -> str | None:
    """Return the caller's private place that corresponds to a shared memory or resource URI."""
    owners = "|".join(re.escape(f"{root}/") for root in (places.shared_peer, places.home))
    shared = re.match(rf"(?:{owners})(?=(?:memories|resources)\b)|{ROOT}(?=resources\b)", uri)
    return f"{places.private}/{uri[shared.end() :]}" if shared and places.private else None


def visible_roots(places: Places, scope: str | None) -> list[str]:
    """Return the directories within `scope` that hold what the caller may search."""
    own = [f"{places.home}/{name}" for name in ("memories", "resources", "skills")]
    roots = [f"{ROOT}resources", *own, places.shared_peer, *filter(None, [places.private])]
    return [root for root in roots if is_within(root, scope or ROOT)]


def is_within(uri: str, directory: str) -> bool:
    return f"{uri}/".startswith(f"{directory.removesuffix('/')}/")
