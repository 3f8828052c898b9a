"""Keeps the writes that have been accepted and not yet applied, and what became of recent ones.

`ingest/inbox.py` applies them. One that cannot be applied is held, with its `problem`.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import (
    BindParameter,
    Boolean,
    Row,
    Text,
    bindparam,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from memspool.events import Origin
from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue.jobs import State
from memspool.journal.schema import (
    APPLIED_WRITES,
    EVENTS,
    INBOX,
    JOBS,
    SESSIONS,
    TOMBSTONES,
    TRANSCRIPTS,
    UNINDEXED,
)
from memspool.results import WriteState

_WRITE_IDS_KEPT_SECONDS = 90 * 86400
_LEAST_DONE_FIRST = (State.DEAD, State.PENDING, State.DISCARDED, State.DELIVERED)


class Accepted(NamedTuple):
    """A write as an agent adds it. `journal/schema.py` explains the fields."""

    profile: str
    write_id: str
    provider: str
    kind: str
    user_id: str
    group_id: str | None
    session: str
    body: str


class Doubts(NamedTuple):
    """What may require that a write is applied at once.

    Forgotten words must never reach the inbox, as a deleted row lingers on the disk.
    """

    turn: bool = False
    """It is a turn that a transcript may have brought first, which only its own can tell."""
    branched: bool = False
    """That transcript may be the one of a session from which this one has just branched."""
    transcript: bool = False
    """It is a transcript, which may repeat anything that was forgotten."""
    title: str | None = None
    """The mark of its session's title, which may have been forgotten."""
    key: str | None = None
    """The mark of its caller's key. A forgotten turn may be sent again under it."""


def _flag(name: str) -> BindParameter[bool]:
    return bindparam(name, type_=Boolean)


_PROFILE = bindparam("profile", type_=Text)
_SESSION = bindparam("session", type_=Text)
WAITING = select(INBOX.c.id).filter_by(profile=_PROFILE, problem=None)
"""The writes of a `profile` that are ready to be applied."""

_ADD = insert(INBOX).inline().values(accepted_at=NOW)
_UNCONFIRMED = exists().where(
    SESSIONS.c.profile == _PROFILE, SESSIONS.c.name == _SESSION, SESSIONS.c.ahead != "[]"
)
_MAY_INHERIT = _flag("branched") & ~exists().where(
    TRANSCRIPTS.c.profile == _PROFILE, TRANSCRIPTS.c.session == _SESSION
)
_TRANSCRIPT_WAITS = WAITING.filter_by(session=_SESSION, kind="Transcript").exists()
_TOMBSTONES = exists().where(TOMBSTONES.c.profile == _PROFILE)
_NEEDS_CARE = (
    (_flag("turn") & (_UNCONFIRMED | _TRANSCRIPT_WAITS | _MAY_INHERIT))
    | (_flag("transcript") & _TOMBSTONES)
    | _TOMBSTONES.where(TOMBSTONES.c.mark.in_([bindparam("title"), bindparam("key")]))
)
_VALUES = select(*(bindparam(name, type_=Text) for name in Accepted._fields), NOW)
_ADD_IF_SAFE = (
    insert(INBOX)
    .from_select([*Accepted._fields, "accepted_at"], _VALUES.where(~_NEEDS_CARE))
    .returning(INBOX.c.id)
)
_OLDEST = (
    WAITING.add_columns(INBOX.c.accepted_at, INBOX.c.original, INBOX.c.body)
    .add_columns(exists().where(APPLIED_WRITES.c.id == INBOX.c.write_id).label("applied"))
    .order_by(INBOX.c.id)
    .limit(bindparam("limit"))
)
_LAST = select(
    WAITING.with_only_columns(func.max(INBOX.c.id)).scalar_subquery(),
    exists().where(UNINDEXED.c.profile == _PROFILE),
)
_REMOVE = delete(INBOX).where(INBOX.c.id.in_(bindparam("ids", expanding=True)))
_APPLIED = select(APPLIED_WRITES.c.id).where(
    APPLIED_WRITES.c.id.in_(bindparam("ids", expanding=True))
)
_MARK_APPLIED = insert(APPLIED_WRITES).inline().values(applied_at=NOW)


def add(tx: Transaction, write: Accepted, doubts: Doubts) -> bool:
    """Add a write and return True, unless one of the doubts about it holds."""
    if not any(doubts):
        tx.execute_later(_ADD, write._asdict())
        return True
    return tx.execute(_ADD_IF_SAFE, **write._asdict(), **doubts._asdict()).first() is not None


def oldest(
    tx: Transaction, profile: str, limit: int
) -> Sequence[Row[int, float, str | None, str, bool]]:
    """Return the oldest writes that wait, and for each whether it was `applied` before."""
    return tx.execute(_OLDEST, profile=profile, limit=limit).all()


def latest(tx: Transaction, profile: str, asker: Origin, limit: int) -> Sequence[Row[float, str]]:
    """Return the time and the body of an audience's latest waiting writes, oldest first."""
    audience = {"group_id": asker.group} if asker.group else {"user_id": asker.user}
    writes = select(INBOX.c.accepted_at, INBOX.c.body).order_by(INBOX.c.id.desc()).limit(limit)
    return tx.execute(writes.filter_by(profile=profile, problem=None, **audience)).all()[::-1]


def outstanding(tx: Transaction, profile: str) -> tuple[int | None, bool]:
    """Return the id of the last write that waits, and whether any turn waits for the index."""
    last, unindexed = tx.execute(_LAST, profile=profile).one()
    return last, unindexed


def remove(tx: Transaction, ids: Sequence[int]) -> None:
    """Delete writes."""
    tx.execute_later(_REMOVE, {"ids": ids})


def hold(tx: Transaction, row_id: int, problem: str) -> None:
    """Set a write aside, so that it does not hold up the rest."""
    tx.execute(update(INBOX).filter_by(id=row_id), problem=problem)


def held(tx: Transaction, profile: str) -> Sequence[Row[int, str | None, str]]:
    """List the `id`, `problem` and `body` of each write that is held."""
    rows = select(INBOX.c.id, INBOX.c.problem, INBOX.c.body).filter_by(profile=profile)
    return tx.execute(rows.where(INBOX.c.problem.is_not(None)).order_by(INBOX.c.id)).all()


def retry_held(tx: Transaction, profile: str) -> None:
    """Have the held writes tried again."""
    writes = update(INBOX).filter_by(profile=profile).where(INBOX.c.problem.is_not(None))
    tx.execute(writes, problem=None)


def already_applied(tx: Transaction, write_ids: Collection[str]) -> set[str]:
    """Return those of these writes that are in the journal."""
    return set(tx.execute(_APPLIED, ids=list(write_ids)).scalars())


def mark_applied(tx: Transaction, profile: str, write_id: str, event_ids: Sequence[int]) -> None:
    """Record that a write is in the journal, and which events stand for it."""
    first, last = min(event_ids, default=None), max(event_ids, default=None)
    row = {"id": write_id, "profile": profile, "first_event": first, "last_event": last}
    tx.execute_later(_MARK_APPLIED, {**row})


def expire_write_ids(tx: Transaction, profile: str) -> None:
    """Delete the ids of writes that were applied long ago."""
    old = APPLIED_WRITES.c.applied_at < tx.now - _WRITE_IDS_KEPT_SECONDS
    tx.execute(delete(APPLIED_WRITES).filter_by(profile=profile).where(old))


def state_of(tx: Transaction, profile: str, write_id: str) -> WriteState:
    """Return how far a write has come, which is as far as the least advanced of its jobs."""
    applied = select(APPLIED_WRITES.c.first_event, APPLIED_WRITES.c.last_event)
    events = tx.execute(applied.filter_by(id=write_id, profile=profile)).first()
    if events is None:
        waiting = select(INBOX.c.problem).filter_by(profile=profile, write_id=write_id)
        row = tx.execute(waiting.order_by(INBOX.c.id.desc()).limit(1)).first()
        return "unknown" if row is None else "dead" if row.problem else "pending"
    if events.first_event is None:
        return "delivered"  # it had nothing that the provider lacks
    # An event's first job is the write's own. A later one is a replay's.
    own = select(func.min(JOBS.c.id)).join(EVENTS).group_by(JOBS.c.event_id).correlate(None)
    own = own.where(JOBS.c.event_id.between(*events), EVENTS.c.profile == profile)
    states = set(tx.execute(select(JOBS.c.state).where(JOBS.c.id.in_(own))).scalars())
    return next((state.value for state in _LEAST_DONE_FIRST if state in states), "unknown")
