"""One task's work on one stream: lease it, deliver the run at its head, settle, let go."""

import logging
import random
import threading
import time
from dataclasses import dataclass

from memspool.events import Kind
from memspool.journal import Transaction, deliveries, limits, providers, streams, totals
from memspool.journal.deliveries import Attempt, Delivery
from memspool.journal.providers import Breaker
from memspool.journal.streams import Lease, LeaseLost, Waiting
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Receipt,
    Rejected,
    Unfinished,
    Unknown,
)
from memspool.tasks import calls, policy
from memspool.tasks.site import Site

log = logging.getLogger(__name__)

_TURN_SECONDS = 1.0  # then other streams get the slot
_RNG = random.Random()


@dataclass
class Report:
    delivered: int = 0
    error: str | None = None
    retry_in: float | None = None
    """With an error, when the stream is tried again. None if the event became a dead letter."""
    more: Waiting | None = None
    """The stream has further work, to be rung now."""


def deliver(
    site: Site, stream_id: int, kind: Kind, task_id: str, stopping: threading.Event
) -> Report:
    with site.database.write() as tx:
        stream = streams.describe(tx, stream_id)
        if stream is None or providers.is_paused(tx, site.name):
            return Report()
        bounds = site.limits(stream.provider)
        if not limits.room(tx, site.name, stream.provider, bounds, background=stream.background):
            return Report()
        lease = streams.acquire(tx, stream_id, site.name, site.profile.settings.lease_seconds)
        if lease is None:
            return Report()
        run = _Run(site, lease, kind, task_id, stopping)
        batch = run.next_batch(tx)
    site.leases.add(lease)
    try:
        while batch:
            batch = run.attempt(batch)
    except LeaseLost:
        log.warning(
            "Stream %d went to another worker, which will settle it",
            stream_id,
            extra=_about(lease, batch[0]),
        )
    finally:
        site.leases.discard(lease)
        site.runs += 1
    if bounds or stream.background:
        run.report.more = None  # room is scarce, and sweepers give it to the longest waiting
    return run.report


class _Run:
    """Each transaction settles one batch and marks the next as in flight, or ends the lease."""

    def __init__(
        self, site: Site, lease: Lease, kind: Kind, task_id: str, stopping: threading.Event
    ) -> None:
        self.report = Report()
        self._site = site
        self._lease = lease
        self._kind = kind
        self._task_id = task_id
        self._stopping = stopping
        self._settings = site.profile.settings
        self._key = (lease.profile, lease.provider)
        self._deadline = time.monotonic() + _TURN_SECONDS
        self._safe_until = self._wait = 0.0
        self._limits = site.limits(lease.provider)
        try:
            provider = site.provider(lease.provider)
            self._batch_limits = provider.batch_turns, provider.batch_chars
            reads_back = provider.guarantee is Guarantee.READ_BACK
        except Misconfigured:
            self._batch_limits, reads_back = (1, 0), True  # the attempt will put this on record
        self._settle_seconds = self._settings.settle_seconds if reads_back else 0

    def next_batch(self, tx: Transaction) -> list[Delivery]:
        batch = deliveries.head(tx, self._lease, *self._batch_limits)
        if batch and batch[0].in_flight:
            self._fail(tx, batch, Unknown("its worker stopped in the middle of the call"))
        elif not batch or batch[0].kind is not self._kind or self._out_of_time():
            self._release(tx)
        elif not self._admitted(tx):
            streams.release(tx, self._lease.stream_id, self._lease.provider)
        else:
            deliveries.begin(tx, batch)
            self._safe_until = time.monotonic() + self._settings.lease_seconds / 2
            return batch
        return []

    def attempt(self, batch: list[Delivery]) -> list[Delivery]:
        if self._wait:
            time.sleep(self._wait)
        if time.monotonic() > self._safe_until:  # this process stalled since it last held the lease
            with self._site.database.write() as tx:
                streams.fence(tx, self._lease, self._settings.lease_seconds)
        outcome = calls.send(self._site, self._lease, batch)
        following = self._site.record(lambda tx: self._settle(tx, batch, outcome))
        if isinstance(outcome, Receipt):
            self.report.delivered += len(batch)
            for each in batch:
                log.debug("Job %d is delivered", each.id, extra=_about(self._lease, each))
        if batch[0].retracts:
            self._site.cache.purge()
        return following

    def _settle(
        self, tx: Transaction, batch: list[Delivery], outcome: Receipt | ProviderError
    ) -> list[Delivery]:
        streams.fence(tx, self._lease, self._settings.lease_seconds)
        if isinstance(outcome, Receipt):
            deliveries.complete(tx, self._lease, batch, outcome.ref, outcome.result)
            totals.delivered(tx, *self._key, [each.id for each in batch])
            if outcome.contacted:
                self._provider_works(tx, batch[0])
            else:
                providers.return_probe(tx, *self._key)
            return self.next_batch(tx)
        if isinstance(outcome, Unfinished):
            deliveries.pause(tx, batch, outcome.trouble)
            providers.return_probe(tx, *self._key)
            wait = outcome.poll_after
            streams.postpone(tx, self._lease, wait, at_least=0, retries=0, task_id=None)
        else:
            self._fail(tx, batch, outcome)
        return []

    def _fail(self, tx: Transaction, batch: list[Delivery], error: ProviderError) -> None:
        first = batch[0]
        health = providers.health(tx, *self._key)
        verdict = policy.judge(error, first, health, self._settle_seconds, _RNG)
        attempt = Attempt(_outcome_name(error), str(error), error.detail)
        deliveries.fail(tx, batch, attempt, in_doubt=verdict.in_doubt, strikes=verdict.strikes)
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
            self._lease,
            verdict.delay,
            at_least=verdict.at_least,
            retries=first.failures + 1,
            task_id=self._task_id,
        )
        self.report.error, self.report.retry_in = str(error), max(verdict.delay, verdict.at_least)
        log.warning(
            "Job %d will be tried again: %s", first.id, error, extra=_about(self._lease, first)
        )

    def _give_up(self, tx: Transaction, batch: list[Delivery], error: ProviderError) -> None:
        if len(batch) > 1:
            deliveries.break_up(tx, batch)
        else:
            poison = "" if isinstance(error, Rejected) else ", again and again, while taking others"
            self.report.error = f"{error}{poison}"
            deliveries.bury(tx, batch[0], self.report.error)
            about = _about(self._lease, batch[0])
            log.error("Job %d is a dead letter: %s", batch[0].id, self.report.error, extra=about)
        providers.return_probe(tx, *self._key)
        self._release(tx)

    def _provider_works(self, tx: Transaction, delivered: Delivery) -> None:
        before = providers.health(tx, *self._key)
        recovered = delivered.failures > 0
        providers.record_success(tx, *self._key, before, delivered.kind, recovered=recovered)
        if before.breaker is not Breaker.CLOSED:
            streams.hasten(tx, self._lease.profile)

    def _admitted(self, tx: Transaction) -> bool:
        health = providers.health(tx, *self._key)
        wait = None if health.paused else limits.take_turn(tx, *self._key, self._limits)
        if wait is None:
            return False
        self._wait = wait
        closed = health.breaker is Breaker.CLOSED
        return closed or providers.take_probe(tx, *self._key, self._settings.lease_seconds)

    def _out_of_time(self) -> bool:
        return self._stopping.is_set() or time.monotonic() > self._deadline

    def _release(self, tx: Transaction) -> None:
        self.report.more = streams.release(tx, self._lease.stream_id, self._lease.provider)


def _about(lease: Lease, delivery: Delivery) -> dict[str, object]:
    """The fields of a log record."""
    return {
        "profile": lease.profile,
        "provider": lease.provider,
        "job": delivery.id,
        "event": delivery.uid,
    }


def _outcome_name(error: ProviderError) -> str:
    """The name of its branch of `ProviderError`, such as "rejected" for a `TooLarge`."""
    branch = next((c for c in type(error).__mro__ if ProviderError in c.__bases__), type(error))
    return branch.__name__.lower()
