"""Finds a turn that the journal already keeps, by its session and its time."""

from dataclasses import dataclass

from memspool.events import Origin, Turn, decode_origin, decode_turn
from memspool.journal.db.database import Transaction


@dataclass(frozen=True)
class Kept:
    event_id: int
    key: str | None
    created_at: float
    origin: Origin
    turn: Turn
    queued: bool
    """It has a delivery to the provider in question, in whatever state."""


def between(
    tx: Transaction, profile: str, provider: str, session: str, earliest: float, latest: float
) -> list[Kept]:
    """The session's turns of that time, whichever user's."""
    rows = tx.rows(
        """
        SELECT e.id, e.caller_key, e.created_at, e.origin, e.payload,
            EXISTS (SELECT 1 FROM deliveries d JOIN streams s ON s.id = d.stream_id
                    WHERE d.event_id = e.id AND s.provider = :provider) AS queued
        FROM sessions n JOIN events e ON e.session_id = n.id
        WHERE n.profile = :profile AND n.name = :session AND e.kind = 'sync_turn'
            AND e.created_at BETWEEN :earliest AND :latest
        ORDER BY e.id
        """,
        profile=profile,
        provider=provider,
        session=session,
        earliest=earliest,
        latest=latest,
    )
    return [
        Kept(event_id, key, at, decode_origin(origin), decode_turn(payload), bool(queued))
        for event_id, key, at, origin, payload, queued in rows
    ]
