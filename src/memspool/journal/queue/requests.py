"""Questions for a provider: recalls and read-only tools. Never indexed, and gone once answered."""

import json
import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, select, update

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Payload, decode, decode_origin, encode
from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue import providers
from memspool.journal.schema import REQUESTS

_THIS = REQUESTS.c.id == bindparam("request")
_OF_PROFILE = REQUESTS.c.profile == bindparam("of")
_LIVE = _OF_PROFILE & (REQUESTS.c.expires_at > NOW)
_ASK = REQUESTS.insert().inline().values(created_at=NOW)
_OPEN = select(*REQUESTS.c["id", "provider", "kind", "created_at", "taken"]).where(_LIVE)
_UNANSWERED = _OPEN.filter_by(reply=None).order_by(REQUESTS.c.id.desc())
_UPDATE = update(REQUESTS).where(_THIS)
_TAKE = _UPDATE.where(_LIVE, ~REQUESTS.c.taken).values(created_at=NOW).returning(REQUESTS)
_REPLY = select(REQUESTS.c.reply).where(_THIS)
_DELETE = REQUESTS.delete().where(_THIS)
_EXPIRE = REQUESTS.delete().where(_OF_PROFILE, REQUESTS.c.expires_at <= NOW)


@dataclass(frozen=True)
class Request:
    """A request that a worker has taken."""

    id: int
    provider: str
    origin: Origin
    payload: Payload


@dataclass(frozen=True)
class Unanswered:
    """A request that has no reply yet, without its text."""

    id: int
    provider: str
    kind: Kind
    created_at: float
    taken: bool


def ask(
    tx: Transaction, profile: str, provider: str, origin: Origin, payload: Payload, lifetime: float
) -> int:
    """Store a request, and return its id.

    The id is the time in microseconds, with 11 random bits. A restored journal would repeat a
    sequence, and one user could then be handed the answer to another's request.
    """
    row: dict[str, object] = {
        "profile": profile,
        "provider": provider,
        "expires_at": tx.now + lifetime,
    }
    row |= {"kind": payload.kind.value, "origin": encode(origin), "payload": encode(payload)}
    microseconds = time.time_ns() // 1000
    request_id = microseconds << 11 | secrets.randbits(11)
    tx.execute_later(_ASK, {"id": request_id, **row})
    return request_id


def unanswered(tx: Transaction, profile: str) -> list[Unanswered]:
    """List the open requests, newest first, as the caller of an old one may have left."""
    return [
        Unanswered(row.id, row.provider, Kind.of_task_for(row.kind), row.created_at, row.taken)
        for row in tx.execute(_UNANSWERED, of=profile)
    ]


def take(tx: Transaction, request_id: int, profile: str) -> Request | None:
    """Claim a request, so that the provider is asked once however many tasks name it."""
    row = tx.execute(_TAKE, request=request_id, of=profile, taken=True).first()
    if row is None:
        return None
    try:
        payload = decode(Kind(row.kind), row.payload)
        return Request(request_id, row.provider, decode_origin(row.origin), payload)
    except UnreadableEvent as error:
        answer(tx, request_id, {"error": str(error)})
        providers.change(tx, profile, row.provider, reads_refused=str(error))
        return None


def answer(tx: Transaction, request_id: int, reply: dict[str, Any]) -> None:
    """Store the reply to a request."""
    tx.execute(_UPDATE, request=request_id, reply=json.dumps(reply))


def reply_to(tx: Transaction, request_id: int) -> dict[str, Any] | None:
    """Return the reply to a request, or None if there is none yet."""
    reply = tx.execute(_REPLY, request=request_id).scalar()
    return None if reply is None else dict(json.loads(reply))


def is_open(tx: Transaction, request_id: int) -> bool:
    """Say whether a request still exists. A worker deletes a recall when it has finished."""
    return tx.execute(_REPLY, request=request_id).first() is not None


def delete(tx: Transaction, request_id: int) -> None:
    """Delete a request and its reply."""
    tx.execute_later(_DELETE, {"request": request_id})


def expire(tx: Transaction, profile: str) -> None:
    """Delete the requests that have outlived their lifetime."""
    tx.execute(_EXPIRE, of=profile)
