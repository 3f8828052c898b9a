"""Reads the batch at the head of each stream, decoded, for the worker that has leased it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, func, select

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, decode, decode_origin
from memspool.journal.db.database import Transaction
from memspool.journal.queue.jobs import PENDING, Lease
from memspool.journal.queue.providers import HEALTH_COLUMNS, Health, health_of
from memspool.journal.schema import EVENTS, JOBS, PROVIDERS, STREAMS

_COLUMNS = (
    *JOBS.c["id", "event_id", "batch", "in_flight", "in_doubt", "retracts", "steps"],
    *JOBS.c["failures", "strikes", "failed_at", "trace"],
    *EVENTS.c["uid", "kind", "session_id", "subject", "created_at", "origin", "payload"],
    func.coalesce(JOBS.c.queued_at, EVENTS.c.created_at).label("queued_at"),
)
_PENDING = (
    select(*_COLUMNS)
    .join_from(JOBS, EVENTS)
    .where(PENDING, JOBS.c.stream_id == bindparam("stream"))
    .order_by(JOBS.c.position)
)
_ITS_PENDING = select(JOBS.c.id).where(PENDING, JOBS.c.stream_id == STREAMS.c.id).correlate(STREAMS)
_SENT = JOBS.c.id.in_(bindparam("sent", expanding=True))
_FOLLOWING = _ITS_PENDING.where(~_SENT).order_by(JOBS.c.position).limit(1).scalar_subquery()
# By id alone, or a planner might walk the stream's whole backlog to find them.
_UNSETTLED = select(func.count().filter(PENDING, JOBS.c.stream_id == STREAMS.c.id)).where(_SENT)
_ITS_PROVIDER = (PROVIDERS.c.profile == STREAMS.c.profile) & (
    PROVIDERS.c.provider == STREAMS.c.provider
)
_HEADS = (
    select(*_COLUMNS, STREAMS.c.id.label("stream"), STREAMS.c.lease_token)
    .add_columns(_UNSETTLED.correlate(STREAMS).scalar_subquery().label("unsettled"))
    .add_columns(*(column.label(f"its_{column.name}") for column in HEALTH_COLUMNS))
    .outerjoin_from(STREAMS, JOBS, JOBS.c.id == _FOLLOWING)
    .outerjoin(EVENTS, EVENTS.c.id == JOBS.c.event_id)
    .outerjoin(PROVIDERS, _ITS_PROVIDER)
    .where(STREAMS.c.id.in_(bindparam("streams", expanding=True)))
    .where(STREAMS.c.lease_until.is_not(None))
)
_FIRST = _PENDING.limit(bindparam("limit"))
_OF_BATCH = _PENDING.where(JOBS.c.batch == bindparam("key"))


class UnreadableJob(UnreadableEvent):
    """The next batch has a job whose event cannot be decoded."""

    def __init__(self, job_id: int, reason: str) -> None:
        super().__init__(reason)
        self.job_id = job_id


@dataclass(frozen=True)
class Delivery:
    """A pending job, with its event."""

    id: int
    event_id: int
    uid: str
    batch_key: str
    kind: Kind
    session_id: int | None
    subject: str | None
    created_at: float
    queued_at: float
    origin: Origin
    payload: Payload
    in_flight: bool
    """An attempt began and was never settled: its worker died, or lost the lease."""
    in_doubt: bool
    retracts: bool
    failures: int
    strikes: int
    failed_at: float | None
    steps: dict[str, Any]
    trace: str | None


class Head(NamedTuple):
    """What a worker needs to know of a stream that it has leased."""

    job: Row[*tuple[Any, ...]] | None
    """The first pending job, other than those that it has just sent."""
    unsettled: int
    """How many of those are still pending. Any other has been forgotten meanwhile."""
    health: Health


def heads(
    tx: Transaction, profile: str, leases: Collection[Lease], sent: Sequence[int] = ()
) -> dict[Lease, Head]:
    """Read the heads of several streams at once. A lease that no longer holds is left out."""
    by_token = {(lease.stream_id, lease.token): lease for lease in leases}
    streams = [lease.stream_id for lease in leases]
    rows = tx.execute(_HEADS, of=profile, streams=streams, sent=[*sent, 0]) if leases else ()
    return {
        lease: Head(row if row.id else None, row.unsettled, health_of(row[-len(HEALTH_COLUMNS) :]))
        for row in rows
        if (lease := by_token.get((row.stream, row.lease_token)))
    }


def at_head(
    tx: Transaction, lease: Lease, head: Head, most_turns: int, most_chars: int
) -> list[Delivery]:
    """Return the next batch: one event, or a run of turns with one origin.

    Once tried, a batch keeps its members, and the key by which the provider may know it.
    """
    first: Sequence[Row[*tuple[Any, ...]]] = [head.job] if head.job else []
    if not first or first[0].kind != Kind.TURN:
        rows = first
    elif first[0].batch is not None:
        rows = tx.execute(_OF_BATCH, stream=lease.stream_id, key=first[0].batch).all()
    elif most_turns == 1:
        rows = first
    else:
        run = tx.execute(_FIRST, stream=lease.stream_id, limit=most_turns).all()
        like_first = (Kind.TURN, first[0].origin, None)
        rows = list(takewhile(lambda row: (row.kind, row.origin, row.batch) == like_first, run))
        sizes = accumulate(len(row.payload) for row in rows)
        rows = rows[: max(1, sum(size <= most_chars for size in sizes))]
    batch: list[Delivery] = []
    for row in rows:
        try:
            batch.append(_delivery(row))
        except UnreadableEvent as error:
            if not batch or row.batch is not None:
                raise UnreadableJob(row.id, str(error)) from None
            break  # the turns before it can go
    return batch


def last_ref(tx: Transaction, lease: Lease, subject: str) -> str | None:
    """Return the id under which the provider holds the last delivered version of `subject`."""
    versions = select(JOBS.c.ref).join_from(EVENTS, JOBS).order_by(EVENTS.c.id.desc()).limit(1)
    sent = versions.where(
        EVENTS.c.profile == lease.profile,
        EVENTS.c.subject == subject,
        JOBS.c.stream_id == lease.stream_id,
        JOBS.c.finished_at.is_not(None),
        JOBS.c.ref.is_not(None),
    )
    return tx.execute(sent).scalar()


def ids(batch: Sequence[Delivery]) -> list[int]:
    """Return the ids of a batch's jobs."""
    return [delivery.id for delivery in batch]


def _delivery(row: Row[*tuple[Any, ...]]) -> Delivery:
    kind = Kind(row.kind)
    return Delivery(
        id=row.id,
        event_id=row.event_id,
        uid=row.uid,
        batch_key=row.batch or row.uid,
        kind=kind,
        session_id=row.session_id,
        subject=row.subject,
        created_at=row.created_at,
        queued_at=row.queued_at,
        origin=decode_origin(row.origin),
        payload=decode(kind, row.payload),
        in_flight=row.in_flight,
        in_doubt=row.in_doubt,
        retracts=row.retracts is not None,
        failures=row.failures,
        strikes=row.strikes,
        failed_at=row.failed_at,
        steps=json.loads(row.steps or "{}"),
        trace=row.trace,
    )
