"""Lists what is remembered of one user: sessions, their messages, and memories."""

from typing import Literal, TypedDict

from sqlalchemy import bindparam, func, select

from memspool.client.provider_recall import listed_memories
from memspool.client.search import memory_id
from memspool.errors import InvalidInput
from memspool.events import Kind, decode_origin, decode_turn
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal.records import audiences
from memspool.journal.records.entries import WRITES_IT
from memspool.journal.records.provider_state import Copy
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
    with runtime.reading() as tx:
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
    with runtime.reading() as tx:
        rows = tx.execute(_OF_SESSION, **_audience(runtime, user_id), name=name).all()
    if not rows:
        whose = "the profile's owner" if user_id is None else "this user"
        raise InvalidInput(f"{whose} has no session {name!r}; see `memspool sessions list`")
    return [
        Said(role=each.role, author=each.name, text=each.text, created_at=at)
        for at, origin, payload in rows
        for each in decode_turn(payload).by(decode_origin(origin).author).dialogue
    ]


def memories(runtime: Runtime, user_id: object) -> tuple[list[StoredMemory], str | None]:
    """Do `Client.memories`, and say why the provider may have others, if it may."""
    runtime.refresh()
    settings = runtime.profile.settings
    origin = arguments.origin_here(runtime.cleaner, "memspool-memories", user_id, None, None)
    origin = audiences.scoped(origin, settings.isolate_users, by_hermes=False)
    entries = _entries(runtime, user_id)
    listed, copy = listed_memories(runtime, origin, settings.tool_wait)
    mirrored = {each["text"] for each in entries}
    others = [
        StoredMemory(
            id=memory_id(each.ref, each.text),
            text=each.text,
            source="provider",
            updated_at=each.updated_at,
        )
        for each in listed
        if each.text not in mirrored
    ]
    return entries + others, _gap(runtime, copy)


def _gap(runtime: Runtime, copy: Copy | None) -> str | None:
    name = runtime.profile.settings.provider
    if not (runtime.provider and runtime.provider.lists):
        return (
            f"{name} cannot list its memories, so they are left out; `memspool search` finds them"
        )
    if copy and copy.error:
        return f"{name}'s memories may be missing or out of date, as it failed: {copy.error}"
    if not (copy and copy.current) and not runtime.find_worker(start=False):
        return f"{name}'s memories may be missing, as no worker is running; see `memspool status`"
    if not copy or copy.stale:
        return f"{name} has not listed its memories in time; see `memspool status`"
    if not copy.complete:
        return f"{name} may have more memories than these; `memspool search` finds them"
    return None if copy.current else f"{name} may not yet have listed what it was just sent"


def _entries(runtime: Runtime, user_id: object) -> list[StoredMemory]:
    with runtime.reading() as tx:
        rows = tx.execute(_ENTRIES, **_audience(runtime, user_id)).all()
    return [
        StoredMemory(
            id=subject, text=text, source="user" if target == "user" else "memory", updated_at=at
        )
        for subject, text, target, at in rows
    ]


def _audience(runtime: Runtime, user_id: object) -> dict[str, str]:
    return {"profile": runtime.profile.name, "user": arguments.user_id(user_id) or ""}
