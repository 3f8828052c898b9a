"""Has an adapter delete what was forgotten, and sends again what went with it and should stay."""

from collections import Counter
from dataclasses import replace

from memspool.events import Forget
from memspool.journal.queue import streams
from memspool.journal.queue.jobs import Lease
from memspool.journal.records import erasures
from memspool.providers.contract import Adapter, Job, once
from memspool.providers.outcomes import Receipt, Unfinished
from memspool.tasks.context import ProfileContext


def carry_out(context: ProfileContext, lease: Lease, adapter: Adapter, job: Job[Forget]) -> Receipt:
    """The result has, under `kept`, each reason for not deleting and the writes that it covers."""
    with context.database.read() as tx:
        forget = erasures.with_receipts(tx, lease.stream_id, job.payload)
        now = tx.now
    if any(write.in_doubt for write in forget.writes):
        _let_settle(job, now, context.profile.settings.settle_seconds)
    kept = adapter.forget(replace(job, payload=forget))
    deleted = [write for write in forget.writes if write.key not in kept]
    with context.database.write() as tx:
        streams.fence(tx, lease, context.profile.settings.lease_seconds)
        erasures.resend(tx, lease, deleted)
    reasons = Counter(dict.fromkeys(kept.values(), 0))
    reasons.update(reason for key, reason in kept.items() if key)
    return Receipt(result={"kept": dict(reasons)}, contacted=bool(forget.writes))


def _let_settle(job: Job[Forget], now: float, seconds: float) -> None:
    """A write that had no receipt may still be on its way in, and would land after the delete."""
    if (left := once(job.steps, "in doubt since", lambda: now) + seconds - now) > 0:
        raise Unfinished(left)
