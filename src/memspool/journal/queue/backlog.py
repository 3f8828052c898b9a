"""What is waiting, for monitors. No query here reads a delivered job, however many there are.

CROSS JOIN holds SQLite to the order in which the tables are written.
"""

from collections.abc import Sequence

from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue.jobs import State

QUEUED_AT = "COALESCE(d.queued_at, e.created_at)"
"""An imported event is older than its job. A job of an earlier release has no time of its own."""

JOBS = """
    FROM deliveries d JOIN streams s ON s.id = d.stream_id JOIN events e ON e.id = d.event_id
    WHERE s.profile = :profile
"""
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


def counts(tx: Transaction, profile: str) -> dict[State, int]:
    rows = tx.rows(
        "SELECT d.state, COUNT(*) AS total FROM deliveries d JOIN streams s ON s.id = d.stream_id "
        "WHERE s.profile = :profile GROUP BY d.state",
        profile=profile,
    )
    return dict.fromkeys(State, 0) | {State(row.state): row.total for row in rows}


def any_pending(tx: Transaction, profile: str) -> bool:
    sql = "SELECT 1 FROM streams WHERE profile = :profile AND due_at IS NOT NULL LIMIT 1"
    return bool(tx.value(sql, profile=profile))


def profiles_with_work(tx: Transaction) -> list[str]:
    rows = tx.rows("SELECT DISTINCT profile FROM streams WHERE due_at IS NOT NULL")
    return [row.profile for row in rows]


def waiting_since(tx: Transaction, profile: str, *, live_only: bool) -> float | None:
    """When the oldest pending job was queued. A long import or replay is not live."""
    since: float | None = tx.value(
        f"SELECT {QUEUED_AT} {JOBS} AND d.state = 'pending' "
        f"{'AND NOT s.background' * live_only} ORDER BY d.id LIMIT 1",
        profile=profile,
    )
    return since


def last_background_delivery(tx: Transaction, profile: str) -> float:
    """When a job of an import or a replay was last delivered. Zero if none has been."""
    when = tx.value(
        "SELECT MAX((SELECT finished_at FROM deliveries WHERE state = 'delivered' "
        "AND stream_id = streams.id ORDER BY position DESC LIMIT 1)) "
        "FROM streams WHERE profile = :profile AND background",
        profile=profile,
    )
    return float(when or 0)


def trouble(tx: Transaction, profile: str, provider: str) -> Row:
    """Quick enough for every turn: why work is `held`, the newest `dead` job, the `oldest` time."""
    return tx.one(
        f"""
        SELECT
            (SELECT COALESCE(CASE WHEN breaker = 'held' THEN error END, reads_refused)
                FROM providers WHERE profile = :profile AND provider = :provider) AS held,
            (SELECT MAX(d.id) {JOBS} AND d.state = 'dead') AS dead,
            (SELECT {QUEUED_AT} FROM deliveries d JOIN events e ON e.id = d.event_id WHERE d.id = (
                SELECT MIN((SELECT id FROM deliveries WHERE state = 'pending'
                    AND stream_id = streams.id ORDER BY position LIMIT 1))
                FROM streams WHERE profile = :profile AND background = FALSE
                    AND due_at IS NOT NULL)) AS oldest
        """,
        profile=profile,
        provider=provider,
    )
