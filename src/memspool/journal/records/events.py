"""Appends events. An event is history; its delivery to a provider is a record of its own."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, Turn, decode_origin, decode_turn, encode
from memspool.journal.db.database import Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.streams import ReadyStream, StreamPolicy
from memspool.journal.records import tombstones
from memspool.journal.search import passages, recall_state
from memspool.journal.search.passages import Passage


@dataclass(frozen=True)
class Retraction:
    """A memory that recall must no longer show, known by its text or its id at the provider."""

    text: str | None = None
    ref: str | None = None


@dataclass(frozen=True)
class Appended:
    event_id: int
    delivery_id: int
    """Zero if the event is not to be sent."""


@dataclass
class Appender:
    """Appends to one profile's journal in one transaction, and notes the streams to ring after."""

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

    def append(
        self,
        origin: Origin,
        payload: Payload,
        *,
        session_id: int | None = None,
        key: str | None = None,
        subject: str | None = None,
        excerpts: Sequence[Passage] = (),
        retracts: Retraction | None = None,
        stream: str | None = None,
    ) -> Appended:
        """`subject` names what the event changes, so that a late replay cannot undo a later one."""
        tx = self.tx
        at = tx.now if self.at is None else self.at
        event_id = tx.value(
            """
            INSERT INTO events
                (uid, profile, user_id, session_id, kind, caller_key, subject, created_at, origin,
                 payload, indexed_for)
            VALUES (:uid, :profile, :user, :session_id, :kind, :key, :subject, :at, :origin,
                    :payload, :indexed_for)
            RETURNING id
            """,
            uid=str(uuid.uuid4()),
            profile=self.profile,
            user=origin.user,
            session_id=session_id,
            kind=payload.kind.value,
            key=key,
            subject=subject,
            at=at,
            origin=encode(tombstones.cleared(tx, self.profile, origin)),
            payload=encode(payload),
            indexed_for=None if self.sends else self.provider,
        )
        passages.add(tx, event_id, self.profile, origin, session_id, excerpts, at)
        if not self.sends:
            return Appended(event_id, 0)
        return Appended(event_id, self.send(event_id, payload.kind, origin, retracts, stream))

    def send(
        self,
        event_id: int,
        kind: Kind,
        origin: Origin,
        retracts: Retraction | None = None,
        stream: str | None = None,
    ) -> int:
        """Queue an event for this provider. Returns the delivery's id."""
        tx = self.tx
        stream = stream or self.style.name_for(kind, origin, background=self.background)
        stream_id, position, woken = streams.extend(
            tx, self.profile, self.provider, stream, kind, self.style.gather_turns
        )
        if retracts:
            recall_state.invalidate(tx, self.profile, self.provider)
        if woken and not woken.background:  # sweepers ring those, when there is room
            self.woken.append(woken)
        stored = json.dumps(vars(retracts)) if retracts else None
        return jobs.enqueue(tx, event_id, stream_id, position, retracts=stored)


def pending_retractions(tx: Transaction, profile: str, user: str | None) -> list[Retraction]:
    """List the memories that this user, or with None anyone, has removed and the provider has."""
    rows = tx.rows(
        "SELECT d.retracts FROM deliveries d JOIN events e ON e.id = d.event_id "
        "WHERE d.retracts IS NOT NULL AND d.state IN ('pending', 'dead') "
        "AND e.profile = :profile AND e.user_id = COALESCE(:user, e.user_id)",
        profile=profile,
        user=user,
    )
    return [Retraction(**json.loads(row.retracts)) for row in rows]


def turns_before(
    tx: Transaction, event_id: int, session_id: int | None, kind: Kind, other: Kind
) -> list[Turn]:
    """The session's turns between this event and the previous one of either kind.

    Only its own stream counts: turns that were imported, or sent elsewhere, are not its to commit.
    """
    beside = (
        "EXISTS (SELECT 1 FROM deliveries d WHERE d.event_id = events.id AND d.stream_id IN "
        "(SELECT stream_id FROM deliveries WHERE event_id = :id AND state = 'pending'))"
    )
    rows = tx.rows(
        f"""
        SELECT origin, payload,
            EXISTS (SELECT 1 FROM deliveries WHERE event_id = events.id AND state = 'discarded')
                AS discarded
        FROM events
        WHERE session_id = :session_id AND kind = 'sync_turn' AND undone_as IS NULL
        AND {beside} AND id < :id AND id > COALESCE(
            (SELECT id FROM events WHERE session_id = :session_id AND id < :id
             AND kind IN (:kind, :other) AND {beside} ORDER BY id DESC LIMIT 1), 0)
        ORDER BY id
        """,
        id=event_id,
        session_id=session_id,
        kind=kind.value,
        other=other.value,
    )
    turns = []
    for row in rows:
        try:
            turns.append(decode_turn(row.payload).by(decode_origin(row.origin).author))
        except UnreadableEvent:
            if not row.discarded:  # an operator has given up on it, so that its stream can go on
                raise
    return turns
