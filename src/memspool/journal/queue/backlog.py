"""What is waiting, for monitors. No query here reads a delivered job, however many there are.

CROSS JOIN holds SQLite to the order in which the tables are written.
"""

from collections.abc import Sequence

from memspool.journal.db.database import Row, Transaction

QUEUED_AT = "COALESCE(d.queued_at, e.created_at)"
"""An imported event is older than its job. A job of an earlier release has no time of its own."""

_PENDING = "FROM deliveries WHERE state = 'pending' AND stream_id = streams.id"
_BUSY = "FROM streams WHERE profile = :profile AND due_at IS NOT NULL"


def profiles(tx: Transaction) -> list[str]:
    """Every profile that has a worker, waiting work or a record with a provider."""
    rows = tx.rows(
        "SELECT profile FROM providers UNION SELECT profile FROM workers "
        "UNION SELECT profile FROM streams WHERE due_at IS NOT NULL"
    )
    return [row.profile for row in rows]


def pending(tx: Transaction, profile: str) -> dict[str, Row]:
    """By provider: how many `jobs` wait, and `since` when the oldest has."""
    # Without `|| ''`, SQLite would group by walking the index of all streams, idle ones too.
    rows = tx.rows(
        f"""
        SELECT waiting.provider, waiting.jobs, {QUEUED_AT} AS since
        FROM (
            SELECT s.provider, COUNT(*) AS jobs, MIN(d.id) AS oldest
            FROM (SELECT id, provider || '' AS provider {_BUSY}) s CROSS JOIN deliveries d
            WHERE d.state = 'pending' AND d.stream_id = s.id GROUP BY s.provider) waiting
        CROSS JOIN deliveries d CROSS JOIN events e
        WHERE d.id = waiting.oldest AND e.id = d.event_id
        """,
        profile=profile,
    )
    return {row.provider: row for row in rows}


def dead(tx: Transaction, profile: str) -> dict[str, int]:
    """By provider."""
    rows = tx.rows(
        "SELECT s.provider, COUNT(*) AS jobs FROM deliveries d CROSS JOIN streams s "
        "WHERE d.state = 'dead' AND s.id = d.stream_id AND s.profile = :profile "
        "GROUP BY s.provider",
        profile=profile,
    )
    return {row.provider: row.jobs for row in rows}


def next_jobs(tx: Transaction, profile: str, streams: int, depth: int) -> Sequence[Row]:
    """Up to `depth` jobs of each of the streams that are due first."""
    return tx.rows(
        f"""
        SELECT d.id, d.stream_id, d.failures, d.error, d.position = s.head AS is_head,
            s.provider, s.task_id, e.uid, e.kind, {QUEUED_AT} AS queued_at
        FROM (
            SELECT id, provider, task_id, (SELECT MIN(position) {_PENDING}) AS head
            {_BUSY} ORDER BY background, due_at LIMIT :streams) s
        CROSS JOIN deliveries d CROSS JOIN events e
        WHERE d.state = 'pending' AND d.stream_id = s.id AND d.position < s.head + :depth
            AND e.id = d.event_id
        """,
        profile=profile,
        streams=streams,
        depth=depth,
    )
