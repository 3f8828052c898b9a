"""Searches a peer's conversations.

The server's own filter for that, `peer_perspective`, hides whatever is older than the peer's latest
join, and some versions count each write as a join.
"""

from collections.abc import Iterator
from typing import Any

from memspool.providers.honcho.replies import Message, Some
from memspool.providers.honcho.server import Server
from memspool.providers.honcho.sessions import Joined, Sessions

_CANDIDATES = 100
_MOST_LOOKUPS = 10


def search(
    server: Server, sessions: Sessions, joined: Joined, peer: str, query: str
) -> Iterator[Message]:
    """What the peer said and what the AI answered it, best first.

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
