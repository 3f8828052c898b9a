"""How much may be sent to a provider just now, counted over all workers."""

from dataclasses import dataclass

from memspool.journal.db.database import Transaction
from memspool.journal.queue import providers

BACKGROUND_STREAMS = 4
"""The most streams of imported or replayed history that are sent at a time."""

_AHEAD_SECONDS = 1.0  # a task waits this long for its turn; for longer, the stream does
_PLENTY = 1_000_000
_THIS = "profile = :profile AND provider = :provider"


@dataclass(frozen=True)
class Limits:
    concurrent: int | None = None
    per_minute: float | None = None

    def __bool__(self) -> bool:
        return bool(self.concurrent or self.per_minute)


def room(tx: Transaction, profile: str, provider: str, limits: Limits, *, background: bool) -> int:
    """How many more streams of one sort may be leased. Under a limit, live ones go first."""
    if not limits and not background:
        return _PLENTY
    now = tx.one(
        f"""
        SELECT COUNT(*) AS leased, COUNT(*) FILTER (WHERE background) AS in_background,
            (SELECT last_write_at FROM providers WHERE {_THIS}) AS last_write_at,
            EXISTS (SELECT 1 FROM streams WHERE {_THIS} AND background = FALSE AND due_at <= :now
                AND (lease_until IS NULL OR lease_until <= :now)) AS live_waiting
        FROM streams WHERE {_THIS} AND lease_until > :now
        """,
        profile=profile,
        provider=provider,
    )
    free = [(limits.concurrent or _PLENTY) - now.leased]
    if limits.per_minute:
        ahead = tx.now + _AHEAD_SECONDS - _next_turn(tx, now.last_write_at, limits.per_minute)
        free.append(1 + int(ahead * limits.per_minute / 60) if ahead >= 0 else 0)
    if background:
        free.append(0 if limits and now.live_waiting else BACKGROUND_STREAMS - now.in_background)
    return max(0, int(min(free)))


def reserve_slot(tx: Transaction, profile: str, provider: str, limits: Limits) -> float | None:
    """Book a write under the rate limit. The seconds until it, or None if that is too far off."""
    if not limits.per_minute:
        return 0
    sql = f"SELECT last_write_at FROM providers WHERE {_THIS}"
    turn = _next_turn(tx, tx.value(sql, profile=profile, provider=provider), limits.per_minute)
    if turn > tx.now + _AHEAD_SECONDS:
        return None
    providers.book_write(tx, profile, provider, turn)
    return turn - tx.now


def _next_turn(tx: Transaction, last: float | None, per_minute: float) -> float:
    return max((last or 0) + 60 / per_minute, tx.now)
