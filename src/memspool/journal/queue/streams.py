"""Streams keep deliveries in order, and a fenced lease gives one worker a stream at a time.

On PostgreSQL, whoever adds to a stream or settles its jobs first locks the stream's row. Those who
wait for several rows lock them in the order of their ids, and a search for work skips locked ones.
"""

import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Double,
    Executable,
    Row,
    Select,
    Update,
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

_TAIL = STREAMS.c["id", "last_position", "due_at", "not_before", "head_kind", "background"]
_NAME = ["profile", "provider", "name"]


def _unlocked(found: Select[int]) -> Update:
    """Build an UPDATE of those of the streams found that no other transaction has locked."""
    locked = found.with_for_update(skip_locked=True, key_share=True).cte("chosen")
    # Or PostgreSQL might run the search again for each row, and so exceed its LIMIT.
    chosen = locked.prefix_with("MATERIALIZED")
    return update(STREAMS).where(STREAMS.c.id.in_(select(chosen.c.id)))


_UPDATE = update(STREAMS).where(_THIS)
_CREATE = upsert(STREAMS).inline().on_conflict_do_nothing()
_NEXT_POSITION = (
    upsert(STREAMS)
    .values(last_position=1)
    .on_conflict_do_update(
        index_elements=_NAME, set_={"last_position": STREAMS.c.last_position + 1}
    )
    .returning(*_TAIL)
)
_LOCK_TAILS = (
    select(STREAMS.c.name, *_TAIL)
    .filter_by(profile=bindparam("profile"), provider=bindparam("provider"))
    .where(STREAMS.c.name.in_(bindparam("names", expanding=True)))
    .order_by(STREAMS.c.id)
    .with_for_update(key_share=True)
)
_SAVE_TAIL = update(STREAMS).where(_THIS)
_DESCRIBE = select(STREAMS.c.provider, STREAMS.c.background).where(_THIS)
_UNPAUSED = ~exists().where(PAUSES.c.profile == bindparam("of"))
_AVAILABLE = select(STREAMS.c.id).where(STREAMS.c.profile == bindparam("of"), _READY, _UNPAUSED)
_NEXT_OF_KIND = (
    _AVAILABLE.where(STREAMS.c.background == false(), STREAMS.c.task_id.is_(None), _UNANNOUNCED)
    .filter_by(provider=bindparam("to"), head_kind=bindparam("kind"))
    .where(
        ~exists()
        .where(PROVIDERS.c.profile == bindparam("of"), PROVIDERS.c.provider == bindparam("to"))
        .where(PROVIDERS.c.retry_at > NOW)
    )
    .order_by(STREAMS.c.due_at)
    .limit(bindparam("count"))
)
_ACQUIRE, _ACQUIRE_NEXT = (
    _unlocked(found)
    .values(lease_until=_LEASE_END, rung_until=null(), lease_token=_LATEST + bindparam("step"))
    .returning(*STREAMS.c["id", "lease_token", "provider", "background"])
    for found in (_AVAILABLE.where(_THIS), _NEXT_OF_KIND)
)
_HELD = (
    select(STREAMS.c.id)
    .where(
        STREAMS.c.id.in_(bindparam("streams", expanding=True)), STREAMS.c.lease_until.is_not(None)
    )
    .where(STREAMS.c.lease_token.in_(bindparam("tokens", expanding=True)))
    .order_by(STREAMS.c.id)
    .with_for_update(key_share=True)
    .correlate(None)
)
_RENEW_ALL = update(STREAMS).where(STREAMS.c.id.in_(_HELD)).values(lease_until=_LEASE_END)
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
    _unlocked(
        select(STREAMS.c.id).where(
            STREAMS.c.id.in_(bindparam("streams", expanding=True)), _READY, _UNANNOUNCED
        )
    )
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


Tails = dict[tuple[str, str], Position]
"""The last position of each stream that a transaction has locked, by provider and name."""


def lock_tails(
    tx: Transaction, profile: str, provider: str, names: Collection[str], new: Collection[str]
) -> Tails:
    """Lock the streams to which a batch may add. Those in `new` are created if need be."""
    for name in new:
        tx.execute_later(_CREATE, {"profile": profile, "provider": provider, "name": name})
    rows = tx.execute(_LOCK_TAILS, profile=profile, provider=provider, names=list(names))
    return {(provider, name): Position._make(tail) for name, *tail in rows}


def extend(
    tx: Transaction,
    profile: str,
    provider: str,
    name: str,
    kind: Kind,
    gather_turns: int = 1,
    tails: Tails | None = None,
) -> tuple[int, int, ReadyStream | None]:
    """Take a stream's next position. Return its id, the position and, if now due, the stream.

    With `tails`, a stream that is among them costs no statement of its own.
    """
    if tails and (known := tails.get((provider, name))):
        last = known._replace(position=known.position + 1)
    else:
        last = next_position(tx, profile, provider, name)
    stream_id, woken = last.stream_id, None
    idle = last.due_at is None
    gathering = (last.due_at or 0) > tx.now and last.not_before is None  # so, not a back-off
    if idle or gathering:
        gathers = kind is Kind.TURN and gather_turns > 1
        waits = gathers and _pending(tx, stream_id) + 1 < gather_turns
        head = kind if idle else Kind.of_task_for(last.head_kind)
        if idle or not waits:
            last = last._replace(due_at=tx.now + GATHER_SECONDS * waits, head_kind=head.value)
        if not waits:
            woken = ReadyStream(stream_id, provider, head, background=last.background)
    if tails is not None:
        tails[provider, name] = last
    schedule = {"last_position": last.position, "due_at": last.due_at, "head_kind": last.head_kind}
    tx.execute_later(_SAVE_TAIL, {"stream": stream_id, **schedule}, stream_id)
    return stream_id, last.position, woken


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
    """Lease a stream, if it is due and its profile is not paused."""
    return next(iter(_lease(tx, _ACQUIRE, profile, seconds, stream=stream_id)), None)


def acquire_next(
    tx: Transaction, profile: str, provider: str, kind: Kind, count: int, seconds: float
) -> list[Lease]:
    """Lease up to `count` of the live streams that have been due the longest with a kind of job.

    A stream that waits for a retry is left to the task that failed, so that Flower shows one task.
    """
    return _lease(tx, _ACQUIRE_NEXT, profile, seconds, to=provider, kind=kind.value, count=count)


def _lease(
    tx: Transaction, statement: Executable, profile: str, seconds: float, **choice: object
) -> list[Lease]:
    """Run a statement that leases streams.

    A stream's tokens rise. A restored journal would repeat a counter, so each token is the time in
    nanoseconds, or the last token if that is larger, plus a random step.
    """
    token = {"nanoseconds": time.time_ns(), "step": 1 + secrets.randbits(24)}
    rows = tx.execute(statement, of=profile, seconds=seconds, **token, **choice).all()
    return [Lease(row.id, row.lease_token, profile, row.provider, row.background) for row in rows]


def renew_all(tx: Transaction, leases: Collection[Lease], seconds: float) -> None:
    """Extend those of the leases that still hold, and lock their streams."""
    held = {"streams": [x.stream_id for x in leases], "tokens": [x.token for x in leases]}
    tx.execute_later(_RENEW_ALL, {**held, "seconds": seconds})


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
    tx.execute(_RELEASE, **_released(tx, stream_id, kind, failures))
    return ReadyStream(stream_id, provider, Kind.of_task_for(kind)) if kind else None


def release_with_commit(
    tx: Transaction, lease: Lease, kind: str | None, failures: int
) -> ReadyStream | None:
    """Do `release` last of all, given the kind and the failures of the stream's next job."""
    tx.execute_last(_RELEASE, _released(tx, lease.stream_id, kind, failures), lease.stream_id)
    return ReadyStream(lease.stream_id, lease.provider, Kind.of_task_for(kind)) if kind else None


def _released(
    tx: Transaction, stream_id: int, kind: str | None, failures: int
) -> dict[str, object]:
    due_at = tx.now if kind else None
    return {"stream": stream_id, "retries": failures, "head_kind": kind, "due_at": due_at}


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
    waiting = _unlocked(
        select(STREAMS.c.id).filter_by(profile=profile).where(STREAMS.c.due_at > NOW)
    )
    earliest = case((STREAMS.c.not_before > NOW, STREAMS.c.not_before), else_=NOW)
    tx.execute(waiting.values(due_at=earliest))
