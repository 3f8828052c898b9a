"""Indexes live turns apart from their delivery, which need not wait for it."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from sqlalchemy import Row, bindparam, delete, func, insert, select

from memspool.errors import UnreadableEvent
from memspool.events import Origin, decode_origin, decode_turn
from memspool.journal.db.database import Transaction
from memspool.journal.schema import EVENTS, UNINDEXED
from memspool.journal.search import passages

_ADD = insert(UNINDEXED).inline()
_REMOVE = delete(UNINDEXED).filter_by(event_id=bindparam("event"))
_OLDEST = (
    select(*EVENTS.c["id", "session_id", "created_at", "undone_as", "origin", "payload"])
    .join_from(UNINDEXED, EVENTS)
    .where(UNINDEXED.c.profile == bindparam("profile"))
    .order_by(UNINDEXED.c.event_id)
    .limit(bindparam("limit"))
)
_OLDEST_OF_USERS = _OLDEST.where(UNINDEXED.c.user_id.in_(bindparam("users", expanding=True)))


def add(tx: Transaction, event_id: int, profile: str, origin: Origin) -> None:
    """Note that a turn has yet to be indexed."""
    audience = {"profile": profile, "user_id": origin.user, "group_id": origin.group}
    tx.execute_later(_ADD, {"event_id": event_id, **audience})


def count_by_user(tx: Transaction, profile: str, asker: Origin | None) -> dict[str, int]:
    """Count the waiting turns of all users, or of those who have one in the asker's audience."""
    waiting = select(UNINDEXED.c.user_id).filter_by(profile=profile)
    counts = waiting.add_columns(func.count()).group_by(UNINDEXED.c.user_id)
    if asker:
        audience = {"group_id": asker.group} if asker.group else {"user_id": asker.user}
        users = waiting.filter_by(**audience).correlate(None)
        counts = counts.where(UNINDEXED.c.user_id.in_(users))
    return dict(tx.execute(counts).all())


def latest(
    tx: Transaction, profile: str, asker: Origin, limit: int
) -> Sequence[Row[float, str, str]]:
    """Return the time, origin and payload of an audience's latest waiting turns, oldest first."""
    audience = {"group_id": asker.group} if asker.group else {"user_id": asker.user}
    waiting = select(UNINDEXED.c.event_id).filter_by(profile=profile, **audience)
    turns = select(EVENTS.c.created_at, EVENTS.c.origin, EVENTS.c.payload).filter_by(undone_as=None)
    newest = turns.where(EVENTS.c.id.in_(waiting)).order_by(EVENTS.c.id.desc())
    return tx.execute(newest.limit(limit)).all()[::-1]


def index(tx: Transaction, profile: str, limit: int, users: Collection[str] | None = None) -> int:
    """Index the oldest turns that wait, of all users or of some. Return how many there were."""
    oldest = _OLDEST if users is None else _OLDEST_OF_USERS
    turns = tx.execute(oldest, profile=profile, limit=limit, users=list(users or ())).all()
    for event_id, session_id, created_at, undone_as, stored_origin, payload in turns:
        with suppress(UnreadableEvent):  # its job is held, and reports that
            origin = decode_origin(stored_origin)
            excerpts = [] if undone_as else passages.of_turn(decode_turn(payload), origin.author)
            passages.add(tx, event_id, profile, origin, session_id, excerpts, created_at)
        tx.execute_later(_REMOVE, {"event": event_id})
    return len(turns)
