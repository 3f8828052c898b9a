"""Decides which URIs a caller may see, and where an isolated user's writes go.

Each isolated user is a peer of the server's one user, as a user's key can act for nobody else. The
server hides one peer from another only if it asks for keys, and never hides a session, so the
adapter checks every URI itself.
"""

import re
from urllib.parse import unquote

from memspool.providers.openviking.uris import PRIVATE_PREFIX, ROOT, Places

_PRIVATE_NAME = re.compile(rf"{PRIVATE_PREFIX}[^/]{{32}}")
# The server notes here the name of a deleted resource that a memory referred to, whoever's it was.
_REASONS_SESSION = "__openviking_resource_reason__"
_ABOVE_PRIVATE = re.compile(
    r"/*(?:(?:user(?:/+[^/]+)?|~)(?:/+(?:peers|sessions))?|session)?(?:/+\.[^/]*)?/*"
)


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
