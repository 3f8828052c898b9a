"""Picks the old events that nothing needs any more."""

from collections.abc import Callable, Sequence

from memspool.events import Kind
from memspool.journal.db.database import Row, Transaction

_OF_SESSION = "FROM events e JOIN deliveries d ON d.event_id = e.id WHERE e.session_id = :session"
_UNFINISHED = (
    "EXISTS (SELECT 1 FROM deliveries d WHERE d.event_id = e.id AND d.state IN ('pending', 'dead'))"
)


def old_events(tx: Transaction, profile: str, after: int, before: float, limit: int) -> list[int]:
    rows = tx.rows(
        "SELECT id FROM events WHERE id > :after AND profile = :profile AND created_at < :before "
        "ORDER BY id LIMIT :limit",
        profile=profile,
        after=after,
        before=before,
        limit=limit,
    )
    return [row.id for row in rows]


def unneeded(
    tx: Transaction,
    profile: str,
    ids: Sequence[int],
    before: float,
    rereads_turns: Callable[[str], bool],
) -> list[int]:
    """Of these old events. A memory's versions are judged together, so others may come along."""
    rows = tx.rows(
        f"SELECT id, session_id, subject FROM events e WHERE id IN :ids AND NOT {_UNFINISHED}",
        ids=list(ids),
    )
    sessions = {row.session_id for row in rows if row.session_id}
    needed = {each: _needed_from(tx, each, rereads_turns) for each in sessions}
    free = [
        row.id
        for row in rows
        if not row.subject and row.id < needed.get(row.session_id, float("inf"))
    ]
    for subject in {row.subject for row in rows if row.subject}:
        free += _past_versions(tx, profile, subject, before)
    return sorted(free)


def _needed_from(tx: Transaction, session_id: int, rereads_turns: Callable[[str], bool]) -> float:
    """An end or a compression that is unfinished, or yet to come, reads its stream's turns."""
    readers = list(
        tx.rows(
            f"SELECT e.kind, d.stream_id, MIN(e.id) AS id {_OF_SESSION} AND e.kind <> 'sync_turn' "
            "AND d.state IN ('pending', 'dead') GROUP BY e.kind, d.stream_id",
            session=session_id,
        )
    )
    session = tx.one("SELECT provider, uncommitted FROM sessions WHERE id = :id", id=session_id)
    if session.uncommitted and rereads_turns(session.provider):
        readers += tx.rows(
            f"SELECT 'session_end' AS kind, d.stream_id, MAX(e.id) AS id {_OF_SESSION} "
            "AND e.kind = 'sync_turn' AND d.stream_id IN (SELECT id FROM streams "
            "WHERE id = d.stream_id AND provider = :provider AND NOT background) "
            "GROUP BY d.stream_id",
            session=session_id,
            provider=session.provider,
        )
    previous = (
        f"SELECT COALESCE(MAX(e.id), 0) {_OF_SESSION} "
        "AND e.kind = :kind AND d.stream_id = :stream_id AND e.id < :id"
    )
    starts = (tx.value(previous, session=session_id, **reader._asdict()) for reader in readers)
    return float(min(starts, default=float("inf")))


def _past_versions(tx: Transaction, profile: str, subject: str, before: float) -> list[int]:
    """What stands, here or at any provider, stays with its id there."""
    rows: Sequence[Row] = tx.rows(
        """
        SELECT e.id, e.kind, e.created_at, d.stream_id, d.state, d.ref
        FROM events e LEFT JOIN deliveries d ON d.event_id = e.id
        WHERE e.profile = :profile AND e.subject = :subject ORDER BY e.id
        """,
        profile=profile,
        subject=subject,
    )
    if not rows or any(row.state in ("pending", "dead") for row in rows):
        return []
    old = {row.id for row in rows if row.created_at < before}
    mirrors = [row for row in rows if row.kind == Kind.MIRROR]
    if not mirrors:
        return list(old)
    delivered = [row for row in mirrors if row.state == "delivered"]
    held = set({row.stream_id: row.id for row in delivered}.values())
    is_current = tx.value(
        "SELECT 1 FROM entries WHERE profile = :profile AND subject = :subject",
        profile=profile,
        subject=subject,
    )
    if not is_current and held <= {mirrors[-1].id}:  # removed, and every provider knows it
        return list(old)
    refs = {row.stream_id: row.id for row in rows if row.ref}
    return list(old - {*held, *refs.values(), mirrors[-1].id, rows[-1].id})
