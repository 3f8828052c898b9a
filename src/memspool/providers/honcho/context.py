"""Reads a session's summary and latest messages, less what belongs to other users."""

from memspool.events import Origin
from memspool.providers.honcho.replies import (
    SPOKEN_TO,
    Message,
    Named,
    Page,
    SessionContext,
)
from memspool.providers.honcho.server import Server
from memspool.providers.honcho.sessions import Joined
from memspool.providers.http import NotFound

_MOST_MEMBERS = 100


def session_context(server: Server, origin: Origin, joined: Joined, **view: str) -> SessionContext:
    """Users who merely share a directory or a title see nothing of each other's turns.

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
    """The messages are only the latest, so the members are looked at too."""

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
