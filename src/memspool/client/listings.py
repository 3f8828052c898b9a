"""Lists what is remembered of one user: sessions, their messages, and memories."""

from typing import Literal, TypedDict

from sqlalchemy import bindparam, func, select

from memspool.errors import InvalidInput
from memspool.events import Kind, decode_origin, decode_turn
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal.records.entries import WRITES_IT
from memspool.journal.schema import ENTRIES, EVENTS, SESSIONS
from memspool.results import SessionSummary, StoredMemory

_TURNS = (
    select()
    .select_from(SESSIONS.join(EVENTS))
    .where(SESSIONS.c.profile == bindparam("profile"), SESSIONS.c.user_id == bindparam("user"))
    .where(EVENTS.c.kind == Kind.TURN, EVENTS.c.undone_as.is_(None))
)
_FIRST, _LAST = func.min(EVENTS.c.created_at), func.max(EVENTS.c.created_at)
_SESSIONS = (
    _TURNS.add_columns(SESSIONS.c.name, SESSIONS.c.origin, func.count(), _FIRST, _LAST)
    .group_by(SESSIONS.c.id)
    .order_by(_LAST.desc(), SESSIONS.c.id.desc())
)
_OF_SESSION = (
    _TURNS.add_columns(EVENTS.c.created_at, EVENTS.c.origin, EVENTS.c.payload)
    .where(SESSIONS.c.name == bindparam("name"))
    .order_by(EVENTS.c.id)
)
_CHANGED_AT = select(_LAST).where(WRITES_IT).scalar_subquery()
_ENTRIES = (
    select(ENTRIES.c.subject, ENTRIES.c.text, ENTRIES.c.target, _CHANGED_AT)
    .filter_by(profile=bindparam("profile"), user_id=bindparam("user"))
    .order_by(ENTRIES.c.id)
)


class Said(TypedDict):
    """One message of a session, as `memspool sessions show --json` prints it."""

    role: Literal["user", "assistant", "tool"]
    author: str | None
    text: str
    created_at: float


def sessions(runtime: Runtime, user_id: object) -> list[SessionSummary]:
    """Do `Client.sessions`."""
    with runtime.database.read() as tx:
        rows = tx.execute(_SESSIONS, **_audience(runtime, user_id)).all()
    return [
        SessionSummary(
            id=name,
            title=origin.title,
            platform=origin.platform,
            project=origin.repository,
            turns=turns,
            created_at=first,
            updated_at=last,
        )
        for name, stored_origin, turns, first, last in rows
        for origin in [decode_origin(stored_origin)]
    ]


def messages(runtime: Runtime, session_id: object, user_id: object) -> list[Said]:
    """List what a user and the assistant said in a session, without the tool traffic."""
    name = arguments.name(session_id, "the session's id")
    with runtime.database.read() as tx:
        rows = tx.execute(_OF_SESSION, **_audience(runtime, user_id), name=name).all()
    if not rows:
        whose = "the profile's owner" if user_id is None else "this user"
        raise InvalidInput(f"{whose} has no session {name!r}; see `memspool sessions list`")
    return [
        Said(role=each.role, author=each.name, text=each.text, created_at=at)
        for at, origin, payload in rows
        for each in decode_turn(payload).by(decode_origin(origin).author).dialogue
    ]


def entries(runtime: Runtime, user_id: object) -> list[StoredMemory]:
    """List a user's mirrored entries of MEMORY.md and USER.md."""
    with runtime.database.read() as tx:
        rows = tx.execute(_ENTRIES, **_audience(runtime, user_id)).all()
    return [
        StoredMemory(
            id=subject, text=text, source="user" if target == "user" else "memory", updated_at=at
        )
        for subject, text, target, at in rows
    ]


def _audience(runtime: Runtime, user_id: object) -> dict[str, str]:
    return {"profile": runtime.profile.name, "user": arguments.user_id(user_id) or ""}
