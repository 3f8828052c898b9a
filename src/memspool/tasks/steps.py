"""Takes the step between two calls of a provider: settle what was sent, and begin the next batch.

The tasks that are between two calls at the same moment take their steps in one transaction. While
deliveries succeed, that costs four round trips at most, however many tasks there are: to lock and
read their streams, to lease others, to read those, and to commit.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.queue import batches, jobs, limits, providers, stalls, streams, totals
from memspool.journal.queue.batches import Delivery, Head, UnreadableJob
from memspool.journal.queue.jobs import Attempt, Lease
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.streams import ReadyStream
from memspool.journal.records import erasures
from memspool.journal.search import passages
from memspool.providers.contract import Guarantee
from memspool.providers.outcomes import ProviderError, Receipt, Unfinished, Unknown
from memspool.tasks import failures, invalidation
from memspool.tasks.context import ProfileContext
from memspool.tasks.failures import Failure


@dataclass(frozen=True)
class Assignment:
    """What a task is to deliver: one kind of job, of one stream or of any of a provider's."""

    kind: Kind
    task_id: str
    stream_id: int | None = None
    provider: str | None = None


@dataclass(frozen=True)
class Sent:
    """A batch that was handed to the adapter, and what came of it."""

    lease: Lease
    batch: list[Delivery]
    outcome: Receipt | ProviderError


@dataclass(frozen=True)
class Request:
    """What one task asks of the transaction."""

    assignment: Assignment
    sent: Sent | None
    goes_on: bool
    """It has time for another batch."""
    takes_stream: bool
    """It wants a stream, if it has none or its own has nothing more for it."""


@dataclass
class Step:
    """The answer to a request. With a `lease`, the task sends `batch` after `wait` seconds."""

    request: Request
    lease: Lease | None = None
    batch: list[Delivery] = field(default_factory=list)
    wait: float = 0
    failure: Failure | None = None
    more: list[ReadyStream] = field(default_factory=list)
    """Streams that were given up with work left."""
    lost: bool = False
    """Another worker has its stream now, so nothing was settled."""
    refused: bool = False
    """A pause, a limit or the breaker stands in the way."""
    outdated_for: str | None = None
    """The user whose recall the delivery has changed, or None for everybody."""


def take(context: ProfileContext, requests: list[Request]) -> list[Step]:
    """Answer several tasks' requests in one transaction."""
    sent = [request.sent for request in requests if request.sent]
    # These change the index and the copies, and must not cross a listing that would undo that.
    changes_memories = any(x.batch[0].retracts or x.batch[0].kind is Kind.TOOL for x in sent)
    steps = list(map(Step, requests))
    with context.database.write(lock="records" if changes_memories else "rows") as tx:
        stepper = _Stepper(tx, context)
        stepper.settle(steps)
        stepper.lease_streams([step for step in steps if _wants_stream(step)])
    return steps


def _wants_stream(step: Step) -> bool:
    return step.request.takes_stream and not (
        step.lease or step.failure or step.lost or step.refused
    )


class _Stepper:
    """One transaction's work."""

    def __init__(self, tx: Transaction, context: ProfileContext) -> None:
        self._tx = tx
        self._context = context
        self._settings = context.profile.settings
        self._health: dict[str, Health] = {}

    def settle(self, steps: list[Step]) -> None:
        """Record each outcome, and begin the next batch of each stream that goes on."""
        tx, profile = self._tx, self._context.name
        sent = [(step, step.request.sent) for step in steps if step.request.sent]
        if not sent:
            return
        leases = [each.lease for _, each in sent]
        streams.renew_all(tx, leases, self._settings.lease_seconds)
        heads = batches.heads(tx, profile, leases, [job.id for _, x in sent for job in x.batch])
        queued_at: dict[str, list[float]] = defaultdict(list)
        for step, each in sent:
            if (head := heads.get(each.lease)) is None:
                step.lost = True
            elif isinstance(each.outcome, Receipt):
                self._complete(step, each.lease, each.batch, each.outcome, head)
                self._begin_next(step, each.lease, head)
                queued_at[each.lease.provider] += [job.queued_at for job in each.batch]
            elif isinstance(each.outcome, Unfinished):
                self._snooze(each.lease, each.batch, each.outcome)
            else:
                self._fail(step, each.lease, each.batch, each.outcome)
        for provider, times in queued_at.items():
            totals.delivered(tx, profile, provider, times)

    def lease_streams(self, steps: list[Step]) -> None:
        """Give a stream to each task that can have one, and begin the batch at its head."""
        alike: dict[tuple[int | None, str | None, Kind], list[Step]] = defaultdict(list)
        for step in steps:
            assigned = step.request.assignment
            alike[assigned.stream_id, assigned.provider, assigned.kind].append(step)
        leased: list[tuple[Step, Lease]] = []
        for choice, group in alike.items():
            leased += zip(group, self._lease(*choice, len(group)), strict=False)
        heads = batches.heads(self._tx, self._context.name, [lease for _, lease in leased])
        for step, lease in leased:
            self._begin_next(step, lease, heads[lease])

    def _lease(
        self, stream_id: int | None, provider: str | None, kind: Kind, count: int
    ) -> list[Lease]:
        tx, profile, seconds = self._tx, self._context.name, self._settings.lease_seconds
        if stream_id is not None:
            stream = streams.describe(tx, stream_id)
            has_room = stream and self._room(stream.provider, background=stream.background)
            lease = streams.acquire(tx, stream_id, profile, seconds) if has_room else None
            return [lease] if lease else []
        assert provider is not None
        count = min(count, self._room(provider, background=False))
        return streams.acquire_next(tx, profile, provider, kind, count, seconds) if count else []

    def _room(self, provider: str, *, background: bool) -> int:
        profile, bounds = self._context.name, self._context.limits(provider)
        if bounds or background:
            providers.lock(self._tx, profile, provider)
        return limits.room(self._tx, profile, provider, bounds, background=background)

    def _begin_next(self, step: Step, lease: Lease, head: Head) -> None:
        """Mark the batch at a stream's head as in flight, or else give the stream up."""
        tx, assigned = self._tx, step.request.assignment
        provider = self._context.usable_provider(lease.provider)
        sizes = (provider.batch_turns, provider.batch_chars) if provider else (1, 0)
        try:
            batch = batches.at_head(tx, lease, head, *sizes)
        except UnreadableJob as error:
            attempt = Attempt(stalls.UNREADABLE, str(error))
            step.failure = failures.hold(
                tx, self._settings, lease, assigned.task_id, error.job_id, attempt
            )
            return
        if batch and batch[0].in_flight:
            self._fail(step, lease, batch, Unknown("its worker stopped in the middle of the call"))
        elif not batch or batch[0].kind is not assigned.kind or not step.request.goes_on:
            self._announce(step, lease, self._release(lease, head))
        elif (wait := self._admit(lease, head)) is None:
            self._release(lease, head)
            step.refused = True
        else:
            jobs.begin(tx, lease, batches.ids(batch), batch[0].batch_key)
            step.lease, step.batch, step.wait = lease, batch, wait

    def _admit(self, lease: Lease, head: Head) -> float | None:
        """Return the seconds until a call may be made, or None if it may not."""
        tx, key = self._tx, (lease.profile, lease.provider)
        health = self._health.get(lease.provider, head.health)
        if health.paused:
            return None
        wait = limits.reserve_slot(tx, *key, self._context.limits(lease.provider))
        if wait is None or health.breaker is Breaker.CLOSED:
            return wait
        return wait if providers.take_probe(tx, *key, self._settings.lease_seconds) else None

    def _complete(
        self, step: Step, lease: Lease, batch: list[Delivery], receipt: Receipt, head: Head
    ) -> None:
        tx, first, key = self._tx, batch[0], (lease.profile, lease.provider)
        provider = self._context.usable_provider(lease.provider)
        step.outdated_for = invalidation.after_delivery(tx, lease, provider, first, receipt)
        jobs.complete(tx, lease, batches.ids(batch), receipt.ref, receipt.result)
        if head.unsettled < len(batch):  # some were forgotten on the way; their erasure must know
            erasures.settle(tx, lease.stream_id, first.batch_key, receipt.ref)
        if first.kind is Kind.TOOL:  # only the provider knows what later calls do to this memory
            passages.remove_event(tx, first.event_id)
        if erasures.in_payload(first.payload):
            erasures.anonymize(tx, first.event_id)
        before = self._health.get(lease.provider, head.health)
        if not receipt.contacted:
            if before.breaker is not Breaker.CLOSED:
                providers.return_probe(tx, *key)
        elif first.failures or before.succeeded_at.get(first.kind) != tx.now:
            self._health[lease.provider] = providers.record_success(
                tx, *key, before, first.kind, recovered=first.failures > 0
            )
            if before.breaker is not Breaker.CLOSED:
                streams.retry_now(tx, lease.profile)

    def _snooze(self, lease: Lease, batch: list[Delivery], unfinished: Unfinished) -> None:
        jobs.snooze(self._tx, lease, batches.ids(batch), unfinished.trouble)
        providers.return_probe(self._tx, lease.profile, lease.provider)
        wait = unfinished.poll_after
        streams.postpone(self._tx, lease, wait, at_least=0, retries=0, task_id=None)

    def _fail(self, step: Step, lease: Lease, batch: list[Delivery], error: ProviderError) -> None:
        tx, provider = self._tx, self._context.usable_provider(lease.provider)
        reads_back = provider is None or provider.guarantee is Guarantee.READ_BACK
        settle_seconds = self._settings.settle_seconds if reads_back else 0
        task_id = step.request.assignment.task_id
        step.failure, goes_on = failures.fail(tx, lease, task_id, batch, error, settle_seconds)
        self._health[lease.provider] = providers.health(tx, lease.profile, lease.provider)
        if goes_on:
            self._announce(step, lease, streams.release(tx, lease.stream_id, lease.provider))

    def _release(self, lease: Lease, head: Head) -> ReadyStream | None:
        kind, failed = (head.job.kind, head.job.failures) if head.job else (None, 0)
        return streams.release_with_commit(self._tx, lease, kind, failed)

    def _announce(self, step: Step, lease: Lease, more: ReadyStream | None) -> None:
        # Where room is scarce, schedulers give it to the longest waiting.
        if more and not (lease.background or self._context.limits(lease.provider)):
            step.more.append(more)
