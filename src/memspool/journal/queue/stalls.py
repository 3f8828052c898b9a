"""Records and reports streams that are stuck through Memspool's fault, not a provider's."""

import json
from collections.abc import Iterator

from sqlalchemy import Row, select, text

from memspool.journal.db import meta
from memspool.journal.db.database import Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import PENDING, Attempt, Lease
from memspool.journal.schema import ATTEMPTS, JOBS

CRASHED = "crashed"
"""The outcome of an attempt whose task raised an unexpected error."""
UNREADABLE = "unreadable"
"""The outcome of an attempt at an event that this release cannot decode."""

_LONGEST_WAIT_SECONDS = 400 * 86400  # no setting allows more than a year
_FAULT_SECONDS = 12  # a worker repeats its fault with each heartbeat

# CROSS JOIN holds SQLite to the order in which the tables are written.
_NEVER_DUE = text(f"""
    SELECT MIN(d.id), s.id, s.provider FROM deliveries d CROSS JOIN streams s
    WHERE d.state = 'pending' AND s.id = d.stream_id AND s.profile = :profile
        AND (s.due_at IS NULL OR s.due_at > :now + {_LONGEST_WAIT_SECONDS}
            OR s.lease_until > :now + {_LONGEST_WAIT_SECONDS})
    GROUP BY s.id
""")
_OLDEST_HELD = text(f"""
    SELECT d.id, a.outcome, a.error FROM streams s CROSS JOIN deliveries d CROSS JOIN attempts a
    WHERE s.profile = :profile AND s.due_at IS NOT NULL AND s.retries > 0
        AND d.state = 'pending' AND d.stream_id = s.id AND d.error IS NOT NULL
        AND a.delivery_id = d.id AND a.number = d.attempts
        AND a.outcome IN ('{CRASHED}', '{UNREADABLE}')
    ORDER BY d.id LIMIT 1
""")


def hold(
    tx: Transaction, lease: Lease, job_id: int | None, attempt: Attempt
) -> Row[int, int, bool] | None:
    """Record a failed attempt on a job, or on the stream's first, without decoding it.

    Return the job's `id`, its `failures`, and whether a call was `in_flight`.
    """
    pending = select(JOBS.c.id, JOBS.c.failures, JOBS.c.in_flight).where(PENDING)
    first = pending.filter_by(stream_id=lease.stream_id).order_by(JOBS.c.position).limit(1)
    if job := tx.execute(first.filter_by(id=job_id) if job_id else first).first():
        jobs.hold(tx, lease, job.id, attempt)
        jobs.interrupt(tx, lease)
    return job


def problems(tx: Transaction, profile: str) -> Iterator[str]:
    """Name the oldest job of each sort that cannot move. The fix follows a semicolon."""
    if job := tx.execute(_OLDEST_HELD, profile=profile).first():
        cause = job.error if job.outcome == UNREADABLE else f"{job.error}; report that as a bug"
        yield (
            f"job {job.id} and its stream are held, as {cause}, "
            f"or let the stream go on with `memspool jobs discard {job.id}`"
        )
    if job_id := min(tx.execute(_NEVER_DUE, profile=profile).scalars(), default=None):
        yield f"job {job_id} is pending on a stream that is never due; run `memspool flush`"


def is_held(tx: Transaction, job_id: int) -> bool:
    """Say whether the job's last attempt ended in `hold`."""
    outcomes = select(ATTEMPTS.c.outcome).filter_by(delivery_id=job_id)
    return tx.execute(outcomes.order_by(ATTEMPTS.c.number.desc())).scalar() in (CRASHED, UNREADABLE)


def restart(tx: Transaction, profile: str) -> None:
    """Make each stream that has pending jobs, and would never be due, due now."""
    for _, stream_id, provider in tx.execute(_NEVER_DUE, profile=profile).all():
        streams.release(tx, stream_id, provider)


def record_fault(tx: Transaction, profile: str, fault: str) -> None:
    """Note an error of a worker's that belongs to no job, where `status` will find it."""
    meta.put(tx, {f"fault:{profile}": json.dumps([tx.now, fault])})


def fault(tx: Transaction, profile: str) -> str | None:
    """Return the error that a worker has noted in the last few seconds, if any."""
    noted = meta.get(tx, f"fault:{profile}")
    at, error = json.loads(noted or "[0, null]")
    return str(error) if abs(tx.now - at) < _FAULT_SECONDS else None
