"""What a provider has been given, and what it lacks.

It has been given an event if there is a delivery to it in any state, or if the event was only
indexed while it was active, which is done for history that it has already.
"""

from collections import defaultdict
from collections.abc import Sequence

from memspool.journal.db.database import Row, Transaction

_DELIVERIES = "deliveries d JOIN streams s ON s.id = d.stream_id"
_LACKING = f"""
    FROM events e WHERE e.session_id IN :ids AND e.undone_as IS NULL
    AND COALESCE(e.indexed_for, '') <> :provider AND NOT EXISTS (
        SELECT 1 FROM {_DELIVERIES} WHERE d.event_id = e.id AND s.provider = :provider)
"""
_WRITES_A_PAGE = 20  # one may hold an upload


def sessions(tx: Transaction, profile: str, after: int) -> Sequence[Row]:
    """The next few, each with its `id`, its `name`, and when it `began`."""
    return tx.rows(
        """
        SELECT id, name, (SELECT created_at FROM events WHERE session_id = sessions.id
            ORDER BY id LIMIT 1) AS began
        FROM sessions WHERE profile = :profile AND id > :after ORDER BY id LIMIT 500
        """,
        profile=profile,
        after=after,
    )


def turns_lacking(tx: Transaction, provider: str, session_ids: Sequence[int]) -> Row:
    """How many `turns`, and of about how many `characters`."""
    return tx.one(
        "SELECT COUNT(*) AS turns, COALESCE(SUM(LENGTH(e.payload)), 0) AS characters "
        f"{_LACKING} AND e.kind = 'sync_turn'",
        provider=provider,
        ids=list(session_ids),
    )


def lacking(
    tx: Transaction, provider: str, session_ids: Sequence[int], after: int, limit: int
) -> Sequence[Row]:
    """The next turns and ends."""
    return tx.rows(
        f"SELECT e.id, e.kind, e.session_id, e.origin {_LACKING} "
        "AND e.kind IN ('sync_turn', 'session_end') AND e.id > :after ORDER BY e.id LIMIT :limit",
        provider=provider,
        ids=list(session_ids),
        after=after,
        limit=limit,
    )


def unended(
    tx: Transaction, provider: str, stream: str, session_id: int, before: int = 2**62
) -> Row | None:
    """The session's last event on this stream, if that is a turn."""
    last = tx.row(
        f"""
        SELECT e.kind, e.origin, e.created_at FROM events e
        WHERE e.session_id = :id AND e.id < :before AND EXISTS (SELECT 1 FROM {_DELIVERIES}
            WHERE d.event_id = e.id AND s.provider = :provider AND s.name = :stream)
        ORDER BY e.id DESC LIMIT 1
        """,
        id=session_id,
        provider=provider,
        stream=stream,
        before=before,
    )
    return last if last and last.kind == "sync_turn" else None


def writes(tx: Transaction, profile: str, after: int) -> list[tuple[Row, list[Row]]]:
    """The next mirror and tool writes, each with its deliveries."""
    rows = tx.rows(
        f"""
        SELECT id, uid, kind, caller_key, subject, indexed_for, origin, payload FROM events
        WHERE session_id IS NULL AND profile = :profile AND id > :after
        ORDER BY id LIMIT {_WRITES_A_PAGE}
        """,
        profile=profile,
        after=after,
    )
    jobs = defaultdict(list)
    for job in tx.rows(
        "SELECT d.event_id, d.state, d.ref, d.result, s.provider, s.name AS stream "
        f"FROM {_DELIVERIES} WHERE d.event_id IN :ids ORDER BY d.id",
        ids=[row.id for row in rows],
    ):
        jobs[job.event_id].append(job)
    return [(row, jobs[row.id]) for row in rows]


def entry_texts(tx: Transaction, profile: str, subjects: Sequence[str]) -> dict[str, str]:
    sql = "SELECT subject, text FROM entries WHERE profile = :profile AND subject IN :ids"
    return {row.subject: row.text for row in tx.rows(sql, profile=profile, ids=list(subjects))}


def still_last(
    tx: Transaction, profile: str, provider: str, subject: str, event_id: int, seen_up_to: int
) -> Row | None:
    """The write that gave a memory its text, unless that has changed or been forgotten since."""
    return tx.row(
        f"""
        SELECT e.kind, e.origin, e.payload, e.created_at, EXISTS (SELECT 1 FROM {_DELIVERIES}
            WHERE d.event_id = e.id AND s.provider = :provider) AS sent
        FROM events e WHERE e.id = :id AND NOT EXISTS (
            SELECT 1 FROM events WHERE profile = :profile AND subject = :subject AND id > :seen)
        """,
        id=event_id,
        profile=profile,
        provider=provider,
        subject=subject,
        seen=seen_up_to,
    )


def give_subject(tx: Transaction, event_id: int, subject: str) -> None:
    """So that a tool's receipt comes back with the next change to the memory that it made."""
    sql = "UPDATE events SET subject = :subject WHERE id = :id AND subject IS NULL"
    tx.run(sql, id=event_id, subject=subject)


def expire_sessions_of_others(tx: Transaction, profile: str, provider: str) -> None:
    tx.run(
        "UPDATE sessions SET close_at = :now "
        "WHERE profile = :profile AND close_at IS NOT NULL AND provider <> :provider",
        profile=profile,
        provider=provider,
    )
