"""The session and the peers that Hermes's own adapter would use for an origin."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePath

from memspool.events import Origin
from memspool.providers.honcho.settings import Options

_LONGEST_SESSION = 100
_LONGEST_PEER = 512
_FORBIDDEN = "[^a-zA-Z0-9_-]"


@dataclass(frozen=True)
class Names:
    session: str
    user: str
    ai: str


def names_for(options: Options, origin: Origin) -> Names:
    session = _session(options, origin) or origin.session_id
    return Names(
        _id(session, _LONGEST_SESSION),
        _id(_user(options, origin, session), _LONGEST_PEER),
        _id(options.ai_peer, _LONGEST_PEER),
    )


def cleaned(name: str) -> str:
    """Return the name in the characters and the length that Honcho allows."""
    return _id(name, _LONGEST_PEER)


def is_id(name: str) -> bool:
    return name == cleaned(name)


def has_hash_of(name: str, source: str) -> bool:
    """Say whether `names_for` has made `name` distinct with a hash of `source`."""
    return f"-{_digest(source)[:8]}" in name


def _session(options: Options, origin: Origin) -> str:
    key = (origin.labels or {}).get("gateway_session_key", "")
    if _loses_letters(key):
        return _marked(_slug(key), key, _LONGEST_SESSION)
    if slug := _slug(key):
        return slug if len(slug) <= _LONGEST_SESSION else _marked(slug, key, _LONGEST_SESSION)

    strategy = options.session_strategy
    prefix = f"{options.peer_name}-" if options.session_peer_prefix and options.peer_name else ""
    if strategy == "per-session":
        return prefix + origin.session_id
    if mapped := options.sessions.get(origin.cwd or ""):
        return mapped
    if title := _slug(origin.title or ""):
        return prefix + title
    folder = (origin.repository if strategy == "per-repo" else None) or origin.cwd
    if folder and strategy in ("per-repo", "per-directory"):
        return prefix + PurePath(folder).name
    return options.workspace


def _user(options: Options, origin: Origin, session: str) -> str:
    given = (origin.user_id, (origin.labels or {}).get("user_id_alt"))
    ids = [each.strip() for each in given if each and each.strip()]
    if options.peer_name and (options.pin_user_peer or not ids):
        return options.peer_name
    if not ids:
        return f"user-{session}" if ":" in session else f"user-default-{session}"
    aliases = options.user_peer_aliases
    if alias := next(filter(None, map(aliases.get, ids)), None):
        return alias

    name = options.runtime_peer_prefix + ids[0]
    plain = re.sub(_FORBIDDEN, "-", name)
    taken = {_id(peer, _LONGEST_PEER) for peer in (options.peer_name or "", *aliases.values())}
    clashes = options.runtime_peer_prefix and (plain != name or plain in taken)
    if not (clashes or _loses_letters(name)):
        return plain
    marked = (f"{plain}-{_digest(name)[:digits]}" for digits in (8, 12, 16, 24, 32))
    return next((peer for peer in marked if peer not in taken), f"{plain}-{_digest(name)}")


def _loses_letters(name: str) -> bool:
    """Hermes gives all such names of one length the same id, and so mixes people up."""
    return any(letter.isalnum() and not letter.isascii() for letter in name)


def _id(name: str, longest: int) -> str:
    plain = re.sub(_FORBIDDEN, "-", name)
    return plain if len(plain) <= longest else _marked(plain, name, longest)


def _slug(name: str) -> str:
    return re.sub(f"{_FORBIDDEN}+", "-", name).strip("-")


def _marked(plain: str, name: str, longest: int) -> str:
    mark = f"-{_digest(name)[:8]}"
    return plain[: longest - len(mark)].rstrip("-") + mark


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()
