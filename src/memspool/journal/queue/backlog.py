"""Reports what is waiting. The queries that monitors repeat read no delivered job.

A write that is still in the inbox counts as one pending job, so that a monitor need not apply it.
Those with a CROSS JOIN are SQL, as that holds SQLite to the order in which the tables are written.
"""

from collections.abc import Sequence

from sqlalchemy import Boolean, Row, bindparam, func, or_, select, text, union

from memspool.journal.db.database import Transaction
from memspool.journal.queue.jobs import PENDING, State, in_state
from memspool.journal.schema import EVENTS, INBOX, JOBS, PROVIDERS, STREAMS, WORKERS

NextJob = Row[int, int, int, str | None, bool, str, str | None, str, str, float]

# An imported event is older than its job. A job of an earlier release has no time of its own.
_QUEUED_AT = "COALESCE(d.queued_at, e.created_at)"
_BUSY = "FROM streams WHERE profile = :profile AND due_at IS NOT NULL"
_OF_STREAM = "FROM deliveries WHERE state = 'pending' AND stream_id = streams.id"
_WITH_WORK = (
    select(STREAMS.c.profile).where(STREAMS.c.due_at.is_not(None)),
    select(INBOX.c.profile).filter_by(problem=None),
)
_ANY_PENDING = select(
    or_(*(x.filter_by(profile=bindparam("profile")).exists() for x in _WITH_WORK))
)
# Without `|| ''`, SQLite would group by walking the index of all streams, idle ones too.
_PENDING = text(f"""
    SELECT provider, SUM(jobs) AS jobs, MIN(since) AS since FROM (
        SELECT waiting.provider, waiting.jobs, {_QUEUED_AT} AS since
        FROM (
            SELECT s.provider, COUNT(*) AS jobs, MIN(d.id) AS oldest
            FROM (SELECT id, provider || '' AS provider {_BUSY}) s CROSS JOIN deliveries d
            WHERE d.state = 'pending' AND d.stream_id = s.id GROUP BY s.provider) waiting
        CROSS JOIN deliveries d CROSS JOIN events e
        WHERE d.id = waiting.oldest AND e.id = d.event_id
        UNION ALL SELECT provider, 1, accepted_at FROM inbox
        WHERE profile = :profile AND problem IS NULL) AS everything
    GROUP BY provider
""")
_DEAD = text("""
    SELECT s.provider, COUNT(*) FROM deliveries d CROSS JOIN streams s
    WHERE d.state = 'dead' AND s.id = d.stream_id AND s.profile = :profile GROUP BY s.provider
""")
_NEXT_JOBS = text(f"""
    SELECT d.id, d.stream_id, d.failures, d.error, d.position = s.head AS is_head,
        s.provider, s.task_id, e.uid, e.kind, {_QUEUED_AT} AS queued_at
    FROM (
        SELECT id, provider, task_id, (SELECT MIN(position) {_OF_STREAM}) AS head
        {_BUSY} ORDER BY background, due_at LIMIT :streams) s
    CROSS JOIN deliveries d CROSS JOIN events e
    WHERE d.state = 'pending' AND d.stream_id = s.id AND d.position < s.head + :depth
        AND e.id = d.event_id
""").columns(is_head=Boolean)
_TROUBLE = text(f"""
    SELECT
        (SELECT COALESCE(CASE WHEN breaker = 'held' THEN error END, reads_refused)
            FROM providers WHERE profile = :profile AND provider = :provider) AS held,
        (SELECT MAX(d.id) FROM deliveries d JOIN streams s ON s.id = d.stream_id
            JOIN events e ON e.id = d.event_id
            WHERE s.profile = :profile AND d.state = 'dead') AS dead,
        (SELECT {_QUEUED_AT} FROM deliveries d JOIN events e ON e.id = d.event_id WHERE d.id = (
            SELECT MIN((SELECT id {_OF_STREAM} ORDER BY position LIMIT 1))
            {_BUSY} AND background = FALSE)) AS oldest
""")


def profiles(tx: Transaction) -> Sequence[str]:
    """List every profile that has a worker, waiting work or a record with a provider."""
    known = union(select(PROVIDERS.c.profile), select(WORKERS.c.profile), *_WITH_WORK)
    return tx.execute(known).scalars().all()


def profiles_with_work(tx: Transaction) -> Sequence[str]:
    """List the profiles that have a pending job."""
    return tx.execute(union(*_WITH_WORK)).scalars().all()


def any_pending(tx: Transaction, profile: str) -> bool:
    """Say whether a profile has a pending job."""
    return bool(tx.execute(_ANY_PENDING, profile=profile).scalar())


def pending(tx: Transaction, profile: str) -> dict[str, Row[str, int, float]]:
    """Return, by provider, how many `jobs` are pending and `since` when the oldest has been."""
    return {row.provider: row for row in tx.execute(_PENDING, profile=profile)}


def dead(tx: Transaction, profile: str) -> dict[str, int]:
    """Count the dead letters by provider."""
    return {row[0]: row[1] for row in tx.execute(_DEAD, profile=profile)}


def next_jobs(tx: Transaction, profile: str, streams: int, depth: int) -> Sequence[NextJob]:
    """Return up to `depth` jobs of each of the streams that are due first."""
    return tx.execute(_NEXT_JOBS, profile=profile, streams=streams, depth=depth).all()


def counts(tx: Transaction, profile: str) -> dict[State, int]:
    """Count all of a profile's jobs by state."""
    by_state = select(JOBS.c.state, func.count()).join(STREAMS).group_by(JOBS.c.state)
    rows = tx.execute(by_state.where(STREAMS.c.profile == profile))
    found = dict.fromkeys(State, 0) | {State(state): total for state, total in rows}
    in_inbox = select(func.count(INBOX.c.id)).filter_by(profile=profile, problem=None)
    found[State.PENDING] += tx.execute(in_inbox).scalar_one()
    return found


def waiting_since(tx: Transaction, profile: str, *, live_only: bool) -> float | None:
    """Return when the oldest pending job was queued. A long import or replay is not live."""
    queued_at = select(func.coalesce(JOBS.c.queued_at, EVENTS.c.created_at))
    oldest = queued_at.join_from(JOBS, STREAMS).join_from(JOBS, EVENTS).order_by(JOBS.c.id).limit(1)
    oldest = oldest.where(PENDING, STREAMS.c.profile == profile)
    return tx.execute(oldest.where(~STREAMS.c.background) if live_only else oldest).scalar()


def last_background_delivery(tx: Transaction, profile: str) -> float:
    """Return when a job of an import or a replay was last delivered, or zero if none was."""
    sent = select(JOBS.c.finished_at).where(in_state(State.DELIVERED))
    last = sent.filter_by(stream_id=STREAMS.c.id).order_by(JOBS.c.position.desc()).limit(1)
    latest = select(func.max(last.scalar_subquery())).where(STREAMS.c.background)
    return tx.execute(latest.where(STREAMS.c.profile == profile)).scalar() or 0.0


def trouble(
    tx: Transaction, profile: str, provider: str
) -> Row[str | None, int | None, float | None]:
    """Return why work is `held`, the newest `dead` job, and when the `oldest` live one was queued.

    This is quick enough to run for every turn.
    """
    return tx.execute(_TROUBLE, profile=profile, provider=provider).one()
