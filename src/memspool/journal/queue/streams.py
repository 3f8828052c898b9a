"""Streams keep deliveries in order, and a fenced lease gives one worker a stream at a time."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Double,
    Row,
    bindparam,
    case,
    exists,
    false,
    func,
    null,
    select,
    true,
    update,
)

from memspool.events import Kind, Origin
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.queue.jobs import PENDING, Lease
from memspool.journal.schema import EVENTS, JOBS, PAUSES, PROVIDERS, STREAMS

GATHER_SECONDS = 900
"""The longest that a turn waits for others to join it."""

_BACKGROUND = "backlog:"
_NOTIFIED_SECONDS = 2  # after which another scheduler may announce a stream that nobody has leased

FREE = STREAMS.c.lease_until.is_(None) | (STREAMS.c.lease_until <= NOW)
"""The condition that no worker has the stream."""

_READY = FREE & (STREAMS.c.due_at <= NOW)
_UNANNOUNCED = STREAMS.c.rung_until.is_(None) | (STREAMS.c.rung_until <= NOW)
_THIS = STREAMS.c.id == bindparam("stream")
_SAME_TOKEN = STREAMS.c.lease_token == bindparam("token")
_LEASE_END = NOW + bindparam("seconds", type_=Double)
_TIME = bindparam("nanoseconds", type_=BigInteger)
_LATEST = case((STREAMS.c.lease_token > _TIME, STREAMS.c.lease_token), else_=_TIME)

_UPDATE = update(STREAMS).where(_THIS)
_NEXT_POSITION = (
    upsert(STREAMS)
    .values(last_position=1)
    .on_conflict_do_update(
        index_elements=["profile", "provider", "name"],
        set_={"last_position": STREAMS.c.last_position + 1},
    )
    .returning(*STREAMS.c["id", "last_position", "due_at", "not_before", "head_kind", "background"])
)
_DESCRIBE = select(STREAMS.c.provider, STREAMS.c.background).where(_THIS)
_ACQUIRE = (
    _UPDATE.where(STREAMS.c.profile == bindparam("of_profile"), _READY)
    .values(lease_until=_LEASE_END, rung_until=null(), lease_token=_LATEST + bindparam("step"))
    .returning(STREAMS.c.lease_token, STREAMS.c.provider, STREAMS.c.background)
)
_RENEW = _UPDATE.where(_SAME_TOKEN, STREAMS.c.lease_until.is_not(None)).values(
    lease_until=_LEASE_END
)
_IS_HELD = select(STREAMS.c.id).where(_THIS, _SAME_TOKEN)
_HEAD = (
    select(EVENTS.c.kind, JOBS.c.failures)
    .join_from(JOBS, EVENTS)
    .where(PENDING, JOBS.c.stream_id == bindparam("stream"))
    .order_by(JOBS.c.position)
    .limit(1)
)
_RELEASE = _UPDATE.values(lease_until=null(), not_before=null(), task_id=null())
_DUE = (
    select(*STREAMS.c["id", "provider", "head_kind", "due_at", "retries", "task_id", "background"])
    .outerjoin(
        PROVIDERS,
        (PROVIDERS.c.profile == STREAMS.c.profile) & (PROVIDERS.c.provider == STREAMS.c.provider),
    )
    .where(
        STREAMS.c.profile == bindparam("profile"),
        _READY,
        _UNANNOUNCED,
        PROVIDERS.c.retry_at.is_(None) | (PROVIDERS.c.retry_at <= NOW),
        ~exists().where(PAUSES.c.profile == bindparam("profile")),
    )
    .limit(bindparam("limit"))
)
_AWAITED = (STREAMS.c.head_kind == Kind.MIRROR.value) | (STREAMS.c.head_kind == Kind.TOOL.value)
_DUE_IN_ORDER = (
    _DUE.where(STREAMS.c.background == false()).order_by(_AWAITED.desc(), STREAMS.c.due_at),
    _DUE.where(STREAMS.c.background == true()).order_by(STREAMS.c.due_at),
)
_CLAIM = (
    update(STREAMS)
    .where(STREAMS.c.id.in_(bindparam("streams", expanding=True)), _READY, _UNANNOUNCED)
    .values(task_id=null(), rung_until=NOW + _NOTIFIED_SECONDS)
    .returning(STREAMS.c.id)
)


class LeaseLost(Exception):
    """Raised when another worker has the stream now, and this one must record nothing more."""


@dataclass(frozen=True)
class ReadyStream:
    """A stream with work at its head."""

    id: int
    provider: str
    kind: Kind
    due_at: float = 0
    retries: int = 0
    task_id: str | None = None
    background: bool = False


@dataclass(frozen=True)
class StreamPolicy:
    """How a provider wants its jobs put into streams. `Provider` explains both fields."""

    one_stream: bool = False
    gather_turns: int = 1

    def name_for(self, kind: Kind, origin: Origin, *, background: bool = False) -> str:
        """Name an event's stream: one for each session, and one for each user's memory writes."""
        if kind in (Kind.MIRROR, Kind.TOOL):
            return "profile" if self.one_stream else f"user:{origin.user}"
        name = "profile" if self.one_stream else f"session:{origin.session_id}"
        return _BACKGROUND + name if background else name


class Position(NamedTuple):
    """A place at the end of a stream, with the stream's schedule as it was."""

    stream_id: int
    position: int
    due_at: float | None
    not_before: float | None
    head_kind: str | None
    background: bool


def extend(
    tx: Transaction, profile: str, provider: str, name: str, kind: Kind, gather_turns: int = 1
) -> tuple[int, int, ReadyStream | None]:
    """Take a stream's next position. Return its id, the position and, if now due, the stream."""
    last = next_position(tx, profile, provider, name)
    stream_id, position = last.stream_id, last.position
    idle = last.due_at is None
    gathering = (last.due_at or 0) > tx.now and last.not_before is None  # so, not a back-off
    if not idle and not gathering:
        return stream_id, position, None
    waits = kind is Kind.TURN and gather_turns > 1 and _pending(tx, stream_id) + 1 < gather_turns
    head = kind if idle else Kind.of_task_for(last.head_kind)
    if idle or not waits:
        due_at = tx.now + GATHER_SECONDS * waits
        tx.execute(_UPDATE, stream=stream_id, due_at=due_at, head_kind=head.value)
    woken = None if waits else ReadyStream(stream_id, provider, head, background=last.background)
    return stream_id, position, woken


def next_position(tx: Transaction, profile: str, provider: str, name: str) -> Position:
    """Take a stream's next position, creating it if need be, and leave its due time as it is."""
    stream = {"profile": profile, "provider": provider, "name": name}
    taken = tx.execute(_NEXT_POSITION, **stream, background=name.startswith(_BACKGROUND))
    return Position._make(taken.one())


def _pending(tx: Transaction, stream_id: int) -> int:
    count = select(func.count()).where(PENDING, JOBS.c.stream_id == stream_id)
    return tx.execute(count).scalar_one()


def due(tx: Transaction, profile: str, limit: int) -> list[ReadyStream]:
    """List the streams that a worker could take now, those that a caller may wait for first."""
    return [
        ReadyStream(stream_id, provider, Kind.of_task_for(kind), *schedule)
        for query in _DUE_IN_ORDER
        for stream_id, provider, kind, *schedule in tx.execute(query, profile=profile, limit=limit)
    ]


def claim(tx: Transaction, streams: Sequence[ReadyStream]) -> set[int]:
    """Win the right to announce these streams, under their tasks' ids, from other schedulers."""
    return set(tx.execute(_CLAIM, streams=[stream.id for stream in streams]).scalars())


def describe(tx: Transaction, stream_id: int) -> Row[str, bool] | None:
    """Return a stream's `provider`, and whether it is a `background` one."""
    return tx.execute(_DESCRIBE, stream=stream_id).first()


def acquire(tx: Transaction, stream_id: int, profile: str, seconds: float) -> Lease | None:
    """Lease a stream that is due.

    A stream's tokens rise. A restored journal would repeat a counter, so each token is the time in
    nanoseconds, or the last token if that is larger, plus a random step.
    """
    token = {"nanoseconds": time.time_ns(), "step": 1 + secrets.randbits(24)}
    row = tx.execute(
        _ACQUIRE, stream=stream_id, of_profile=profile, seconds=seconds, **token
    ).first()
    return Lease(stream_id, row[0], profile, row.provider, row.background) if row else None


def renew(tx: Transaction, lease: Lease, seconds: float) -> bool:
    """Extend a lease. False means that it was released or that another worker took over."""
    renewed = tx.execute(_RENEW, stream=lease.stream_id, token=lease.token, seconds=seconds)
    return renewed.rowcount > 0


def fence(tx: Transaction, lease: Lease, seconds: float) -> None:
    """Extend a lease, or raise `LeaseLost`. Its holder does this before writing anything else."""
    if not renew(tx, lease, seconds):
        raise LeaseLost


def is_held_by(tx: Transaction, lease: Lease) -> bool:
    """Say whether no other lease has been given out since this one. It changes nothing."""
    return bool(tx.execute(_IS_HELD, stream=lease.stream_id, token=lease.token).scalar())


def abandon(tx: Transaction, lease: Lease) -> None:
    """End a lease whose call is under way. The next holder will take its outcome for unknown."""
    ended = _UPDATE.where(_SAME_TOKEN).values(lease_until=None)
    tx.execute(ended, stream=lease.stream_id, token=lease.token)


def release(tx: Transaction, stream_id: int, provider: str) -> ReadyStream | None:
    """Give a stream up, and return it if it has more work."""
    kind, failures = tx.execute(_HEAD, stream=stream_id).first() or (None, 0)
    due_at = tx.now if kind else None
    tx.execute(_RELEASE, stream=stream_id, retries=failures, head_kind=kind, due_at=due_at)
    return ReadyStream(stream_id, provider, Kind.of_task_for(kind)) if kind else None


def postpone(
    tx: Transaction,
    lease: Lease,
    delay: float,
    *,
    at_least: float,
    retries: int,
    task_id: str | None,
) -> None:
    """Give a stream up until `delay` has passed. Not even `retry_now` shortens `at_least`."""
    tx.execute(
        _UPDATE,
        stream=lease.stream_id,
        lease_until=None,
        due_at=tx.now + max(delay, at_least),
        not_before=tx.now + at_least if at_least else 0.0,
        retries=retries,
        task_id=task_id,
    )


def retry_now(tx: Transaction, profile: str) -> None:
    """End every back-off now, but for the waits that a provider has asked for."""
    waiting = update(STREAMS).where(STREAMS.c.profile == profile, STREAMS.c.due_at > NOW)
    earliest = case((STREAMS.c.not_before > NOW, STREAMS.c.not_before), else_=NOW)
    tx.execute(waiting.values(due_at=earliest))
