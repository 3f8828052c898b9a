"""Brings the cached answers and the copies in line with a write that the provider has taken."""

from memspool.events import Kind, Mirror
from memspool.journal import Transaction
from memspool.journal.queue import batches
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Lease
from memspool.journal.records import copies, entries, erasures, events, versions
from memspool.journal.records.copies import Pace
from memspool.journal.search import passages, recall_state
from memspool.providers.contract import Memory, Provider
from memspool.providers.outcomes import Receipt
from memspool.tasks.listing import as_copied
from memspool.text.terms import terms


def after_delivery(
    tx: Transaction, lease: Lease, provider: Provider | None, job: Delivery, receipt: Receipt
) -> str | None:
    """Invalidate what a write outdates, while its job is still pending and its note indexed.

    Return the user whose recall it changes, or None for everybody.
    """
    key = lease.profile, lease.provider
    everyone = provider is None or _reaches_everyone(tx, lease, provider, job)
    user = None if everyone else job.origin.user
    if job.retracts:
        recall_state.invalidate(tx, *key, user)
    if not (provider and provider.lists and (receipt.contacted or job.retracts)):
        return user
    pace = Pace.of(local=provider.local)
    copies.note_change(tx, *key, job.origin.user, pace, for_all=everyone)
    if versions.is_refusal(receipt.result or {}) or erasures.in_payload(job.payload):
        return user
    ref = receipt.ref
    if job.retracts and (gone := events.retraction_of(tx, job.id)):
        ref = gone.ref or ref
        refs = [gone.ref] if gone.ref else _refs_of_entry(tx, lease, job)
        copies.retract(tx, *key, user, refs, " ".join(terms(gone.text or "")))
    if job.kind is Kind.TOOL and (note := passages.note_of(tx, job.event_id)):
        copies.expect(tx, *key, job.origin, as_copied(Memory(note, ref, updated_at=tx.now)), pace)
    return user


def _reaches_everyone(tx: Transaction, lease: Lease, provider: Provider, job: Delivery) -> bool:
    """Say whether other users may see the change. An isolated user may change a shared memory."""
    if provider.is_shared_for(job.origin) or erasures.in_payload(job.payload):
        return True
    if not (job.retracts and provider.shared_by_default):
        return False
    earlier = isinstance(job.payload, Mirror) and entries.last_sent_origin(tx, lease, job.subject)
    return not (earlier and earlier.isolated)


def _refs_of_entry(tx: Transaction, lease: Lease, job: Delivery) -> list[str]:
    return (batches.last_ref(tx, lease, job.subject or "") or "").split()
