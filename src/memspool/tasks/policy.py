"""Decides what follows a failed attempt, by the rules that `docs/guarantees.md` states."""

import random
from dataclasses import dataclass

from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.providers import Breaker, Health
from memspool.providers.outcomes import Misconfigured, ProviderError, Rejected, Unavailable, Unknown

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 15.0
_LONGEST_HOLD = 60.0
_FAILURES_TO_OPEN = 3

# A strike is a failure with the success of a like event since the one before. A 503 is so like an
# outage that it takes more of them to blame the event.
_STRIKES = 3
_STRIKES_LIKE_AN_OUTAGE = 10
_LEAST_FAILURES = 5


@dataclass(frozen=True)
class Verdict:
    """What to do with a job and the provider's breaker after a failure."""

    give_up: bool = False
    strikes: int = 0
    delay: float = 0
    at_least: float = 0
    """The part of the delay that neither a flush nor new settings may skip."""
    in_doubt: bool = False
    counts: bool = False
    """This is new evidence against the provider, not one event failing again."""
    breaker: Breaker | None = None
    breaker_delay: float = 0
    retry_after: float = 0


def judge(
    error: ProviderError, delivery: Delivery, health: Health, settle: float, rng: random.Random
) -> Verdict:
    """Decide what follows an error. A lost write needs `settle` seconds to show in a read-back."""
    if isinstance(error, Rejected):
        return Verdict(give_up=True)

    retry_after = error.retry_after if isinstance(error, Unavailable) else 0
    strikes = 0 if retry_after else _strikes(delivery, health)
    enough = _STRIKES if isinstance(error, Unknown) else _STRIKES_LIKE_AN_OUTAGE
    poison = strikes >= enough and strikes > delivery.strikes
    if poison and delivery.failures + 1 >= _LEAST_FAILURES:
        return Verdict(give_up=True, strikes=strikes, in_doubt=isinstance(error, Unknown))

    counts = delivery.failed_at is None
    breaker = None
    if isinstance(error, Misconfigured):
        breaker = Breaker.HELD
    elif (
        retry_after
        or health.breaker is not Breaker.CLOSED
        or (counts and health.failures + 1 >= _FAILURES_TO_OPEN)
    ):
        breaker = Breaker.OPEN
    longest = _LONGEST_HOLD if breaker is Breaker.HELD else _LONGEST_DELAY
    return Verdict(
        strikes=strikes,
        delay=_backoff(delivery.failures, _LONGEST_DELAY, rng),
        at_least=settle if isinstance(error, Unknown) and error.running else retry_after,
        in_doubt=isinstance(error, Unknown),
        counts=counts,
        breaker=breaker,
        breaker_delay=_backoff(health.openings, longest, rng),
        retry_after=retry_after,
    )


def hold_seconds(failures: int, rng: random.Random) -> float:
    """Return the back-off after a fault of our own, which is unlikely to pass by itself."""
    return _backoff(failures + 2, _LONGEST_HOLD, rng)


def _backoff(failures: int, longest: float, rng: random.Random) -> float:
    return min(_FIRST_DELAY * 2.0 ** min(failures, 16), longest) * rng.uniform(0.5, 1)


def _strikes(delivery: Delivery, health: Health) -> int:
    if delivery.failed_at is None:
        return 0
    if (health.recovered_at or 0) > delivery.failed_at:
        return 0  # others fail and then succeed, so the provider is flaky and the event may be fine
    return delivery.strikes + (health.succeeded_at.get(delivery.kind, 0) > delivery.failed_at)
