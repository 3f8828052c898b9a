"""Deliveries as a lease holder sees them. Call `streams.fence` first in each transaction.

pending ──▶ delivered
   │ ▲
   ▼ │ retry
   dead ──▶ discarded ◀── pending
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate, takewhile
from typing import Any

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, decode, decode_origin
from memspool.journal import forgotten_users
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import providers
from memspool.journal.queue.backlog import QUEUED_AT
from memspool.journal.queue.streams import Lease
from memspool.journal.records import erasures
from memspool.journal.search import passages

_ATTEMPTS_KEPT = 100  # and the first; an outage of weeks must not fill the disk


class State(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    DEAD = "dead"
    DISCARDED = "discarded"


class UnreadableJob(UnreadableEvent):
    """The next batch has a job whose event cannot be decoded."""

    def __init__(self, job_id: int, reason: str) -> None:
        super().__init__(reason)
        self.job_id = job_id


@dataclass(frozen=True)
class Delivery:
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


@dataclass(frozen=True)
class Attempt:
    outcome: str
    error: str | None = None
    detail: str | None = None


def head(tx: Transaction, lease: Lease, most_turns: int, most_chars: int) -> list[Delivery]:
    """The next batch: one event, or a run of turns with one origin.

    Once tried, a batch keeps its members, and the key by which the provider may know it.
    """
    first = _pending(tx, lease, "TRUE", 1)
    if not first or first[0].kind != Kind.TURN:
        rows = list(first)
    elif first[0].batch is not None:
        rows = list(_pending(tx, lease, "d.batch = :batch", 10_000, batch=first[0].batch))
    else:
        run = _pending(tx, lease, "TRUE", most_turns) if most_turns > 1 else first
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


def begin(tx: Transaction, batch: Sequence[Delivery]) -> None:
    sql = "UPDATE deliveries SET in_flight = TRUE, batch = :key WHERE id IN :ids"
    tx.run(sql, ids=_ids(batch), key=batch[0].batch_key)


def record_steps(tx: Transaction, delivery: Delivery, steps: dict[str, Any]) -> None:
    sql = "UPDATE deliveries SET steps = :steps WHERE id = :id"
    tx.run(sql, id=delivery.id, steps=json.dumps(steps))


def complete(
    tx: Transaction, lease: Lease, batch: Sequence[Delivery], ref: str | None, result: object
) -> None:
    _record_attempt(tx, batch, Attempt("delivered"))
    settled = tx.run(
        "UPDATE deliveries SET state = 'delivered', finished_at = :now, error = NULL, "
        "in_flight = FALSE, attempts = attempts + 1, steps = NULL, ref = :ref, result = :result "
        "WHERE id IN :ids",
        ids=_ids(batch),
        ref=ref,
        result=None if result is None else json.dumps(result),
    )
    if settled < len(batch):
        erasures.settle(tx, lease.stream_id, batch[0].batch_key, ref)
    if batch[0].kind is Kind.TOOL:
        # Only the provider knows what later tool calls do to this memory.
        passages.remove_event(tx, batch[0].event_id)
    if erasures.in_payload(batch[0].payload):
        forgotten_users.anonymize_erasure(tx, batch[0].event_id)
    if batch[0].retracts:
        providers.expire_recall(tx, lease.profile, lease.provider)


def fail(
    tx: Transaction, batch: Sequence[Delivery], attempt: Attempt, *, in_doubt: bool, strikes: int
) -> None:
    _record_attempt(tx, batch, attempt)
    tx.run(
        "UPDATE deliveries SET in_flight = FALSE, attempts = attempts + 1, error = :error, "
        "failures = failures + 1, failed_at = :now, strikes = :strikes, "
        "in_doubt = (in_doubt OR :in_doubt) WHERE id IN :ids",
        ids=_ids(batch),
        error=attempt.error,
        strikes=strikes,
        in_doubt=in_doubt,
    )
    if batch[0].failures >= _ATTEMPTS_KEPT:
        tx.run(
            "DELETE FROM attempts WHERE delivery_id IN :ids AND number > 1 AND number <= "
            "(SELECT attempts FROM deliveries WHERE id = attempts.delivery_id) - :kept",
            ids=_ids(batch),
            kept=_ATTEMPTS_KEPT,
        )


def pause(tx: Transaction, batch: Sequence[Delivery], trouble: str | None) -> None:
    """The provider is still working on it. That spends no attempt."""
    sql = "UPDATE deliveries SET in_flight = FALSE, error = :error WHERE id IN :ids"
    tx.run(sql, ids=_ids(batch), error=trouble)


def break_up(tx: Transaction, batch: Sequence[Delivery]) -> None:
    """Send each member alone from now on, to find the one at fault."""
    tx.run(
        "UPDATE deliveries SET strikes = 0, failures = 0, failed_at = NULL, "
        "batch = (SELECT uid FROM events WHERE id = deliveries.event_id) WHERE id IN :ids",
        ids=_ids(batch),
    )


def dead_letter(tx: Transaction, delivery: Delivery, reason: str) -> None:
    sql = "UPDATE deliveries SET state = 'dead', finished_at = :now, error = :error WHERE id = :id"
    tx.run(sql, id=delivery.id, error=reason)


def last_ref(tx: Transaction, lease: Lease, subject: str) -> str | None:
    """The id under which the provider holds the last delivered version of `subject`."""
    ref: str | None = tx.value(
        """
        SELECT d.ref FROM events e JOIN deliveries d ON d.event_id = e.id
        WHERE e.profile = :profile AND e.subject = :subject
            AND d.stream_id = :stream_id AND d.finished_at IS NOT NULL AND d.ref IS NOT NULL
        ORDER BY e.id DESC LIMIT 1
        """,
        profile=lease.profile,
        subject=subject,
        stream_id=lease.stream_id,
    )
    return ref


def _pending(
    tx: Transaction, lease: Lease, condition: str, limit: int, **parameters: object
) -> Sequence[Row]:
    return tx.rows(
        f"""
        SELECT d.id, d.event_id, d.batch, d.in_flight, d.in_doubt, d.retracts, d.failures,
            d.strikes, d.failed_at, d.steps, {QUEUED_AT} AS queued_at,
            e.uid, e.kind, e.session_id, e.subject, e.created_at, e.origin, e.payload
        FROM deliveries d JOIN events e ON e.id = d.event_id
        WHERE d.state = 'pending' AND d.stream_id = :stream_id AND {condition}
        ORDER BY d.position LIMIT :limit
        """,
        stream_id=lease.stream_id,
        limit=limit,
        **parameters,
    )


def _delivery(row: Row) -> Delivery:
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
        in_flight=bool(row.in_flight),
        in_doubt=bool(row.in_doubt),
        retracts=row.retracts is not None,
        failures=row.failures,
        strikes=row.strikes,
        failed_at=row.failed_at,
        steps=json.loads(row.steps or "{}"),
    )


def _ids(batch: Sequence[Delivery]) -> list[int]:
    return [delivery.id for delivery in batch]


def _record_attempt(tx: Transaction, batch: Sequence[Delivery], attempt: Attempt) -> None:
    tx.run(
        "INSERT INTO attempts (delivery_id, number, finished_at, outcome, error, detail) "
        "SELECT id, attempts + 1, :now, :outcome, :error, :detail FROM deliveries WHERE id IN :ids",
        ids=_ids(batch),
        **vars(attempt),
    )
