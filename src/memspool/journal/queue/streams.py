"""Streams keep deliveries in order, and a fenced lease gives one worker a stream at a time."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from memspool.events import Kind, Origin
from memspool.journal.db.database import Row, Transaction

_FREE = "(lease_until IS NULL OR lease_until <= :now)"

_BACKGROUND = "backlog:"
_NOTIFIED_SECONDS = 2  # after which another sweeper may ring a stream that nobody has leased

GATHER_SECONDS = 900
"""The longest that a turn waits for others to join it."""


class LeaseLost(Exception):
    """Another worker has the stream now, and this one must record nothing more."""


@dataclass(frozen=True)
class Lease:
    stream_id: int
    token: int
    profile: str
    provider: str
    background: bool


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
    """How a provider wants its streams. `Provider` explains both."""

    one_stream: bool = False
    gather_turns: int = 1

    def name_for(self, kind: Kind, origin: Origin, *, background: bool = False) -> str:
        """A session's events stay in order, and so do one user's mirror and tool writes."""
        if kind in (Kind.MIRROR, Kind.TOOL):
            return "profile" if self.one_stream else f"user:{origin.user}"
        name = "profile" if self.one_stream else f"session:{origin.session_id}"
        return _BACKGROUND + name if background else name


def extend(
    tx: Transaction, profile: str, provider: str, name: str, kind: Kind, gather_turns: int = 1
) -> tuple[int, int, ReadyStream | None]:
    """Take a stream's next position. Returns its id, the position and, if now due, itself."""
    row = next_position(tx, profile, provider, name)
    idle = row.due_at is None
    gathering = not idle and row.due_at > tx.now and row.not_before is None  # so, no back-off
    if not idle and not gathering:
        return row.id, row.last_position, None
    waits = kind is Kind.TURN and gather_turns > 1 and _pending(tx, row.id) + 1 < gather_turns
    head = kind if idle else Kind.of_task_for(row.head_kind)
    if idle or not waits:
        tx.run(
            "UPDATE streams SET due_at = :due_at, head_kind = :kind WHERE id = :id",
            id=row.id,
            due_at=tx.now + GATHER_SECONDS * waits,
            kind=head.value,
        )
    woken = None if waits else ReadyStream(row.id, provider, head, background=bool(row.background))
    return row.id, row.last_position, woken


def next_position(tx: Transaction, profile: str, provider: str, name: str) -> Row:
    """By itself, it is for a job that gives the stream no work."""
    return tx.one(
        """
        INSERT INTO streams (profile, provider, name, background, last_position)
        VALUES (:profile, :provider, :name, :background, 1)
        ON CONFLICT (profile, provider, name)
        DO UPDATE SET last_position = streams.last_position + 1
        RETURNING id, last_position, due_at, not_before, head_kind, background
        """,
        profile=profile,
        provider=provider,
        name=name,
        background=name.startswith(_BACKGROUND),
    )


def _pending(tx: Transaction, stream_id: int) -> int:
    sql = "SELECT COUNT(*) FROM deliveries WHERE state = 'pending' AND stream_id = :id"
    return int(tx.value(sql, id=stream_id))


def due(tx: Transaction, profile: str, limit: int) -> list[ReadyStream]:
    """Streams that a worker could take now. A caller may be waiting for the first ones."""
    writes_first = "s.head_kind IN ('mirror_write', 'call_tool') DESC, s.due_at"
    return [
        ReadyStream(
            r.id,
            r.provider,
            Kind.of_task_for(r.head_kind),
            r.due_at,
            r.retries,
            r.task_id,
            background,
        )
        for background, order in ((False, writes_first), (True, "s.due_at"))
        for r in tx.rows(
            f"""
            SELECT s.id, s.provider, s.head_kind, s.due_at, s.retries, s.task_id FROM streams s
            LEFT JOIN providers p ON p.profile = s.profile AND p.provider = s.provider
            WHERE s.profile = :profile AND s.background = {background} AND s.due_at <= :now
                AND {_FREE} AND (s.rung_until IS NULL OR s.rung_until <= :now)
                AND (p.retry_at IS NULL OR p.retry_at <= :now)
                AND NOT EXISTS (SELECT 1 FROM pauses WHERE profile = :profile)
            ORDER BY {order} LIMIT :limit
            """,
            profile=profile,
            limit=limit,
        )
    ]


def describe(tx: Transaction, stream_id: int) -> Row | None:
    """Its `provider`, and whether it is a `background` one."""
    return tx.row("SELECT provider, background FROM streams WHERE id = :id", id=stream_id)


def acquire(tx: Transaction, stream_id: int, profile: str, seconds: float) -> Lease | None:
    """Lease a stream that is due.

    A stream's tokens rise. A restored journal would repeat a counter, so each token is the time in
    nanoseconds, or the last token if that is larger, plus a random step.
    """
    row = tx.row(
        f"""
        UPDATE streams SET lease_until = :now + :seconds, rung_until = NULL,
            lease_token = :step + CASE WHEN lease_token > :time THEN lease_token ELSE :time END
        WHERE id = :id AND profile = :profile AND due_at <= :now AND {_FREE}
        RETURNING lease_token, provider, background
        """,
        id=stream_id,
        profile=profile,
        seconds=seconds,
        time=time.time_ns(),
        step=1 + secrets.randbits(24),
    )
    return row and Lease(stream_id, row.lease_token, profile, row.provider, bool(row.background))


def renew(tx: Transaction, lease: Lease, seconds: float) -> bool:
    """Extend a lease. False means that it was released or that another worker took over."""
    return (
        tx.run(
            "UPDATE streams SET lease_until = :now + :seconds "
            "WHERE id = :id AND lease_token = :token AND lease_until IS NOT NULL",
            id=lease.stream_id,
            token=lease.token,
            seconds=seconds,
        )
        > 0
    )


def is_held_by(tx: Transaction, lease: Lease) -> bool:
    """Say whether no other lease has been given out since this one. It changes nothing."""
    sql = "SELECT 1 FROM streams WHERE id = :id AND lease_token = :token"
    return bool(tx.value(sql, id=lease.stream_id, token=lease.token))


def abandon(tx: Transaction, lease: Lease) -> None:
    """End a lease whose call is under way. The next holder will take its outcome for unknown."""
    sql = "UPDATE streams SET lease_until = NULL WHERE id = :id AND lease_token = :token"
    tx.run(sql, id=lease.stream_id, token=lease.token)


def fence(tx: Transaction, lease: Lease, seconds: float) -> None:
    """Begin each transaction of a lease holder with this."""
    if not renew(tx, lease, seconds):
        raise LeaseLost


def release(tx: Transaction, stream_id: int, provider: str) -> ReadyStream | None:
    """Give a stream up and, in the same transaction, learn whether it has more work."""
    head = tx.row(
        """
        SELECT e.kind, d.failures FROM deliveries d JOIN events e ON e.id = d.event_id
        WHERE d.state = 'pending' AND d.stream_id = :id ORDER BY d.position LIMIT 1
        """,
        id=stream_id,
    )
    tx.run(
        "UPDATE streams SET lease_until = NULL, not_before = NULL, task_id = NULL, "
        "retries = :retries, head_kind = :kind, due_at = :due_at WHERE id = :id",
        id=stream_id,
        retries=head.failures if head else 0,
        kind=head.kind if head else None,
        due_at=tx.now if head else None,
    )
    return ReadyStream(stream_id, provider, Kind.of_task_for(head.kind)) if head else None


def postpone(
    tx: Transaction,
    lease: Lease,
    delay: float,
    *,
    at_least: float,
    retries: int,
    task_id: str | None,
) -> None:
    """Give a stream up until `delay` has passed. Not even `hasten` shortens `at_least`."""
    tx.run(
        "UPDATE streams SET lease_until = NULL, due_at = :now + :delay, "
        "not_before = :not_before, retries = :retries, task_id = :task_id WHERE id = :id",
        id=lease.stream_id,
        delay=max(delay, at_least),
        not_before=tx.now + at_least if at_least else 0.0,
        retries=retries,
        task_id=task_id,
    )


def retry_now(tx: Transaction, profile: str) -> None:
    """End every back-off now."""
    tx.run(
        "UPDATE streams SET due_at = CASE WHEN not_before > :now THEN not_before ELSE :now END "
        "WHERE profile = :profile AND due_at > :now",
        profile=profile,
    )


def claim(tx: Transaction, streams: Sequence[ReadyStream]) -> set[int]:
    """Of several sweepers, only one may ring a stream and use its task's id. Returns those won."""
    rows = tx.rows(
        "UPDATE streams SET task_id = NULL, rung_until = :now + :seconds WHERE id IN :ids "
        f"AND due_at <= :now AND {_FREE} AND (rung_until IS NULL OR rung_until <= :now) "
        "RETURNING id",
        ids=[stream.id for stream in streams],
        seconds=_NOTIFIED_SECONDS,
    )
    return {row.id for row in rows}
