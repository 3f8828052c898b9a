"""The session and the peers that Hermes's own adapter would use for an origin."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePath

from memspool.config.files import as_mapping
from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.honcho.settings import Options, Settings

_LONGEST_SESSION = 100
_LONGEST_PEER = 512
_FORBIDDEN = "[^a-zA-Z0-9_-]"
_READABLE_CHARS = 60
_HASHED = re.compile(r".*-sha-[0-9a-f]{32}")
_UNNAMED_OWNER = "user-default-"


@dataclass(frozen=True)
class Names:
    """The ids of a session, its user's peer and its AI's peer."""

    session: str
    user: str
    ai: str


def names_for(options: Options, origin: Origin) -> Names:
    """Return the names that Hermes's own adapter would use."""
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
    """Tell whether a name has non-ASCII letters. Hermes gives all such of one length one id."""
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


@dataclass(frozen=True, kw_only=True)
class Place(Names):
    """The session and peers that Memspool uses, with users kept apart."""

    own_ai: str
    """What the tools' `ai` stands for. A named user has an AI peer that nobody else reads."""
    user_hash: str | None
    """Identifies a named user. None for the profile's owner."""
    is_alias: bool
    """`userPeerAliases` names the user's peer, so several ids may have it on purpose."""
    isolated: bool
    """The turns go to a session of their own, in which `own_ai` answers."""
    conversation: str
    """Identifies the conversation among others that share the session."""
    single_conversation: bool
    """The session is meant to hold this conversation alone."""
    former_session: str | None
    former_user: str | None
    profile_peers: frozenset[str]
    """The owner's and the AI's peers, in each profile that the settings file describes."""

    @property
    def speaker(self) -> str:
        """The peer that sends the AI's messages."""
        return self.own_ai if self.isolated else self.ai

    @property
    def user_peers(self) -> list[str]:
        return [self.user, self.former_user] if self.former_user else [self.user]

    def peer(self, given: str) -> str:
        """Return the peer that a tool's `peer` argument stands for."""
        peer = {"user": self.user, "ai": self.ai}.get(given.lower()) or cleaned(given)
        return self.own_ai if peer == self.ai else self.user if peer == self.former_user else peer

    def may_access(self, peer: str) -> bool:
        """Say whether this user may read and change what is stored about `peer`."""
        if peer in (*self.user_peers, self.own_ai):
            return True
        return self.user_hash is None and _is_profile_peer(peer, self.profile_peers)


def place_for(settings: Settings, origin: Origin) -> Place:
    """Return Hermes's names for an origin, with a hash wherever they could be another's."""
    options, labels = settings.options, origin.labels or {}
    stock, profile_peers = names_for(options, origin), _profile_peers(settings)
    user, former_user, user_hash = _choose_user(options, origin, stock.user, profile_peers)
    isolated = bool(origin.isolated and user_hash)
    key = labels.get("gateway_session_key")
    per_session = options.session_strategy == "per-session" and not key

    session = stock.session
    if isolated:
        session = hashed(cleaned(origin.session_id), digest(user_hash, origin.session_id))
    elif key and _is_ambiguous_key(key) and not has_hash_of(session, key):
        session = hashed(session, digest("key", key))
    elif per_session and cleaned(origin.session_id) != origin.session_id:
        session = hashed(session, digest("session", origin.session_id))
    elif _HASHED.fullmatch(session):
        session = hashed(session, digest("name", session))
    has_former = session != stock.session and not _HASHED.fullmatch(stock.session)
    return Place(
        session=session,
        user=user,
        ai=stock.ai,
        own_ai=hashed(stock.ai, digest(stock.ai, user_hash)) if user_hash else stock.ai,
        user_hash=user_hash,
        is_alias=user in map(cleaned, options.user_peer_aliases.values()),
        isolated=isolated,
        conversation=digest(stock.ai, origin.session_id),
        single_conversation=isolated or per_session,
        former_session=stock.session if has_former else None,
        former_user=former_user,
        profile_peers=profile_peers,
    )


def hashed(name: str, suffix: str) -> str:
    """Return a name of the form that no id is allowed to keep as it is."""
    return f"{name[:_READABLE_CHARS]}-sha-{suffix}"


def _choose_user(
    options: Options, origin: Origin, stock: str, profile_peers: frozenset[str]
) -> tuple[str, str | None, str | None]:
    """Return the user's peer, their former peer, and the hash that identifies them."""
    labels = origin.labels or {}
    user_id = origin.user_id or labels.get("user_id_alt")
    if options.peer_name and (options.pin_user_peer or not user_id):
        return stock, None, None
    if not user_id:  # Hermes's API server tells its callers apart by a session key alone
        if not (key := labels.get("gateway_session_key")):
            return stock, None, None
        suffix = digest("key", key)
        if _is_ambiguous_key(key) and not has_hash_of(stock, key):
            return hashed(stock, suffix), stock, suffix
        return stock, None, suffix

    aliases = options.user_peer_aliases
    if any(aliases.get(each or "") for each in (user_id, labels.get("user_id_alt"))):
        is_owner = stock == cleaned(options.peer_name or "")
        return stock, None, None if is_owner else digest("user", stock)

    name = options.runtime_peer_prefix + user_id
    suffix = digest("user", name)
    if _is_profile_peer(stock, profile_peers) or _HASHED.fullmatch(stock):
        return hashed(stock, suffix), None, suffix
    if stock == name or has_hash_of(stock, name):
        return stock, None, suffix
    return hashed(stock, suffix), stock, suffix


def _is_ambiguous_key(key: str) -> bool:
    """Say whether cleaning loses more of a gateway's key than the colons between its parts."""
    return not all(part and cleaned(part) == part for part in key.split(":"))


def _is_profile_peer(peer: str, profile_peers: frozenset[str]) -> bool:
    if _HASHED.fullmatch(peer):
        return False
    return peer in profile_peers or peer.startswith(_UNNAMED_OWNER)


def _profile_peers(settings: Settings) -> frozenset[str]:
    options, file = settings.options, settings.file
    names = [options.peer_name, options.ai_peer]
    for host, content in file.hosts.items():
        if isinstance(content, dict):
            block = {**file.top, **as_mapping(content, host)}
            names += [block.get("peername"), block.get("aipeer") or host.replace(".", "_")]
    return frozenset(cleaned(str(name)) for name in names if name)
