"""Records a failed attempt: on its jobs, on its stream, and on the provider's circuit breaker."""

import random
from dataclasses import dataclass

from memspool.config.settings import Settings
from memspool.journal import Transaction
from memspool.journal.queue import batches, jobs, providers, stalls, streams, totals
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Attempt, Lease
from memspool.providers.outcomes import ProviderError, Rejected
from memspool.tasks import policy

_RNG = random.Random()


@dataclass(frozen=True)
class Failure:
    """A failure that is on record, and ends its task."""

    lease: Lease
    job_id: int
    error: str
    retry_in: float | None = None
    """When the stream is tried again. None if the job became a dead letter."""
    job: Delivery | None = None
    """None if the fault is Memspool's own, and the job may be unreadable."""


def fail(
    tx: Transaction,
    lease: Lease,
    task_id: str,
    batch: list[Delivery],
    error: ProviderError,
    settle_seconds: float,
) -> tuple[Failure | None, bool]:
    """Record a provider's error. Return the failure, and whether the stream may go on at once.

    There is no failure to report if a batch is only broken up, to find the job at fault.
    """
    first, ids, key = batch[0], batches.ids(batch), (lease.profile, lease.provider)
    providers.lock(tx, *key)
    verdict = policy.judge(error, first, providers.health(tx, *key), settle_seconds, _RNG)
    attempt = Attempt(_name_of(error), str(error), error.detail)
    jobs.fail(tx, lease, ids, attempt, in_doubt=verdict.in_doubt, strikes=verdict.strikes)
    totals.add(tx, *key, {totals.FAILURES: 1})
    if verdict.give_up:
        providers.return_probe(tx, *key)
        return _give_up(tx, lease, batch, error), True
    if verdict.counts:
        providers.count_failure(tx, *key)
    if verdict.breaker:
        pause, asked_for = verdict.breaker_delay, verdict.retry_after
        providers.trip(tx, *key, verdict.breaker, str(error), delay=pause, at_least=asked_for)
    delay, at_least = verdict.delay, verdict.at_least
    streams.postpone(
        tx, lease, delay, at_least=at_least, retries=first.failures + 1, task_id=task_id
    )
    return Failure(lease, first.id, str(error), max(delay, at_least), first), False


def hold(
    tx: Transaction,
    settings: Settings,
    lease: Lease,
    task_id: str,
    job_id: int | None,
    attempt: Attempt,
) -> Failure | None:
    """Record a fault that is not the provider's, and back off. Return None if no job is left."""
    job = stalls.hold(tx, lease, job_id, attempt)
    if job is None:
        streams.release(tx, lease.stream_id, lease.provider)
        return None
    totals.add(tx, lease.profile, lease.provider, {totals.FAILURES: 1})
    delay = policy.hold_seconds(job.failures, _RNG)
    settle = settings.settle_seconds if job.in_flight else 0
    streams.postpone(tx, lease, delay, at_least=settle, retries=job.failures + 1, task_id=task_id)
    return Failure(lease, job.id, f"job {job.id} is held, as {attempt.error}", max(delay, settle))


def _give_up(
    tx: Transaction, lease: Lease, batch: list[Delivery], error: ProviderError
) -> Failure | None:
    if len(batch) > 1:
        jobs.break_up(tx, lease, batches.ids(batch))
        return None
    poison = "" if isinstance(error, Rejected) else ", again and again, while taking others"
    jobs.dead_letter(tx, lease, batch[0].id, f"{error}{poison}")
    return Failure(lease, batch[0].id, f"{error}{poison}", job=batch[0])


def _name_of(error: ProviderError) -> str:
    """Name the error's branch of `ProviderError`, such as "rejected" for a `TooLarge`."""
    branch = next((c for c in type(error).__mro__ if ProviderError in c.__bases__), type(error))
    return branch.__name__.lower()
