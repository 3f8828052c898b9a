"""Does one task's deliveries: lease a stream, send the batch at its head, settle, and go on.

A task goes on for up to a second, with the stream's next batch or with another stream. `calls.send`
hands a batch to the adapter, and `steps.py` does all that comes between two calls.
"""

import logging
import threading
import time
from dataclasses import dataclass, field, replace
from functools import partial

from memspool.errors import JournalBusy, JournalUnreachable, UnreadableEvent, describe
from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.queue import stalls, streams
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Attempt, Lease
from memspool.journal.queue.streams import LeaseLost, ReadyStream
from memspool.providers.outcomes import Receipt
from memspool.tasks import calls, failures, steps
from memspool.tasks.context import ProfileContext
from memspool.tasks.steps import Assignment, Request, Sent, Step

log = logging.getLogger(__name__)

_TASK_SECONDS = 1.0  # then other work gets the slot


@dataclass
class Report:
    """What one task achieved, as Flower shows it."""

    jobs: list[int] = field(default_factory=list)
    """The jobs that it has delivered."""
    error: str | None = None
    failed_job: int | None = None
    retry_in: float | None = None
    """With an error, when the stream is tried again. None if the event became a dead letter."""
    more: list[ReadyStream] = field(default_factory=list)
    """Streams with further work, to be announced now."""
    out_of_time: bool = False

    @property
    def delivered(self) -> int:
        """How many jobs it has delivered."""
        return len(self.jobs)


def deliver(
    context: ProfileContext, stream_id: int, kind: Kind, task_id: str, stopping: threading.Event
) -> Report:
    """Deliver the jobs at the head of a stream, if it is due and no other worker has it."""
    return _Task(context, Assignment(kind, task_id, stream_id=stream_id), stopping).run()


def deliver_due(
    context: ProfileContext,
    provider: str,
    kind: Kind,
    task_id: str,
    stopping: threading.Event,
    *,
    several: bool,
) -> Report:
    """Deliver the stream that has been due the longest or, with `several`, one after another."""
    return _Task(context, Assignment(kind, task_id, provider=provider), stopping, several).run()


class _Task:
    """One task's way from step to step."""

    def __init__(
        self,
        context: ProfileContext,
        assignment: Assignment,
        stopping: threading.Event,
        several: bool = False,
    ) -> None:
        self._context = context
        self._assignment = assignment
        self._stopping = stopping
        self._several = several
        self._lease_seconds = context.profile.settings.lease_seconds
        self._ends_at = time.monotonic() + _TASK_SECONDS
        self._report = Report()
        self._lease: Lease | None = None
        self._renewed_at = 0.0

    def run(self) -> Report:
        context, report = self._context, self._report
        if self._stopping.is_set():
            return report
        try:
            step = self._step(Request(self._assignment, None, goes_on=True, takes_stream=True))
            while step.lease:
                step = self._send_and_settle(step.lease, step)
        except LeaseLost:
            stream_id = self._lease and self._lease.stream_id
            log.warning("Stream %s went to another worker, which will settle it", stream_id)
        except Exception as error:
            stream_id = self._lease.stream_id if self._lease else self._assignment.stream_id
            if stream_id is None:
                raise
            task_id = self._assignment.task_id
            held = hold_after_crash(context, stream_id, self._lease, task_id, error)
            return replace(held, jobs=report.jobs)
        finally:
            self._hold(None)
            context.runs += 1
        return report

    def _send_and_settle(self, lease: Lease, step: Step) -> Step:
        context, report, batch = self._context, self._report, step.batch
        if step.wait:
            time.sleep(step.wait)
        if time.monotonic() - self._renewed_at > self._lease_seconds / 2:  # it has stalled
            with context.database.write(lock="rows") as tx:
                streams.fence(tx, lease, self._lease_seconds)
        outcome = calls.send(context, lease, batch)
        report.out_of_time = time.monotonic() > self._ends_at
        goes_on = not (report.out_of_time or self._stopping.is_set())
        sent = Sent(lease, batch, outcome)
        following = self._step(Request(self._assignment, sent, goes_on, goes_on and self._several))
        if isinstance(outcome, Receipt):
            context.delivered_at = time.monotonic()
            for each in batch:
                report.jobs.append(each.id)
                log.debug("Job %d is delivered", each.id, extra=_about(lease, each))
        if batch[0].retracts:
            context.cache.purge(following.outdated_for)
        return following

    def _step(self, request: Request) -> Step:
        """Take a step in the journal, and report on it after the commit, as it may be run twice."""
        context, report, began_at = self._context, self._report, time.monotonic()
        transaction = partial(steps.take, context)
        take = partial(context.commits.run, transaction, request, expected=len(context.leases))
        step = context.persistently(take) if request.sent else take()
        if step.lost:
            raise LeaseLost
        self._hold(step.lease)
        self._renewed_at = began_at
        report.more += step.more
        if failure := step.failure:
            report.error, report.retry_in = failure.error, failure.retry_in
            report.failed_job = failure.job_id
            _log(failure)
        return step

    def _hold(self, lease: Lease | None) -> None:
        """Have the worker keep renewing this lease, in place of the last."""
        if lease != self._lease:
            self._context.leases.difference_update([self._lease])
            self._context.leases.update([lease] if lease else [])
            self._lease = lease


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

    def record(tx: Transaction) -> failures.Failure | None:
        settings = context.profile.settings
        held = lease or streams.acquire(tx, stream_id, context.name, settings.lease_seconds)
        if held is None or not streams.renew(tx, held, settings.lease_seconds):
            return None
        return failures.hold(tx, settings, held, task_id, None, Attempt(outcome, reason))

    with context.database.write(lock="rows") as tx:
        failure = record(tx)
    if failure is None:
        raise error  # the stream is not ours to hold, or has no job left
    log.error("Stream %d is held, as %s", stream_id, reason, extra={"profile": context.name})
    return Report(error=reason, failed_job=failure.job_id, retry_in=failure.retry_in)


def _log(failure: failures.Failure) -> None:
    lease, job = failure.lease, failure.job
    if job is None:
        fields = {"profile": lease.profile, "provider": lease.provider}
        log.error("Stream %d cannot move: %s", lease.stream_id, failure.error, extra=fields)
    elif failure.retry_in is None:
        log.error("Job %d is a dead letter: %s", job.id, failure.error, extra=_about(lease, job))
    else:
        about = _about(lease, job)
        log.warning("Job %d will be tried again: %s", job.id, failure.error, extra=about)


def _about(lease: Lease, delivery: Delivery) -> dict[str, object]:
    """Return the fields of a log record."""
    return {
        "profile": lease.profile,
        "provider": lease.provider,
        "job": delivery.id,
        "event": delivery.uid,
    }
