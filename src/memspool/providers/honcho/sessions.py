"""Has the peers join their session before anything else, as their flags are set only then."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from memspool.events import Origin
from memspool.providers.honcho.api import Anything, Flags, Page, Peer, Server
from memspool.providers.honcho.names import Place, hashed, place_for
from memspool.providers.honcho.settings import Settings
from memspool.providers.http import NotFound
from memspool.providers.outcomes import Rejected

T = TypeVar("T")

_TRUSTED_SECONDS = 600
_MOST_KEPT = 1000
_USER_HASH = "memspool_id"


class View(NamedTuple):
    """What one peer knows about another, or about itself: a card and conclusions."""

    observer: str
    observed: str


@dataclass(frozen=True, kw_only=True)
class Joined(Place):
    """A place as the server has it. It keeps only the former names that are this user's."""

    ai_observes: bool
    """The server's flag, which beats the settings."""
    being_deleted: bool
    """The session could not be joined, as Honcho has yet to finish deleting it."""

    def main_view(self, peer: str) -> View:
        """Return the view to which conclusions about `peer` are written, as in Hermes."""
        return View(self.ai if self.ai_observes and peer != self.own_ai else peer, peer)

    def views(self, peer: str) -> list[View]:
        """Return every view of `peer` that is read, with the most current one first."""
        if peer != self.user:
            return [self.main_view(peer)]
        inferred = [View(self.own_ai, peer)] if self.isolated else []
        return [*inferred, *map(self.main_view, self.user_peers)]

    def dialectic_view(self, peer: str) -> View:
        """Return the view to reason from. Honcho's model reads all of its observer's sessions."""
        if self.user_hash is None:
            return self.main_view(peer)
        return View(self.own_ai if self.isolated else peer, peer)

    def target(self, view: View) -> dict[str, str]:
        """Return the parameter that names the observed peer, where the vendor's client sends it."""
        is_own = view.observer == view.observed != self.ai
        return {} if is_own else {"target": view.observed}


class Sessions:
    """Joins peers to their sessions, and remembers for a while that they have joined."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self.settings = settings
        self._joined: dict[Place, tuple[float, Joined]] = {}

    def within(self, origin: Origin, action: Callable[[Joined], T], *, posts: bool = False) -> T:
        """Run `action` once the peers have joined. `posts` says that it adds messages."""
        place = place_for(self.settings, origin)
        until, joined = self._joined.get(place, (0, None))
        if joined is None or time.monotonic() > until or self._is_outdated(joined, posts):
            return action(self._join(place))
        try:
            return action(joined)
        except NotFound:  # the session or the workspace may have been deleted since
            return action(self._join(place))

    def flags(self, session: str, peer: str) -> Flags | None:
        """Fetch a peer's flags, or None unless they are set, which alone proves it has joined."""
        try:
            flags = self._server.read(Flags, "GET", f"sessions/{session}/peers/{peer}/config")
        except NotFound:
            return None
        return None if flags == Flags() else flags

    def _is_outdated(self, joined: Joined, posts: bool) -> bool:
        if joined.being_deleted:
            return True
        if joined.former_user and not is_unclaimed(self._server, joined.former_user):
            return True
        # If the session was forgotten, a message would create it again with no flags, for good.
        may_be_gone = posts and joined.single_conversation
        return may_be_gone and self.flags(joined.session, joined.speaker) is None

    def _join(self, asked: Place) -> Joined:
        """Add the peers, unless members: a rejoin would hide their past from Hermes's search."""
        place = self._without_unused_names(register(self._server, asked))
        ai = self.flags(place.session, place.speaker)
        are_members = ai is not None and self.flags(place.session, place.user) is not None
        observes = ai.observe_others if ai and not place.isolated else None
        joined = Joined(
            **vars(place),
            ai_observes=self.settings.ai.observe_others if observes is None else observes,
            being_deleted=not (are_members or self._add_peers(place)),
        )
        if len(self._joined) >= _MOST_KEPT:
            self._joined = {}
        self._joined[asked] = time.monotonic() + _TRUSTED_SECONDS, joined
        return joined

    def _without_unused_names(self, place: Place) -> Place:
        if place.former_user and not is_unclaimed(self._server, place.former_user):
            place = replace(place, former_user=None)
        former = place.former_session
        if former and not any(self.flags(former, peer) for peer in place.user_peers):
            place = replace(place, former_session=None)
        return place

    def _add_peers(self, place: Place) -> bool:
        """Create the session with its peers. Return False if Honcho is still deleting it."""
        server, path = self._server, f"sessions/{place.session}/peers"
        if place.user_hash is None:  # a named user's peers are registered already
            server.create_workspace()
            for peer in (place.user, place.ai):
                create(server, peer)
        try:
            server.read(Anything, "POST", "sessions", json={"id": place.session})
        except NotFound:
            return False
        flags = {place.user: dict(self.settings.user), place.speaker: dict(self.settings.ai)}
        if place.isolated:  # the dialectic reasons from this peer's view
            flags[place.speaker]["observe_others"] = True
        try:
            server.read(Anything, "POST", path, json=flags)
        except Rejected:  # a session admits only so many peers that observe the others
            flags[place.user]["observe_others"] = False
            server.read(Anything, "POST", path, json=flags)
        return True


def register(server: Server, place: Place) -> Place:
    """Create a named user's peers. Returns the place with another peer if theirs is taken."""
    if place.user_hash is None:
        return place
    server.create_workspace()
    for name in (place.ai, place.own_ai):
        create(server, name)
    metadata = create(server, place.user).metadata or {}
    if _USER_HASH not in metadata:
        body = {"id": place.user, "metadata": {**metadata, _USER_HASH: place.user_hash}}
        server.read(Peer, "POST", "peers", json=body)
    elif metadata[_USER_HASH] != place.user_hash and not place.is_alias:
        place = replace(place, user=hashed(place.user, place.user_hash))
        create(server, place.user)
    return place


def create(server: Server, name: str) -> Peer:
    """Return the peer of that name, which is created if there is none."""
    return server.read(Peer, "POST", "peers", json={"id": name})


def is_unclaimed(server: Server, name: str) -> bool:
    """Say whether the peer exists, and is not the present peer of some user."""
    found = server.listed(Page[Peer], "peers/list", {"id": name})
    return any(peer.id == name and _USER_HASH not in (peer.metadata or {}) for peer in found)
