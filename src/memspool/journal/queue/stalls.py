"""Streams that cannot move for a reason of Memspool's own, and not a provider's."""

import json
from collections.abc import Iterator

from memspool.journal.db import meta
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import Attempt, Lease

CRASHED = "crashed"
"""The outcome of an attempt whose task raised an unexpected error."""
UNREADABLE = "unreadable"
"""The outcome of an attempt at an event that this release cannot decode."""

_LONGEST_WAIT_SECONDS = 400 * 86400  # no setting allows more than a year
_FAULT_SECONDS = 12  # a worker repeats its fault with each heartbeat
_NEVER_DUE = """
    FROM deliveries d CROSS JOIN streams s
    WHERE d.state = 'pending' AND s.id = d.stream_id AND s.profile = :profile
        AND (s.due_at IS NULL OR s.due_at > :now + :longest OR s.lease_until > :now + :longest)
"""


def hold(tx: Transaction, lease: Lease, job_id: int | None, attempt: Attempt) -> Row | None:
    """Record a failed attempt on a job, or on the stream's first, without decoding it.

    Returns the job's `id`, its `failures`, and whether a call was `in_flight`.
    """
    job = tx.row(
        "SELECT id, failures, in_flight FROM deliveries WHERE state = 'pending' "
        f"AND stream_id = :stream_id {'AND id = :id' if job_id else ''} ORDER BY position LIMIT 1",
        stream_id=lease.stream_id,
        id=job_id,
    )
    if job:
        jobs.hold(tx, lease, job.id, attempt)
        jobs.interrupt(tx, lease)
    return job


def problems(tx: Transaction, profile: str) -> Iterator[str]:
    """Name the oldest job of each sort that cannot move. The fix follows a semicolon."""
    if job := _held(tx, profile):
        cause = job.error if job.outcome == UNREADABLE else f"{job.error}; report that as a bug"
        yield (
            f"job {job.id} and its stream are held, as {cause}, "
            f"or let the stream go on with `memspool jobs discard {job.id}`"
        )
    if job_id := _never_due(tx, profile):
        yield f"job {job_id} is pending on a stream that is never due; run `memspool flush`"


def _held(tx: Transaction, profile: str) -> Row | None:
    """The `id`, `outcome` and `error` of the oldest job whose last attempt ended in `hold`."""
    return tx.row(
        f"""
        SELECT d.id, a.outcome, a.error FROM streams s CROSS JOIN deliveries d CROSS JOIN attempts a
        WHERE s.profile = :profile AND s.due_at IS NOT NULL AND s.retries > 0
            AND d.state = 'pending' AND d.stream_id = s.id AND d.error IS NOT NULL
            AND a.delivery_id = d.id AND a.number = d.attempts
            AND a.outcome IN ('{CRASHED}', '{UNREADABLE}')
        ORDER BY d.id LIMIT 1
        """,
        profile=profile,
    )


def is_held(tx: Transaction, job_id: int) -> bool:
    """Whether the job's last attempt ended in `hold`."""
    sql = "SELECT outcome FROM attempts WHERE delivery_id = :id ORDER BY number DESC LIMIT 1"
    return tx.value(sql, id=job_id) in (CRASHED, UNREADABLE)


def _never_due(tx: Transaction, profile: str) -> int | None:
    """The oldest pending job of a stream that no sweeper would ever take."""
    job_id: int | None = tx.value(
        f"SELECT MIN(d.id + 0) {_NEVER_DUE}", profile=profile, longest=_LONGEST_WAIT_SECONDS
    )
    return job_id


def restart(tx: Transaction, profile: str) -> None:
    """Make each stream that has pending jobs, and would never be due, due now."""
    sql = f"SELECT DISTINCT s.id, s.provider {_NEVER_DUE}"
    for stream in tx.rows(sql, profile=profile, longest=_LONGEST_WAIT_SECONDS):
        streams.release(tx, stream.id, stream.provider)


def record_fault(tx: Transaction, profile: str, fault: str) -> None:
    """Note an error of a worker's that belongs to no job, where `status` will find it."""
    meta.put(tx, {f"fault:{profile}": json.dumps([tx.now, fault])})


def fault(tx: Transaction, profile: str) -> str | None:
    """The error that a worker has noted in the last few seconds, if any."""
    noted = meta.get(tx, f"fault:{profile}")
    at, error = json.loads(noted or "[0, null]")
    return str(error) if abs(tx.now - at) < _FAULT_SECONDS else None
