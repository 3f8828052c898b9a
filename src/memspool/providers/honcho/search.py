"""Searches a peer's conversations.

The server's own filter for that, `peer_perspective`, hides whatever is older than the peer's latest
join, and some versions count each write as a join.
"""

from collections.abc import Iterator

from memspool.providers.honcho.replies import SPOKEN_TO, Message, Some
from memspool.providers.honcho.server import Server
from memspool.providers.honcho.sessions import Joined, Sessions

_CANDIDATES = 100
_MOST_LOOKUPS = 10


def search(
    server: Server, sessions: Sessions, joined: Joined, peer: str, query: str
) -> Iterator[Message]:
    """What the peer said and what the AI answered it, best first."""

    def found(filters: dict[str, str] | None) -> list[Message]:
        body = {"query": query, "filters": filters, "limit": _CANDIDATES}
        return server.read(Some[Message], "POST", "search", json=body).root

    own = found({"peer_id": peer})
    took_part = dict.fromkeys((message.session_id for message in own), True)
    lookups = 0

    def answers_peer(message: Message) -> bool:
        nonlocal lookups
        if listener := (message.metadata or {}).get(SPOKEN_TO):
            return bool(listener == peer)
        if message.session_id not in took_part and lookups < _MOST_LOOKUPS:
            lookups += 1
            took_part[message.session_id] = sessions.flags(message.session_id, peer) is not None
        return took_part.get(message.session_id, False)

    ranked_together = [] if peer == joined.ai else found(None)
    seen = set()
    for message in (*ranked_together, *own):
        wanted = message.peer_id == peer or (message.peer_id == joined.ai and answers_peer(message))
        if wanted and message.id not in seen:
            seen.add(message.id)
            yield message
