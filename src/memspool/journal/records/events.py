"""Appends events, which are history, and queues a job to deliver each one to a provider."""

import json
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import bindparam, exists, func, insert, select, text

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, Turn, decode_origin, decode_turn, encode
from memspool.journal.db.database import Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.streams import ReadyStream, StreamPolicy, Tails
from memspool.journal.records import tombstones
from memspool.journal.schema import EVENTS, JOBS, SESSIONS, STREAMS
from memspool.journal.search import passages, recall_state, unindexed
from memspool.journal.search.passages import Passage

_APPEND = insert(EVENTS).returning(EVENTS.c.id)
_APPEND_LATER = insert(EVENTS).inline()
_RETRACTIONS = (
    select(JOBS.c.retracts, EVENTS.c.user_id, EVENTS.c.origin)
    .join_from(JOBS, EVENTS)
    .where(JOBS.c.retracts.is_not(None), jobs.UNFINISHED, EVENTS.c.profile == bindparam("profile"))
    .where(EVENTS.c.user_id == func.coalesce(bindparam("user"), EVENTS.c.user_id))
)
_ON_ITS_STREAM = """session_id = :session_id AND id < :id AND EXISTS (
    SELECT 1 FROM deliveries d WHERE d.event_id = events.id AND d.stream_id IN
        (SELECT stream_id FROM deliveries WHERE event_id = :id AND state = 'pending'))"""
_TURNS_BEFORE = text(f"""
    SELECT origin, payload,
        EXISTS (SELECT 1 FROM deliveries WHERE event_id = events.id AND state = 'discarded')
    FROM events WHERE kind = 'sync_turn' AND undone_as IS NULL AND {_ON_ITS_STREAM}
    AND id > COALESCE((SELECT id FROM events WHERE kind IN (:kind, :other) AND {_ON_ITS_STREAM}
        ORDER BY id DESC LIMIT 1), 0) ORDER BY id""")


@dataclass(frozen=True)
class Retraction:
    """A memory that recall must no longer show, known by its text or its id at the provider."""

    text: str | None = None
    ref: str | None = None


class Appended(NamedTuple):
    """The ids of a new event and of its job, which is zero if it is not sent, or in a batch."""

    event_id: int
    delivery_id: int


@dataclass
class Batch:
    """What was fetched for many events at once, so that none of them needs a round trip."""

    event_ids: deque[int] = field(default_factory=deque)
    tails: Tails | None = None
    titles: dict[tuple[str, str | None], str | None] = field(default_factory=dict)
    """What is left of each session's title, which may have been forgotten."""


@dataclass
class Appender:
    """Appends to one profile's journal in one transaction. `woken` lists the streams now due."""

    tx: Transaction
    profile: str
    provider: str
    style: StreamPolicy = field(default_factory=StreamPolicy)
    woken: list[ReadyStream] = field(default_factory=list)
    at: float | None = None
    """When the events happened, if not now."""
    sends: bool = True
    """False to keep and index them, and deliver nothing."""
    background: bool = False
    """Sessions' events go on streams of their own, which never hold up live ones."""
    queued_at: float | None = None
    """When they were accepted, if they have waited in the inbox."""
    trace: str | None = None
    """The traceparent of the request that wrote them."""
    batch: Batch = field(default_factory=Batch)
    event_ids: list[int] = field(default_factory=list)
    """The events that it has appended."""

    @property
    def waiting_since(self) -> float:
        """When the wait of its events began."""
        return min(self.queued_at or self.tx.now, self.tx.now)

    def append(
        self,
        origin: Origin,
        payload: Payload,
        *,
        session_id: int | None = None,
        key: str | None = None,
        subject: str | None = None,
        excerpts: Sequence[Passage] | None = (),
        retracts: Retraction | None = None,
        stream: str | None = None,
    ) -> Appended:
        """Store an event, index its excerpts, and queue it.

        `subject` names what the event changes, so that a late replay cannot undo a later one.
        With None for `excerpts`, a turn is indexed later.
        """
        tx, at = self.tx, self.tx.now if self.at is None else self.at
        event: dict[str, object] = {
            "uid": str(uuid.uuid4()),
            "profile": self.profile,
            "user_id": origin.user,
            "session_id": session_id,
            "kind": payload.kind.value,
            "caller_key": key,
            "subject": subject,
            "created_at": at,
            "origin": encode(self.without_forgotten_title(origin)),
            "payload": encode(payload),
            "indexed_for": None if self.sends else self.provider,
        }
        if self.batch.event_ids:
            event_id = event["id"] = self.batch.event_ids.popleft()
            tx.execute_later(_APPEND_LATER, event)
        else:
            event_id = tx.execute(_APPEND, **event).scalar_one()
        self.event_ids.append(event_id)
        if excerpts is None:
            unindexed.add(tx, event_id, self.profile, origin)
        else:
            passages.add(tx, event_id, self.profile, origin, session_id, excerpts, at)
        job_id = self.send(event_id, payload.kind, origin, retracts, stream) if self.sends else 0
        return Appended(event_id, job_id)

    def send(
        self,
        event_id: int,
        kind: Kind,
        origin: Origin,
        retracts: Retraction | None = None,
        stream: str | None = None,
    ) -> int:
        """Queue an event at the end of its stream to this provider, and return the job's id."""
        tx, tails = self.tx, self.batch.tails
        stream = stream or self.style.name_for(kind, origin, background=self.background)
        stream_id, position, woken = streams.extend(
            tx, self.profile, self.provider, stream, kind, self.style.gather_turns, tails
        )
        if retracts:
            recall_state.invalidate(tx, self.profile, self.provider, origin.user)
        if woken and not woken.background:  # schedulers announce those, when there is room
            self.woken.append(woken)
        job = {"retracts": json.dumps(vars(retracts)) if retracts else None, "trace": self.trace}
        if tails is None:
            return jobs.enqueue(tx, event_id, stream_id, position, **job)
        jobs.enqueue_later(tx, event_id, stream_id, position, queued_at=self.waiting_since, **job)
        return 0

    def without_forgotten_title(self, origin: Origin) -> Origin:
        """Return the origin without its title, if that was forgotten."""
        titles, key = self.batch.titles, (origin.session_id, origin.title)
        if key not in titles:
            titles[key] = tombstones.cleared(self.tx, self.profile, origin).title
        return origin if titles[key] == origin.title else replace(origin, title=None)


def pending_retractions(
    tx: Transaction, profile: str, user: str | None, *, or_shared: bool = False
) -> list[Retraction]:
    """List the memories that this user, or with None anyone, has removed and the provider has.

    `or_shared` adds those that anyone has removed whose memories are not isolated.
    """
    rows = tx.execute(_RETRACTIONS, profile=profile, user=None if or_shared else user)
    return [
        Retraction(**json.loads(row.retracts))
        for row in rows
        if user in (None, row.user_id) or not decode_origin(row.origin).isolated
    ]


def retraction_of(tx: Transaction, job_id: int) -> Retraction | None:
    """Return the memory that a job removes or replaces."""
    stored = tx.execute(select(JOBS.c.retracts).filter_by(id=job_id)).scalar()
    return Retraction(**json.loads(stored)) if stored else None


def turns_before(
    tx: Transaction, event_id: int, session_id: int | None, kind: Kind, other: Kind
) -> list[Turn]:
    """Return the session's turns between this event and the previous one of either kind.

    Only its own stream counts: turns that were imported, or sent elsewhere, are not its to commit.
    """
    turns = []
    place = {"id": event_id, "session_id": session_id, "kind": kind.value, "other": other.value}
    for origin, payload, discarded in tx.execute(_TURNS_BEFORE, **place).all():
        try:
            turns.append(decode_turn(payload).by(decode_origin(origin).author))
        except UnreadableEvent:
            if not discarded:  # an operator has given up on it, so that its stream can go on
                raise
    return turns


class StoredTurn(NamedTuple):
    """A turn in the journal. It is `queued` if it has a job, in any state, for a given provider."""

    event_id: int
    key: str | None
    created_at: float
    origin: Origin
    turn: Turn
    queued: bool


def turns_between(
    tx: Transaction, profile: str, provider: str, session: str, earliest: float, latest: float
) -> list[StoredTurn]:
    """Return the session's turns of that time, whichever user's."""
    queued = exists().where(JOBS.c.event_id == EVENTS.c.id, JOBS.c.stream_id == STREAMS.c.id)
    stored = EVENTS.c["id", "caller_key", "created_at", "origin", "payload"]
    turns = (
        select(*stored, queued.where(STREAMS.c.provider == provider))
        .join_from(SESSIONS, EVENTS)
        .where(SESSIONS.c.profile == profile, SESSIONS.c.name == session)
        .where(EVENTS.c.kind == Kind.TURN, EVENTS.c.created_at.between(earliest, latest))
    )
    rows: Sequence[Any] = tx.execute(turns.order_by(EVENTS.c.id)).all()
    return [
        StoredTurn(event_id, key, at, decode_origin(origin), decode_turn(turn), sent)
        for event_id, key, at, origin, turn, sent in rows
    ]
