"""Retries, discards or settles a job by hand, and keeps its session and the index in step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import exists, select

from memspool.errors import InvalidInput
from memspool.events import Kind
from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import State
from memspool.journal.records import sessions
from memspool.journal.schema import EVENTS, JOBS, STREAMS
from memspool.journal.search import passages

RESTATED = "replay:"
"""With a provider's name, the key of a write that tells it of a memory, and changes nothing."""


class _Job(NamedTuple):
    state: str
    position: int
    event_id: int
    kind: str
    subject: str | None
    session_id: int | None
    stream_id: int
    stream: str
    provider: str
    leased: bool | None


def retry(tx: Transaction, profile: str, job_id: int) -> None:
    """Put a dead letter at the end of its stream, unless that would undo a later write."""
    job = _get(tx, profile, job_id)
    if job.state != State.DEAD:
        raise InvalidInput(f"job {job_id} is {job.state}; only a dead job can be retried")
    later_write = exists().where(
        EVENTS.c.profile == profile,
        EVENTS.c.subject == job.subject,
        EVENTS.c.id > job.event_id,
        EVENTS.c.caller_key.is_(None) | (EVENTS.c.caller_key == RESTATED + job.provider),
    )
    if job.subject and tx.execute(select(later_write)).scalar():
        raise InvalidInput(
            f"job {job_id} would undo a later write to the same memory; "
            f"drop it with `memspool jobs discard {job_id}`"
        )
    if job.kind == Kind.TURN and job.session_id:
        sessions.turn_to(tx, job.session_id, job.provider)
        sessions.reopen(tx, job.session_id)
    _, position, _ = streams.extend(tx, profile, job.provider, job.stream, Kind(job.kind))
    jobs.retry(tx, job_id, position)


def discard(tx: Transaction, profile: str, job_id: int) -> None:
    """Give up on a job. Its event stays in the journal's history."""
    job = _get(tx, profile, job_id)
    if job.state not in (State.PENDING, State.DEAD):
        raise InvalidInput(f"job {job_id} is {job.state} already")
    if not jobs.discard(tx, job_id):
        raise InvalidInput(f"job {job_id} is being sent right now; try again in a moment")
    jobs.hand_on_steps(tx, job_id)
    _after_finishing(tx, job)


def adopt_delivery(tx: Transaction, profile: str, job_id: int, exported: Mapping[str, Any]) -> None:
    """Settle a job that the journal from which it was restored has delivered since."""
    job = _get(tx, profile, job_id)
    jobs.hand_on_steps(tx, job_id)
    if jobs.adopt_delivery(tx, job_id, exported):
        _after_finishing(tx, job)


def _after_finishing(tx: Transaction, job: _Job) -> None:
    if job.kind == Kind.TOOL:
        passages.remove_event(tx, job.event_id)
    # The stream's waits were this job's, unless an earlier job is still ahead of it.
    earlier = exists().where(
        jobs.PENDING, JOBS.c.stream_id == job.stream_id, JOBS.c.position < job.position
    )
    if job.state == State.PENDING and not job.leased and not tx.execute(select(earlier)).scalar():
        streams.release(tx, job.stream_id, job.provider)


def _get(tx: Transaction, profile: str, job_id: int) -> _Job:
    found = select(
        *JOBS.c["state", "position", "event_id"],
        *EVENTS.c["kind", "subject", "session_id"],
        *STREAMS.c["id", "name", "provider"],
        STREAMS.c.lease_until > NOW,
    ).select_from(JOBS.join(EVENTS).join(STREAMS))
    row = tx.execute(found.where(JOBS.c.id == job_id, STREAMS.c.profile == profile)).first()
    if row is None:
        raise InvalidInput(f"there is no job {job_id}; `memspool jobs list` shows the ids")
    return _Job._make(row)
