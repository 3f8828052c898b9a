"""Questions for a provider: recalls and read-only tools. Never indexed, and gone once answered."""

import json
import time
from dataclasses import dataclass
from typing import Any

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, decode, decode_origin, encode
from memspool.journal.db.database import Transaction
from memspool.journal.queue import providers


@dataclass(frozen=True)
class Request:
    id: int
    provider: str
    origin: Origin
    payload: Payload


@dataclass(frozen=True)
class Unanswered:
    id: int
    provider: str
    kind: Kind
    created_at: float
    taken: bool


def ask(
    tx: Transaction, profile: str, provider: str, origin: Origin, payload: Payload, lifetime: float
) -> int:
    """Store a request, and return its id.

    The id is the time in microseconds. A restored journal would repeat a sequence, and one user
    could then be handed the answer to another's request.
    """
    expire(tx, profile)
    request_id = time.time_ns() // 1000
    while not tx.run(
        "INSERT INTO requests "
        "(id, profile, provider, kind, origin, payload, created_at, expires_at) "
        "VALUES (:id, :profile, :provider, :kind, :origin, :payload, :now, :now + :lifetime) "
        "ON CONFLICT DO NOTHING",
        id=request_id,
        profile=profile,
        provider=provider,
        kind=payload.kind.value,
        origin=encode(origin),
        payload=encode(payload),
        lifetime=lifetime,
    ):
        request_id += 1
    return request_id


def unanswered(tx: Transaction, profile: str) -> list[Unanswered]:
    """Newest first: the caller of an old request has most likely stopped waiting."""
    rows = tx.rows(
        "SELECT id, provider, kind, created_at, taken FROM requests "
        "WHERE profile = :profile AND reply IS NULL AND expires_at > :now ORDER BY id DESC",
        profile=profile,
    )
    return [
        Unanswered(r.id, r.provider, Kind.of_task_for(r.kind), r.created_at, bool(r.taken))
        for r in rows
    ]


def longest_recall(tx: Transaction, profile: str, provider: str) -> float:
    """For how many seconds the provider has been working on its oldest open recall."""
    began = tx.value(
        "SELECT MIN(created_at) FROM requests WHERE profile = :profile AND provider = :provider "
        "AND kind = 'refresh_recall' AND taken AND reply IS NULL AND expires_at > :now",
        profile=profile,
        provider=provider,
    )
    return 0.0 if began is None else float(tx.now - began)


def take(tx: Transaction, request_id: int, profile: str) -> Request | None:
    """Claim a request, so that the provider is asked once however often it was rung."""
    row = tx.row(
        "UPDATE requests SET taken = TRUE, created_at = :now WHERE id = :id AND profile = :profile "
        "AND NOT taken AND expires_at > :now RETURNING provider, kind, origin, payload",
        id=request_id,
        profile=profile,
    )
    if row is None:
        return None
    try:
        payload = decode(Kind(row.kind), row.payload)
        return Request(request_id, row.provider, decode_origin(row.origin), payload)
    except UnreadableEvent as error:
        answer(tx, request_id, {"error": str(error)})
        providers.record_refusal(tx, profile, row.provider, str(error))
        return None


def answer(tx: Transaction, request_id: int, reply: dict[str, Any]) -> None:
    sql = "UPDATE requests SET reply = :reply WHERE id = :id"
    tx.run(sql, id=request_id, reply=json.dumps(reply))


def reply_to(tx: Transaction, request_id: int) -> dict[str, Any] | None:
    reply = tx.value("SELECT reply FROM requests WHERE id = :id", id=request_id)
    return None if reply is None else dict(json.loads(reply))


def is_open(tx: Transaction, request_id: int) -> bool:
    return bool(tx.value("SELECT 1 FROM requests WHERE id = :id", id=request_id))


def delete(tx: Transaction, request_id: int) -> None:
    tx.run("DELETE FROM requests WHERE id = :id", id=request_id)


def expire(tx: Transaction, profile: str) -> None:
    tx.run("DELETE FROM requests WHERE profile = :profile AND expires_at <= :now", profile=profile)
