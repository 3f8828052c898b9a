"""The name under which Mem0 stores each user, chosen so that no two users share one.

Mem0 trims an id, takes `*` for every user, and in most modes refuses white space. An id that it
would refuse or confuse with another is replaced by a digest. Every other id keeps its name.
"""

import hashlib
import re

from memspool.events import Origin
from memspool.providers.mem0.backend import Backend
from memspool.providers.mem0.settings import OWNER, Mem0Settings

_WILDCARD = "*"
_DIGEST = re.compile("memspool-[0-9a-f]{64}")


def stored_user(origin: Origin, settings: Mem0Settings, backend: Backend) -> str:
    """Return the name to use at Mem0. A configured user stands for everyone."""
    if settings.has_one_user:
        name = backend.spelling_of(settings.user_id)
        return name if name and name != _WILDCARD else _digest(settings.user_id)
    if not (user_id := origin.user_id):
        return OWNER
    reserved = user_id in (OWNER, _WILDCARD) or _DIGEST.fullmatch(user_id)
    if reserved or user_id != user_id.strip() or backend.is_ambiguous(user_id):
        return _digest(user_id)
    return backend.spelling_of(user_id) or _digest(user_id)


def all_names(origin: Origin, settings: Mem0Settings, backend: Backend) -> list[str]:
    """Return that name and, if it differs, the one that earlier releases wrote under.

    Others may share the earlier name, so it is only for finding a write by its key.
    """
    user_id = settings.user_id if settings.has_one_user else origin.user_id or OWNER
    names = (stored_user(origin, settings, backend), backend.spelling_of(user_id))
    return [name for name in dict.fromkeys(names) if name]


def _digest(user_id: str) -> str:
    return f"memspool-{hashlib.sha256(user_id.encode()).hexdigest()}"
