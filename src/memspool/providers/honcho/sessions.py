"""Has the peers join their session before anything else, as their flags are set only then."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from memspool.events import Origin
from memspool.providers.honcho.names import Names, names_for
from memspool.providers.honcho.replies import (
    SPOKEN_TO,
    Anything,
    Flags,
    Named,
    Page,
    SessionContext,
)
from memspool.providers.honcho.server import Server
from memspool.providers.honcho.settings import Settings
from memspool.providers.http import NotFound
from memspool.providers.outcomes import Rejected

T = TypeVar("T")

_TRUSTED_SECONDS = 600
_MOST_KEPT = 1000


@dataclass(frozen=True)
class Joined(Names):
    ai_observes: bool
    """The server's flag, which beats the settings."""

    def observer_of(self, peer: str) -> str:
        """The peer whose picture of `peer` is read and written."""
        return self.ai if self.ai_observes else peer

    def target(self, peer: str) -> dict[str, str]:
        """The parameter that goes with `observer_of`."""
        return {"target": peer} if self.ai_observes or peer == self.ai else {}


class Sessions:
    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self._settings = settings
        self._joined: dict[Names, tuple[float, Joined]] = {}

    def within(self, origin: Origin, action: Callable[[Joined], T]) -> T:
        names = names_for(self._settings.options, origin)
        until, joined = self._joined.get(names, (0, None))
        if joined is None or time.monotonic() > until:
            return action(self._join(names))
        try:
            return action(joined)
        except NotFound:  # the session or the workspace may have been deleted since
            return action(self._join(names))

    def flags(self, session: str, peer: str) -> Flags | None:
        """None unless the peer has joined the session. Unset flags are no proof of that."""
        try:
            flags = self._server.read(Flags, "GET", f"sessions/{session}/peers/{peer}/config")
        except NotFound:
            return None
        return None if flags == Flags() else flags

    def context(self, origin: Origin, joined: Joined, **view: str) -> SessionContext:
        """Users who merely share a directory or a title see nothing of each other's turns."""
        path, query = f"sessions/{joined.session}/context", {"summary": True, **view}
        found = self._server.read(SessionContext, "GET", path, params=query)
        in_chat = "gateway_session_key" in (origin.labels or {})
        if in_chat or not self._has_others(origin, joined, found):
            return found
        own = [
            message
            for message in found.messages
            if joined.user in (message.peer_id, (message.metadata or {}).get(SPOKEN_TO))
        ]
        return found.model_copy(update={"summary": None, "messages": own})

    def _has_others(self, origin: Origin, joined: Joined, found: SessionContext) -> bool:
        """The messages are only the latest, so the members are looked at too."""
        if not origin.user_id:  # the owner's session may hold the AI peers of other profiles
            listeners = ((message.metadata or {}).get(SPOKEN_TO) for message in found.messages)
            return any(peer not in (None, joined.user) for peer in listeners)
        ours = {joined.user, joined.ai}
        if any(message.peer_id not in ours for message in found.messages):
            return True
        if not found.summary:
            return False
        try:
            members = self._server.read(Page[Named], "GET", f"sessions/{joined.session}/peers")
        except NotFound:
            return False
        return any(member.id not in ours for member in members.items)

    def _join(self, names: Names) -> Joined:
        """A member does not join again: that would hide its past from Hermes's own search."""
        ai = self.flags(names.session, names.ai)
        if ai is None or self.flags(names.session, names.user) is None:
            self._add_peers(names)
        observes = ai.observe_others if ai else None
        joined = Joined(
            **vars(names),
            ai_observes=self._settings.ai.observe_others if observes is None else observes,
        )
        if len(self._joined) >= _MOST_KEPT:
            self._joined = {}
        self._joined[names] = time.monotonic() + _TRUSTED_SECONDS, joined
        return joined

    def _add_peers(self, names: Names) -> None:
        server, path = self._server, f"sessions/{names.session}/peers"
        server.create_workspace()
        for peer in (names.user, names.ai):
            server.read(Anything, "POST", "peers", json={"id": peer})
        server.read(Anything, "POST", "sessions", json={"id": names.session})
        flags = {names.user: dict(self._settings.user), names.ai: dict(self._settings.ai)}
        try:
            server.read(Anything, "POST", path, json=flags)
        except Rejected:  # a session admits only so many peers that observe the others
            flags[names.user]["observe_others"] = False
            server.read(Anything, "POST", path, json=flags)
