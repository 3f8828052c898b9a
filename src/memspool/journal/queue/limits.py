"""Limits how much is sent to a provider at a time, counted over all workers."""

from dataclasses import dataclass

from sqlalchemy import bindparam, false, func, select

from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue import providers, streams
from memspool.journal.schema import PROVIDERS, STREAMS

BACKGROUND_STREAMS = 4
"""The most streams of imported or replayed history that are sent at a time."""

_AHEAD_SECONDS = 1.0  # a task waits this long for its turn; for longer, the stream does
_PLENTY = 1_000_000

_KEY: dict[str, object] = {"profile": bindparam("profile"), "provider": bindparam("provider")}
_LAST_WRITE = select(PROVIDERS.c.last_write_at).filter_by(**_KEY)
_LIVE = select(STREAMS.c.id).filter_by(**_KEY, background=false()).correlate(None)
_LOAD = (
    select(func.count(STREAMS.c.id), func.count().filter(STREAMS.c.background))
    .filter_by(**_KEY)
    .where(STREAMS.c.lease_until > NOW)
    .add_columns(_LAST_WRITE.scalar_subquery())
    .add_columns(_LIVE.where(streams.FREE, STREAMS.c.due_at <= NOW).exists())
)


@dataclass(frozen=True)
class Limits:
    """The most writes at a time and in a minute. It is false if there is no limit."""

    concurrent: int | None = None
    per_minute: float | None = None

    def __bool__(self) -> bool:
        return bool(self.concurrent or self.per_minute)


def room(tx: Transaction, profile: str, provider: str, limits: Limits, *, background: bool) -> int:
    """Return how many more streams of a sort may be leased. Under a limit, live ones go first.

    A caller that goes on to lease them must hold `providers.lock`.
    """
    if not limits and not background:
        return _PLENTY
    load = tx.execute(_LOAD, profile=profile, provider=provider).one()
    leased, in_background, last_write_at, live_waiting = load
    free = [(limits.concurrent or _PLENTY) - leased]
    if limits.per_minute:
        ahead = tx.now + _AHEAD_SECONDS - _next_turn(tx, last_write_at, limits.per_minute)
        free.append(1 + int(ahead * limits.per_minute / 60) if ahead >= 0 else 0)
    if background:
        free.append(0 if limits and live_waiting else BACKGROUND_STREAMS - in_background)
    return max(0, int(min(free)))


def reserve_slot(tx: Transaction, profile: str, provider: str, limits: Limits) -> float | None:
    """Book a write under the rate limit. Return the seconds until it, or None if too many."""
    if not limits.per_minute:
        return 0
    providers.lock(tx, profile, provider)
    last_write_at = tx.execute(_LAST_WRITE, profile=profile, provider=provider).scalar()
    turn = _next_turn(tx, last_write_at, limits.per_minute)
    if turn > tx.now + _AHEAD_SECONDS:
        return None
    providers.change(tx, profile, provider, last_write_at=turn)
    return turn - tx.now


def _next_turn(tx: Transaction, last: float | None, per_minute: float) -> float:
    return max((last or 0) + 60 / per_minute, tx.now)
