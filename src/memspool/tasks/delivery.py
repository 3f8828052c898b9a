"""Does one task's work on one stream: lease it, send the batch at its head, settle, and release.

A task goes on with the next batch for up to a second. `calls.send` hands a batch to the adapter,
`policy.judge` decides what follows a failure, and `journal/queue/jobs.py` records each outcome.
"""

import logging
import random
import threading
import time
from dataclasses import dataclass, replace

from memspool.errors import JournalBusy, JournalUnreachable, UnreadableEvent, describe
from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.queue import batches, jobs, limits, providers, stalls, streams, totals
from memspool.journal.queue.batches import Delivery, UnreadableJob
from memspool.journal.queue.jobs import Attempt, Lease
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.streams import LeaseLost, ReadyStream
from memspool.journal.records import erasures
from memspool.journal.search import passages
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import (
    ProviderError,
    Receipt,
    Rejected,
    Unfinished,
    Unknown,
)
from memspool.tasks import calls, invalidation, policy
from memspool.tasks.commits import SharedTransaction
from memspool.tasks.context import ProfileContext

log = logging.getLogger(__name__)

_TURN_SECONDS = 1.0  # then other streams get the slot
_RNG = random.Random()


@dataclass
class Report:
    """What one task achieved, as Flower shows it."""

    delivered: int = 0
    error: str | None = None
    retry_in: float | None = None
    """With an error, when the stream is tried again. None if the event became a dead letter."""
    more: ReadyStream | None = None
    """The stream has further work, to be announced now."""


def deliver(
    context: ProfileContext, stream_id: int, kind: Kind, task_id: str, stopping: threading.Event
) -> Report:
    """Deliver the jobs at the head of a stream, if it is due and no other worker has it."""

    def begin(tx: Transaction) -> tuple[_Run, list[Delivery]] | None:
        if lease := _lease(tx, context, stream_id):
            run = _Run(context, lease, kind, task_id, stopping, tx.now)
            return run, run.next_batch(tx)
        return None

    began_at = time.monotonic()
    try:
        begun = context.commits.run(begin)
    except Exception as error:  # noqa: BLE001 - recorded, or raised again
        return hold_after_crash(context, stream_id, None, task_id, error)
    if not begun:
        return Report()
    run, batch = begun
    lease, run.held_at = run.lease, began_at
    context.leases.add(lease)
    try:
        while batch:
            batch = run.attempt(batch)
        run.log_failure()
    except LeaseLost:
        log.warning(
            "Stream %d went to another worker, which will settle it",
            stream_id,
            extra=_about(lease, batch[0]),
        )
    except Exception as error:  # noqa: BLE001 - recorded, or raised again
        report = hold_after_crash(context, stream_id, lease, task_id, error)
        return replace(report, delivered=run.report.delivered)
    finally:
        context.leases.discard(lease)
        context.runs += 1
    return run.report


def hold_after_crash(
    context: ProfileContext, stream_id: int, lease: Lease | None, task_id: str, error: Exception
) -> Report:
    """Put an unexpected error on the stream's first job, and back off.

    An error that means that the journal cannot take this record either is raised again.
    """
    if isinstance(error, JournalBusy | JournalUnreachable):
        raise error
    outcome, reason = stalls.CRASHED, f"its task failed: {describe(error)}"
    if isinstance(error, UnreadableEvent):
        outcome, reason = stalls.UNREADABLE, str(error)

    def record(tx: Transaction) -> float | None:
        seconds = context.profile.settings.lease_seconds
        held = lease or streams.acquire(tx, stream_id, context.name, seconds)
        if held is None or not streams.renew(tx, held, seconds):
            return None
        return _hold(tx, context, held, task_id, None, Attempt(outcome, reason))

    if (retry_in := context.commits.run(record)) is None:
        raise error  # the stream is not ours to hold, or has no job left
    log.error("Stream %d is held, as %s", stream_id, reason, extra={"profile": context.name})
    return Report(error=reason, retry_in=retry_in)


def _hold(
    tx: Transaction,
    context: ProfileContext,
    lease: Lease,
    task_id: str,
    job_id: int | None,
    attempt: Attempt,
) -> float | None:
    """Record a fault that is not the provider's. Return the seconds until the next attempt."""
    job = stalls.hold(tx, lease, job_id, attempt)
    if job is None:
        streams.release(tx, lease.stream_id, lease.provider)
        return None
    totals.add(tx, lease.profile, lease.provider, {totals.FAILURES: 1})
    delay = policy.hold_seconds(job.failures, _RNG)
    settle = context.profile.settings.settle_seconds if job.in_flight else 0
    streams.postpone(tx, lease, delay, at_least=settle, retries=job.failures + 1, task_id=task_id)
    return max(delay, settle)


def _lease(tx: Transaction, context: ProfileContext, stream_id: int) -> Lease | None:
    stream = streams.describe(tx, stream_id)
    if stream is None or providers.is_paused(tx, context.name):
        return None
    bounds = context.limits(stream.provider)
    if not limits.room(tx, context.name, stream.provider, bounds, background=stream.background):
        return None
    return streams.acquire(tx, stream_id, context.name, context.profile.settings.lease_seconds)


class _Run:
    """The life of one lease. Each transaction settles a batch, and begins the next or releases."""

    def __init__(
        self,
        context: ProfileContext,
        lease: Lease,
        kind: Kind,
        task_id: str,
        stopping: threading.Event,
        leased_at: float,
    ) -> None:
        self.report = Report()
        self.lease = lease
        self.held_at = 0.0
        """When the lease was taken, by the monotonic clock."""
        self._context = context
        self._kind = kind
        self._task_id = task_id
        self._stopping = stopping
        self._settings = context.profile.settings
        self._key = (lease.profile, lease.provider)
        self._leased_at = leased_at
        self._wait = 0.0
        self._failed: Delivery | None = None
        self._outdated_for: str | None = None
        self._provider = context.usable_provider(lease.provider)
        self._limits = context.limits(lease.provider)
        if provider := self._provider:
            self._batch_limits = provider.batch_turns, provider.batch_chars
            reads_back = provider.guarantee is Guarantee.READ_BACK
        else:
            self._batch_limits, reads_back = (1, 0), True  # the attempt will put this on record
        self._settle_seconds = self._settings.settle_seconds if reads_back else 0

    def next_batch(self, tx: Transaction, health: Health | None = None) -> list[Delivery]:
        """Begin the next batch, or give up the stream. Pass `health` if it has just been read."""
        try:
            batch = batches.head(tx, self.lease, *self._batch_limits)
        except UnreadableJob as error:
            attempt = Attempt(stalls.UNREADABLE, str(error))
            self.report.error = f"job {error.job_id} is held, as {error}"
            self.report.retry_in = _hold(
                tx, self._context, self.lease, self._task_id, error.job_id, attempt
            )
            return []
        if batch and batch[0].in_flight:
            self._fail(tx, batch, Unknown("its worker stopped in the middle of the call"))
        elif not batch or batch[0].kind is not self._kind or self._out_of_time(tx):
            self._release(tx)
        elif not self._admitted(tx, health or providers.health(tx, *self._key)):
            streams.release(tx, self.lease.stream_id, self.lease.provider)
        else:
            jobs.begin(tx, self.lease, batches.ids(batch), batch[0].batch_key)
            return batch
        return []

    def attempt(self, batch: list[Delivery]) -> list[Delivery]:
        """Send a batch and settle it. Return the next one, if it has been begun."""
        if self._wait:
            time.sleep(self._wait)
        if time.monotonic() - self.held_at > self._settings.lease_seconds / 2:  # it has stalled
            with self._context.database.write() as tx:
                streams.fence(tx, self.lease, self._settings.lease_seconds)
        outcome = calls.send(self._context, self.lease, batch)
        following = self._context.record(lambda tx: self._settle(tx, batch, outcome))
        if isinstance(outcome, Receipt):
            self.report.delivered += len(batch)
            for each in batch:
                log.debug("Job %d is delivered", each.id, extra=_about(self.lease, each))
        if batch[0].retracts:
            self._context.cache.purge(self._outdated_for)
        return following

    def log_failure(self) -> None:
        """Log a failure after the commit, as a transaction may be undone and run again."""
        job, report = self._failed, self.report
        if report.error is None:
            return
        if job is None:
            fields = {"profile": self.lease.profile, "provider": self.lease.provider}
            log.error("Stream %d cannot move: %s", self.lease.stream_id, report.error, extra=fields)
            return
        about = _about(self.lease, job)
        if report.retry_in is None:
            log.error("Job %d is a dead letter: %s", job.id, report.error, extra=about)
        else:
            log.warning("Job %d will be tried again: %s", job.id, report.error, extra=about)

    def _settle(
        self, tx: SharedTransaction, batch: list[Delivery], outcome: Receipt | ProviderError
    ) -> list[Delivery]:
        if isinstance(outcome, Receipt):
            self._complete(tx, batch, outcome)
            if outcome.contacted:
                return self.next_batch(tx, self._provider_works(tx, batch[0]))
            providers.return_probe(tx, *self._key)
            return self.next_batch(tx)
        streams.fence(tx, self.lease, self._settings.lease_seconds)
        if isinstance(outcome, Unfinished):
            jobs.snooze(tx, self.lease, batches.ids(batch), outcome.trouble)
            providers.return_probe(tx, *self._key)
            wait = outcome.poll_after
            streams.postpone(tx, self.lease, wait, at_least=0, retries=0, task_id=None)
        else:
            self._fail(tx, batch, outcome)
        return []

    def _complete(self, tx: SharedTransaction, batch: list[Delivery], receipt: Receipt) -> None:
        first = batch[0]
        self._outdated_for = invalidation.after_delivery(
            tx, self.lease, self._provider, first, receipt
        )
        settled = jobs.complete(tx, self.lease, batches.ids(batch), receipt.ref, receipt.result)
        if settled < len(batch):
            streams.fence(tx, self.lease, self._settings.lease_seconds)
            # The lease holds, so some were forgotten on the way, and their erasure must know.
            erasures.settle(tx, self.lease.stream_id, first.batch_key, receipt.ref)
        if first.kind is Kind.TOOL:  # only the provider knows what later calls do to this memory
            passages.remove_event(tx, first.event_id)
        if erasures.in_payload(first.payload):
            erasures.anonymize(tx, first.event_id)
        tx.delivered[self._key] += [each.queued_at for each in batch]

    def _fail(self, tx: Transaction, batch: list[Delivery], error: ProviderError) -> None:
        self._failed = first = batch[0]
        health = providers.health(tx, *self._key)
        verdict = policy.judge(error, first, health, self._settle_seconds, _RNG)
        attempt = Attempt(_outcome_name(error), str(error), error.detail)
        jobs.fail(
            tx,
            self.lease,
            batches.ids(batch),
            attempt,
            in_doubt=verdict.in_doubt,
            strikes=verdict.strikes,
        )
        totals.add(tx, *self._key, {totals.FAILURES: 1})
        if verdict.give_up:
            self._give_up(tx, batch, error)
            return
        if verdict.counts:
            providers.count_failure(tx, *self._key)
        if verdict.breaker:
            providers.trip(
                tx,
                *self._key,
                verdict.breaker,
                str(error),
                delay=verdict.breaker_delay,
                at_least=verdict.retry_after,
            )
        streams.postpone(
            tx,
            self.lease,
            verdict.delay,
            at_least=verdict.at_least,
            retries=first.failures + 1,
            task_id=self._task_id,
        )
        self.report.error, self.report.retry_in = str(error), max(verdict.delay, verdict.at_least)

    def _give_up(self, tx: Transaction, batch: list[Delivery], error: ProviderError) -> None:
        if len(batch) > 1:
            jobs.break_up(tx, self.lease, batches.ids(batch))
        else:
            poison = "" if isinstance(error, Rejected) else ", again and again, while taking others"
            self.report.error = f"{error}{poison}"
            jobs.dead_letter(tx, self.lease, batch[0].id, self.report.error)
        providers.return_probe(tx, *self._key)
        self._release(tx)

    def _provider_works(self, tx: SharedTransaction, delivered: Delivery) -> Health | None:
        """Record a success, and return the provider's health unless that has changed it."""
        key, recovered = (self.lease.provider, delivered.kind), delivered.failures > 0
        if key in tx.working and not recovered:
            return tx.working[key]
        before = providers.health(tx, *self._key)
        providers.record_success(tx, *self._key, before, delivered.kind, recovered=recovered)
        if before.breaker is Breaker.CLOSED:
            return tx.working.setdefault(key, before)
        streams.retry_now(tx, self.lease.profile)
        return None

    def _admitted(self, tx: Transaction, health: Health) -> bool:
        wait = None if health.paused else limits.reserve_slot(tx, *self._key, self._limits)
        if wait is None:
            return False
        self._wait = wait
        closed = health.breaker is Breaker.CLOSED
        return closed or providers.take_probe(tx, *self._key, self._settings.lease_seconds)

    def _out_of_time(self, tx: Transaction) -> bool:
        """Go by the lease's own clock, since settling a batch does not renew it."""
        seconds = min(_TURN_SECONDS, self._settings.lease_seconds / 2)
        return self._stopping.is_set() or abs(tx.now - self._leased_at) > seconds

    def _release(self, tx: Transaction) -> None:
        more = streams.release(tx, self.lease.stream_id, self.lease.provider)
        # Where room is scarce, schedulers give it to the longest waiting.
        self.report.more = None if self._limits or self.lease.background else more


def _about(lease: Lease, delivery: Delivery) -> dict[str, object]:
    """Return the fields of a log record."""
    return {
        "profile": lease.profile,
        "provider": lease.provider,
        "job": delivery.id,
        "event": delivery.uid,
    }


def _outcome_name(error: ProviderError) -> str:
    """Name the error's branch of `ProviderError`, such as "rejected" for a `TooLarge`."""
    branch = next((c for c in type(error).__mro__ if ProviderError in c.__bases__), type(error))
    return branch.__name__.lower()
