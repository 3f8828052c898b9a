"""Sends and reads turns as messages. Each carries its write's key, to look up a lost reply."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from memspool.events import Origin, Turn
from memspool.providers.contract import Job
from memspool.providers.honcho.api import (
    CONVERSATION,
    MARKER,
    SPOKEN_TO,
    Created,
    Message,
    Named,
    Page,
    Server,
    SessionContext,
    Some,
    sendable,
)
from memspool.providers.honcho.sessions import Joined, Sessions
from memspool.providers.http import NotFound
from memspool.providers.outcomes import TooLarge
from memspool.providers.parts import Said, send_in_parts
from memspool.text.split import split

_CONTINUED = "[continued] "
_MOST_MESSAGES = 100
_LATE_SECONDS = 60

_Write = tuple[Job[Turn], str, list[Said]]
_MOST_MEMBERS = 100
_CANDIDATES = 100
_MOST_LOOKUPS = 10


class Messages:
    """Posts turns to a session, in messages of at most `longest` characters."""

    def __init__(self, server: Server, longest: int) -> None:
        self._server = server
        self._longest = longest

    def add(self, jobs: Sequence[Job[Turn]], joined: Joined) -> None:
        if len(jobs) == 1:
            send = partial(self._add_part, jobs[0], joined)
            send_in_parts(jobs[0], self._pieces(jobs[0].payload), self._longest, send)
        else:  # whole or not at all: the members of a rejected batch are sent again
            self._post([(job, job.key, self._pieces(job.payload)) for job in jobs], joined)

    def _pieces(self, turn: Turn) -> list[Said]:
        pieces = []
        for message in turn.dialogue:
            text = sendable(message.text.strip())
            room = self._longest - len(_CONTINUED) * (len(text) > self._longest)
            first, *rest = filter(str.strip, split(text, room))
            texts = (first, *(_CONTINUED + part for part in rest))
            pieces += [Said(message.role, each) for each in texts]
        return pieces

    def _add_part(self, job: Job[Turn], joined: Joined, key: str, part: list[Said]) -> list[str]:
        self._post([(job, key, part)], joined)
        return []

    def _post(self, writes: list[_Write], joined: Joined) -> None:
        if doubted := [key for job, key, _ in writes if job.in_doubt]:
            arrived = self._arrived(doubted, joined)
            writes = [write for write in writes if write[1] not in arrived]
        messages = [_message(job, key, said, joined) for job, key, part in writes for said in part]
        if len(messages) > _MOST_MESSAGES:
            raise TooLarge(f"Honcho takes {_MOST_MESSAGES} messages at a time")
        if messages:
            path = f"sessions/{joined.session}/messages"
            self._server.write(Created, "POST", path, json={"messages": messages})

    def _arrived(self, keys: list[str], joined: Joined) -> set[Any]:
        """Return the keys that arrived, also in the former session, used by earlier releases."""
        filters = {"metadata": {MARKER: {"in": keys}}}
        return {
            (message.metadata or {}).get(MARKER)
            for session in filter(None, (joined.session, joined.former_session))
            for message in self._server.listed(
                Page[Message], f"sessions/{session}/messages/list", filters
            )
        }


def _message(job: Job[Turn], key: str, said: Said, joined: Joined) -> dict[str, Any]:
    peer, metadata = joined.user, {MARKER: key, CONVERSATION: joined.conversation}
    if said.role != "user":
        peer, metadata[SPOKEN_TO] = joined.speaker, joined.user
    elif job.origin.author:
        metadata["author"] = job.origin.author
    message = {"peer_id": peer, "content": said.text, "metadata": metadata}
    # Not otherwise: Hermes's own search skips what is dated before its peer joined.
    if time.time() - job.created_at > _LATE_SECONDS:
        message["created_at"] = datetime.fromtimestamp(job.created_at, UTC).isoformat()
    return message


def session_context(server: Server, origin: Origin, joined: Joined, **view: str) -> SessionContext:
    """Fetch a session's context, less the turns of users who only share a directory or title.

    Until the session has a summary, the one under its former name supplies the earlier part.
    """
    found = _read(server, joined.session, view)
    in_chat = "gateway_session_key" in (origin.labels or {})
    if not (in_chat or joined.isolated):
        found = _own_part(server, joined, joined.session, found)
    if found.summary or not joined.former_session:
        return found
    earlier = _read(server, joined.former_session, {})
    if any(message.conversation for message in earlier.messages):
        return found  # the name is now that of another conversation
    earlier = _own_part(server, joined, joined.former_session, earlier)
    messages = [*earlier.messages, *found.messages]
    return found.model_copy(update={"summary": earlier.summary, "messages": messages})


def _read(server: Server, session: str, view: dict[str, str]) -> SessionContext:
    query = {"summary": True, **view}
    return server.read(SessionContext, "GET", f"sessions/{session}/context", params=query)


def _own_part(
    server: Server, joined: Joined, session: str, found: SessionContext
) -> SessionContext:
    if not _has_others(server, joined, session, found):
        return found
    own = [m for m in found.messages if {m.peer_id, m.listener} & set(joined.user_peers)]
    return found.model_copy(update={"summary": None, "messages": own})


def _has_others(server: Server, joined: Joined, session: str, found: SessionContext) -> bool:
    """Tell whether other users are in a session, by its latest messages and its members."""

    def is_other(peer: str | None) -> bool:
        return peer not in (None, joined.ai) and not joined.may_access(str(peer))

    # The owner's session may hold other programs' AI peers, so only those who were answered count.
    is_owner = joined.user_hash is None
    if any(is_other(m.listener if is_owner else m.peer_id) for m in found.messages):
        return True
    if not found.summary:
        return False
    try:
        path, query = f"sessions/{session}/peers", {"size": _MOST_MEMBERS}
        members = server.read(Page[Named], "GET", path, params=query).items
    except NotFound:
        return False
    others = [member.id for member in members if is_other(member.id)]
    if not (others and is_owner):
        return bool(others)
    filters = {"metadata": {SPOKEN_TO: {"in": others}}}
    return any(server.listed(Page[Message], f"sessions/{session}/messages/list", filters))


def search(
    server: Server, sessions: Sessions, joined: Joined, peer: str, query: str
) -> Iterator[Message]:
    """Yield what the peer said and what the AI answered it, best first.

    Of what an AI peer said, the answers to other users are left out.
    """

    def found(authors: list[str]) -> list[Message]:
        filters: dict[str, Any] | None = None
        if authors:
            filters = {"peer_id": {"in": authors} if authors[1:] else authors[0]}
        body = {"query": query, "filters": filters, "limit": _CANDIDATES}
        return server.read(Some[Message], "POST", "search", json=body).root

    ai_peers = list(dict.fromkeys((joined.ai, joined.own_ai)))
    about_ai = peer == joined.own_ai
    listeners = joined.user_peers if about_ai or peer == joined.user else [peer]
    own = found(ai_peers if about_ai else listeners)
    took_part = {} if about_ai else dict.fromkeys((message.session_id for message in own), True)
    lookups = 0

    def is_in_own_session(message: Message) -> bool:
        nonlocal lookups
        session = message.session_id
        if session not in took_part and lookups < _MOST_LOOKUPS:
            lookups += 1
            took_part[session] = any(sessions.flags(session, each) for each in listeners)
        return took_part.get(session, False)

    def is_wanted(message: Message) -> bool:
        if message.listener and not joined.may_access(message.listener):
            return False
        if message.peer_id not in ai_peers:
            return message.peer_id in listeners
        if message.listener:
            return about_ai or message.listener in listeners
        # Hermes's adapter does not record whom the AI answered.
        return (about_ai and joined.user_hash is None) or is_in_own_session(message)

    ranked_together = [] if about_ai else found([])
    seen = set()
    for message in (*ranked_together, *own):
        if message.id not in seen and is_wanted(message):
            seen.add(message.id)
            yield message
