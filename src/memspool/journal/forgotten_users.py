"""Takes a forgotten user's id out of the journal, as it may be an address or a phone number.

The jobs that delete the user's memories at a provider need the id until they have ended.
"""

import uuid
from collections.abc import Sequence

from memspool.events import FORGET, Kind, Origin, ToolUse, decode_origin, encode
from memspool.journal.db.database import Transaction
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import tombstones

_NOTHING_LEFT = encode(ToolUse(FORGET, {"writes": [], "whole_session": False}))


def drop_empty_sessions(tx: Transaction, ids: Sequence[int]) -> None:
    """Delete these sessions' rows. Their digests stay, by which an old transcript is known."""
    tx.run(
        "DELETE FROM sessions WHERE id IN :ids "
        "AND NOT EXISTS (SELECT 1 FROM events WHERE session_id = sessions.id)",
        ids=list(ids),
    )


def anonymize_erasure(tx: Transaction, event_id: int) -> None:
    """Take the id out of an erasure that has ended, if all of its user is forgotten."""
    row = tx.row(
        "SELECT e.profile, e.origin FROM events e JOIN deliveries d ON d.event_id = e.id "
        "WHERE e.id = :id AND d.state IN ('delivered', 'discarded')",
        id=event_id,
    )
    if row is None or not tombstones.has_user(tx, row.profile, origin := decode_origin(row.origin)):
        return
    tx.run(
        "UPDATE events SET user_id = '', origin = :origin, payload = :payload WHERE id = :id",
        id=event_id,
        origin=encode(Origin(session_id=origin.session_id)),
        payload=_NOTHING_LEFT,
    )
    jobs = "SELECT id FROM deliveries WHERE event_id = :id"
    tx.run(f"UPDATE attempts SET detail = NULL WHERE delivery_id IN ({jobs})", id=event_id)
    tx.run("UPDATE deliveries SET steps = NULL WHERE event_id = :id", id=event_id)
    rename_streams(tx, row.profile, origin.user)


def rename_streams(tx: Transaction, profile: str, user: str) -> None:
    """Rename the streams that are named after the user, once they hold nothing of theirs."""
    tx.run(
        """
        UPDATE streams SET name = :prefix || id
        WHERE profile = :profile AND name = :name AND NOT EXISTS (
            SELECT 1 FROM deliveries d JOIN events e ON e.id = d.event_id
            WHERE d.state IN ('pending', 'delivered', 'dead', 'discarded')
                AND d.stream_id = streams.id AND e.user_id = :user)
        """,
        profile=profile,
        user=user,
        prefix=f"forgotten:{uuid.uuid4().hex}:",
        name=StreamPolicy().name_for(Kind.MIRROR, Origin(session_id="", user_id=user)),
    )
