"""The state machine of a job. No other module changes a job's state or its attempts.

    enqueue ─▶ pending ── complete, adopt_delivery ─▶ delivered ── resend ─▶ pending
               pending ── dead_letter ─▶ dead ── retry ─▶ pending
               pending or dead ── discard, discard_all ─▶ discarded, which is final
               dead ── adopt_delivery ─▶ delivered

`begin`, `record_steps`, `fail`, `snooze`, `break_up` and `hold` leave a job pending. Forgetting and
pruning delete a job in any state, with its event. `docs/architecture.md` draws all this.

Each transition is one UPDATE that checks the old state. A worker's also checks that its lease is
still the stream's, and anyone else's that no worker is sending the job. A job that fails the check
is left as it is, so a caller needs no lock to be safe.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Executable,
    Text,
    bindparam,
    delete,
    exists,
    false,
    func,
    insert,
    literal_column,
    null,
    select,
    true,
    update,
)

from memspool.journal.db.database import NOW, Transaction
from memspool.journal.schema import ATTEMPTS, EVENTS, JOBS, STREAMS

_ATTEMPTS_KEPT = 100  # and the first; an outage of weeks must not fill the disk


class State(StrEnum):
    """Where a job is on its way to a provider."""

    PENDING = "pending"
    DELIVERED = "delivered"
    DEAD = "dead"
    DISCARDED = "discarded"


@dataclass(frozen=True)
class Lease:
    """A worker's sole right to one stream. No other lease of it ever has this `token`."""

    stream_id: int
    token: int
    profile: str
    provider: str
    background: bool


@dataclass(frozen=True)
class Attempt:
    """How an attempt ended. `detail` is the provider's reply, which may quote the text."""

    outcome: str
    error: str | None = None
    detail: str | None = None


def in_state(*states: State) -> ColumnElement[bool]:
    """Build a condition on a job's state, with constants, so that the planner sees them."""
    return JOBS.c.state.in_([literal_column(f"'{state}'") for state in states])


PENDING = in_state(State.PENDING)
UNFINISHED = in_state(State.PENDING, State.DEAD)

_ITS_STREAM = exists().where(STREAMS.c.id == JOBS.c.stream_id)
_LEASED = _ITS_STREAM.where(
    STREAMS.c.id == bindparam("stream"),
    STREAMS.c.lease_token == bindparam("token"),
    STREAMS.c.lease_until.is_not(None),
)
_BEING_SENT = JOBS.c.in_flight & _ITS_STREAM.where(STREAMS.c.lease_until > NOW)
_THIS = JOBS.c.id == bindparam("job")

# The three guards. A parameter that is named like a column sets that column as well.
_BY_WORKER = update(JOBS).where(_THIS, PENDING, _LEASED)
_BY_ERASURE = update(JOBS).where(_THIS, in_state(State.DELIVERED), _LEASED)
_BY_OPERATOR = update(JOBS).where(_THIS, UNFINISHED, ~_BEING_SENT)

_ENQUEUE = insert(JOBS).values(queued_at=NOW).returning(JOBS.c.id)
_ENQUEUE_LATER = insert(JOBS).inline()
_BEGIN = _BY_WORKER.values(in_flight=true())
_ATTEMPTED = _BY_WORKER.values(in_flight=false(), attempts=JOBS.c.attempts + 1)
_COMPLETE = _ATTEMPTED.values(state=State.DELIVERED, finished_at=NOW, error=null(), steps=null())
_FAIL = _ATTEMPTED.values(
    failures=JOBS.c.failures + 1,
    failed_at=NOW,
    in_doubt=JOBS.c.in_doubt | bindparam("doubt", type_=Boolean),
)
_ENDED = (bindparam(name, type_=Text) for name in ("outcome", "error", "detail"))
_RECORD_ATTEMPT = insert(ATTEMPTS).from_select(
    ["delivery_id", "number", "finished_at", "outcome", "error", "detail"],
    select(JOBS.c.id, JOBS.c.attempts + 1, NOW, *_ENDED).where(_THIS, PENDING, _LEASED),
)
_RECORD_SUCCESS = insert(ATTEMPTS).from_select(
    ["delivery_id", "number", "finished_at", "outcome"],
    select(JOBS.c.id, JOBS.c.attempts, NOW, JOBS.c.state).where(
        _THIS, in_state(State.DELIVERED), JOBS.c.finished_at == NOW, _LEASED
    ),
)
_OF_SUCCESS = ("job", "stream", "token", "now")
_AFRESH = {"failures": 0, "strikes": 0, "failed_at": None}
_QUEUED_AGAIN = {**_AFRESH, "state": State.PENDING, "finished_at": None}


def enqueue(tx: Transaction, event_id: int, stream_id: int, position: int, **columns: Any) -> int:
    """Add a pending job, and return its id. A restored one brings its state among `columns`."""
    place = {"event_id": event_id, "stream_id": stream_id, "position": position}
    return tx.execute(_ENQUEUE, **place, **columns).scalar_one()


def enqueue_later(
    tx: Transaction, event_id: int, stream_id: int, position: int, **columns: Any
) -> None:
    """Do `enqueue` together with other jobs, for a caller that does not need the id."""
    place = {"event_id": event_id, "stream_id": stream_id, "position": position}
    tx.execute_later(_ENQUEUE_LATER, place | columns)


# What the holder of a stream's lease does.


def begin(tx: Transaction, lease: Lease, ids: Sequence[int], key: str) -> None:
    """Mark a batch as in flight. A later holder that finds the mark knows of an unknown outcome."""
    for row in _each(lease, ids, batch=key):
        tx.execute_later(_BEGIN, row)


def record_steps(tx: Transaction, lease: Lease, job_id: int, steps: Mapping[str, Any]) -> bool:
    """Save an adapter's progress within a write. Return False if the job is no longer pending."""
    return _apply(tx, _BY_WORKER, lease, [job_id], steps=json.dumps(steps)) > 0


def complete(
    tx: Transaction, lease: Lease, ids: Sequence[int], ref: str | None, result: object
) -> None:
    """Mark those of a batch's jobs that are still pending as delivered."""
    stored = None if result is None else json.dumps(result)
    for row in _each(lease, ids, ref=ref, result=stored, now=tx.now):
        tx.execute_later(_COMPLETE, row)
        tx.execute_later(_RECORD_SUCCESS, {name: row[name] for name in _OF_SUCCESS})


def fail(
    tx: Transaction,
    lease: Lease,
    ids: Sequence[int],
    attempt: Attempt,
    *,
    in_doubt: bool,
    strikes: int,
) -> None:
    """Record a failed attempt. `in_doubt` means that the provider may have stored the batch."""
    _apply(tx, _RECORD_ATTEMPT, lease, ids, **vars(attempt))
    _apply(tx, _FAIL, lease, ids, error=attempt.error, strikes=strikes, doubt=in_doubt)
    last = select(JOBS.c.attempts).where(_THIS, JOBS.c.failures > _ATTEMPTS_KEPT).scalar_subquery()
    old = ATTEMPTS.c.number.between(2, last - _ATTEMPTS_KEPT)
    _apply(tx, delete(ATTEMPTS).where(ATTEMPTS.c.delivery_id == bindparam("job"), old), lease, ids)


def snooze(tx: Transaction, lease: Lease, ids: Sequence[int], trouble: str | None) -> None:
    """Leave a batch that the provider is still working on. That spends no attempt."""
    _apply(tx, _BY_WORKER, lease, ids, in_flight=False, error=trouble)


def break_up(tx: Transaction, lease: Lease, ids: Sequence[int]) -> None:
    """Have each job of a batch sent alone from now on, to find the one at fault."""
    own_key = select(EVENTS.c.uid).where(EVENTS.c.id == JOBS.c.event_id).scalar_subquery()
    _apply(tx, _BY_WORKER.values(batch=own_key, **_AFRESH), lease, ids)


def hold(tx: Transaction, lease: Lease, job_id: int, attempt: Attempt) -> None:
    """Record a fault of Memspool's own. Its repeats are one attempt, however long it lasts."""
    last = select(JOBS.c.attempts).where(_THIS, PENDING, _LEASED).scalar_subquery()
    repeat = update(ATTEMPTS).filter_by(delivery_id=job_id, number=last, outcome=attempt.outcome)
    is_new = not _apply(tx, repeat.values(finished_at=NOW), lease, [job_id], error=attempt.error)
    if is_new:
        _apply(tx, _RECORD_ATTEMPT, lease, [job_id], **vars(attempt))
    counts = {"attempts": JOBS.c.attempts + int(is_new), "failures": JOBS.c.failures + 1}
    _apply(tx, _BY_WORKER.values(failed_at=NOW, **counts), lease, [job_id], error=attempt.error)


def interrupt(tx: Transaction, lease: Lease) -> None:
    """Mark whatever is in flight on the stream as perhaps stored, since nobody will settle it."""
    in_flight = (
        select(JOBS.c.id).where(PENDING).filter_by(stream_id=lease.stream_id, in_flight=True)
    )
    ids = tx.execute(in_flight).scalars().all()
    _apply(tx, _BY_WORKER, lease, ids, in_flight=False, in_doubt=True)


def dead_letter(tx: Transaction, lease: Lease, job_id: int, reason: str) -> bool:
    """Give up on a job until an operator retries it, so that its stream can go on."""
    dead = _BY_WORKER.values(state=State.DEAD, finished_at=NOW, error=reason)
    return _apply(tx, dead, lease, [job_id]) > 0


def resend(tx: Transaction, lease: Lease, job_id: int, position: int, key: str | None) -> bool:
    """Queue a delivered job again, because an erasure has deleted it along with forgotten ones."""
    again = _BY_ERASURE.values(position=position, batch=key, in_doubt=False, ref=None)
    return _apply(tx, again.values(_QUEUED_AGAIN), lease, [job_id]) > 0


# What operators and the history's features do. Each returns whether the job was changed.


def retry(tx: Transaction, job_id: int, position: int) -> bool:
    """Queue a dead letter again, at a new position of its stream."""
    again = _BY_OPERATOR.where(in_state(State.DEAD)).values(position=position, error=None)
    return tx.execute(again.values(_QUEUED_AGAIN), job=job_id).rowcount > 0


def discard(tx: Transaction, job_id: int) -> bool:
    """Give up on a job for good. Its event stays in the journal's history."""
    discarded = _BY_OPERATOR.values(state=State.DISCARDED, finished_at=NOW)
    return tx.execute(discarded, job=job_id).rowcount > 0


def discard_all(tx: Transaction, reason: str) -> int:
    """Discard every unfinished job of a copied journal, whose leases are the original's."""
    discarded = update(JOBS).where(UNFINISHED).values(state=State.DISCARDED, finished_at=NOW)
    return tx.execute(discarded, in_flight=False, error=reason).rowcount


def adopt_delivery(tx: Transaction, job_id: int, exported: Mapping[str, Any]) -> bool:
    """Mark a job as delivered, because an export shows that another journal has delivered it."""
    receipt = {name: exported[name] for name in ("finished_at", "batch", "ref", "result")}
    delivered = _BY_OPERATOR.values(state=State.DELIVERED, error=None, steps=None, **receipt)
    return tx.execute(delivered, job=job_id).rowcount > 0


def hand_on_steps(tx: Transaction, job_id: int) -> None:
    """Copy a batch's progress, which its first job keeps, to the next before that one goes."""
    job = select(JOBS.c.stream_id, JOBS.c.batch, JOBS.c.steps).filter_by(id=job_id)
    stream_id, batch, steps = tx.execute(job).one()
    if batch and steps:
        rest = select(func.min(JOBS.c.id)).where(PENDING, JOBS.c.id > job_id)
        heir = tx.execute(rest.filter_by(stream_id=stream_id, batch=batch)).scalar()
        tx.execute(update(JOBS).filter_by(id=heir, steps=None).values(steps=steps))


def _apply(
    tx: Transaction, statement: Executable, lease: Lease, ids: Sequence[int], **values: object
) -> int:
    """Run a lease holder's statement for each of these jobs, and count those that it changed."""
    return tx.execute_many(statement, _each(lease, ids, **values))


def _each(lease: Lease, ids: Sequence[int], **values: object) -> list[dict[str, object]]:
    return [
        {"job": each, "stream": lease.stream_id, "token": lease.token, **values} for each in ids
    ]
