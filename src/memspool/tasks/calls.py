"""Hands a batch to an adapter. This is the outer edge, where any exception becomes an outcome."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memspool import tracing
from memspool.errors import InvalidInput, JournalError, describe
from memspool.events import Forget, Kind, Mirror, Origin, Turn
from memspool.journal import Transaction
from memspool.journal.queue import batches, jobs, streams
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Lease
from memspool.journal.queue.streams import LeaseLost
from memspool.journal.records import audiences, entries, erasures, events, versions
from memspool.providers.contract import Adapter, Job, Provider, once
from memspool.providers.outcomes import ProviderError, Receipt, Rejected, Unfinished, Unknown
from memspool.tasks.context import ProfileContext

log = logging.getLogger(__name__)

_REMOVED = "removed from its former place"


@dataclass(frozen=True)
class _JournalSteps:
    """A job's `Steps`, kept in the journal. A `prefix` keeps a second call's steps apart."""

    context: ProfileContext
    lease: Lease
    delivery: Delivery
    prefix: str = ""

    def get(self, name: str) -> Any:
        return self.delivery.steps.get(self.prefix + name)

    def record(self, name: str, value: Any) -> None:
        self.delivery.steps[self.prefix + name] = value
        if not self.context.record(self._save):
            raise Unknown("a write was stopped half-way, as it has been forgotten", running=False)

    def _save(self, tx: Transaction) -> bool:
        streams.fence(tx, self.lease, self.context.profile.settings.lease_seconds)
        if jobs.record_steps(tx, self.lease, self.delivery.id, self.delivery.steps):
            return True
        erasures.amend(tx, self.lease.stream_id, self.delivery.batch_key, steps=self.delivery.steps)
        return False


def send(
    context: ProfileContext, lease: Lease, batch: Sequence[Delivery]
) -> Receipt | ProviderError:
    """Call the adapter with a batch, and return its receipt or the error."""
    try:
        with context.adapter(lease.provider) as adapter:
            if _needs_scope(batch[0]):
                batch = context.record(partial(_scoped, context, lease, batch), "records")
            calls = [_job(context, lease, item) for item in batch]
            about = batch[0].kind.value, lease.profile, lease.provider
            with tracing.delivery(*about, batches.ids(batch), (each.trace for each in batch)):
                if forget := erasures.in_payload(batch[0].payload):
                    return _erase(context, lease, adapter, replace(calls[0], payload=forget))
                return _dispatch(context, lease, adapter, batch[0], calls)
    except (LeaseLost, JournalError):
        raise
    except ProviderError as error:
        if error.detail and context.record(lambda tx: erasures.overtook(tx, batches.ids(batch))):
            error.detail = None  # it may quote what has been forgotten
        return error
    except InvalidInput as error:
        return Rejected(str(error))
    except Exception as error:  # noqa: BLE001
        log.error("The %s adapter failed: %s", lease.provider, describe(error))
        return Unknown(f"the {lease.provider} adapter failed: {describe(error)}", running=False)


def _needs_scope(first: Delivery) -> bool:
    """Say whether the job came from an earlier release's gateway, and is wholly unsent."""
    names_earlier_write = first.kind is Kind.TOOL and first.retracts
    begun = first.in_doubt or first.steps
    return audiences.is_unscoped_gateway(first.origin) and not (begun or names_earlier_write)


def _scoped(
    context: ProfileContext, lease: Lease, batch: Sequence[Delivery], tx: Transaction
) -> list[Delivery]:
    """Give a batch its group and platform. A shared store stays shared, as it was then."""
    streams.fence(tx, lease, context.profile.settings.lease_seconds)
    scope = partial(audiences.scope_stored, tx, provider=lease.provider, isolate_users=False)
    return [replace(each, origin=scope(each.event_id, each.origin)) for each in batch]


def _dispatch(
    context: ProfileContext, lease: Lease, adapter: Adapter, first: Delivery, calls: list[Job[Any]]
) -> Receipt:
    match first.kind:
        case Kind.TURN:
            return adapter.sync_turns(calls)
        case Kind.END:
            return adapter.session_end(calls[0])
        case Kind.PRE_COMPRESS:
            return adapter.pre_compress(calls[0])
        case Kind.MIRROR:
            return _mirror(context, lease, adapter, first, calls[0])
        case _:
            receipt = adapter.write_tool(calls[0])
            if first.retracts and not versions.is_refusal(receipt.result or {}):
                context.record(partial(_link_tool_write, context, lease, first), "records")
            return receipt


def _erase(context: ProfileContext, lease: Lease, adapter: Adapter, job: Job[Forget]) -> Receipt:
    """Delete what was forgotten, and send again what went with it and should stay.

    The result has, under `kept`, each reason for not deleting and the writes that it covers.
    """
    with context.database.read() as tx:
        forget = erasures.with_receipts(tx, lease.stream_id, job.payload)
    # A write that had no receipt may still be on its way in, and would land after the delete.
    if any(write.in_doubt for write in forget.writes):
        since = once(job.steps, "in doubt since", lambda: tx.now)
        if (left := since + context.profile.settings.settle_seconds - tx.now) > 0:
            raise Unfinished(left)
    kept = adapter.forget(replace(job, payload=forget))
    deleted = [write for write in forget.writes if write.key not in kept]
    with context.database.write() as tx:
        streams.fence(tx, lease, context.profile.settings.lease_seconds)
        erasures.resend(tx, lease, deleted)
    reasons = Counter(dict.fromkeys(kept.values(), 0))
    reasons.update(reason for key, reason in kept.items() if key)
    return Receipt(result={"kept": dict(reasons)}, contacted=bool(forget.writes))


def _mirror(
    context: ProfileContext, lease: Lease, adapter: Adapter, delivery: Delivery, job: Job[Mirror]
) -> Receipt:
    """Send a change to an entry, whose earlier version the provider may keep for another audience.

    An entry may be added in a private chat and replaced in a group, or have been shared before its
    user was isolated. The old version is then removed where it is, and the new one added.
    """
    earlier = _at_provider(context, lease, _earlier_origin(context, lease, delivery))
    provider, change = context.provider(lease.provider), job.payload
    if change.action == "add" or _place(provider, earlier) == _place(provider, job.origin):
        return adapter.mirror(job)
    if change.action == "remove":
        return adapter.mirror(replace(job, origin=earlier))
    if not job.steps.get(_REMOVED):
        key = str(uuid.uuid5(uuid.NAMESPACE_OID, job.key))
        steps = _JournalSteps(context, lease, delivery, "removal ")
        removal = replace(change, action="remove", text="")
        adapter.mirror(replace(job, key=key, origin=earlier, payload=removal, steps=steps))
        job.steps.record(_REMOVED, True)
    return adapter.mirror(replace(job, payload=Mirror("add", change.target, change.text), ref=None))


def _place(provider: Provider, origin: Origin) -> tuple[str | None, bool]:
    """Return what chooses the place of a memory: its user, and whether it has a private one."""
    return origin.user_id, provider.shared_by_default and not provider.is_shared_for(origin)


def _link_tool_write(
    context: ProfileContext, lease: Lease, write: Delivery, tx: Transaction
) -> None:
    streams.fence(tx, lease, context.profile.settings.lease_seconds)
    entries.link_tool_write(tx, lease, write.event_id)


def _earlier_origin(context: ProfileContext, lease: Lease, change: Delivery) -> Origin:
    """Find the origin of the entry's version that the provider holds."""
    with _reading(context, lease) as tx:
        sent = entries.last_sent_origin(tx, lease, change.subject)
    # Under Hermes, an entry that Memspool never sent is where the stock adapter put it.
    return sent or (audiences.unscoped(change.origin) if change.origin.gateway else change.origin)


def _at_provider(context: ProfileContext, lease: Lease, origin: Origin) -> Origin:
    return audiences.at_provider(context.database, context.name, lease.provider, origin)


def _job(context: ProfileContext, lease: Lease, delivery: Delivery) -> Job[Any]:
    ref = None
    if delivery.subject:
        with _reading(context, lease) as tx:
            ref = batches.last_ref(tx, lease, delivery.subject)
    return Job(
        key=delivery.uid,
        batch_key=delivery.batch_key,
        origin=_at_provider(context, lease, delivery.origin),
        created_at=delivery.created_at,
        payload=delivery.payload,
        steps=_JournalSteps(context, lease, delivery),
        in_doubt=delivery.in_doubt,
        subject=delivery.subject,
        ref=ref,
        history=partial(_history, context, lease, delivery, delivery.kind, delivery.kind),
        recent=partial(_history, context, lease, delivery, Kind.END, Kind.PRE_COMPRESS),
    )


@contextmanager
def _reading(context: ProfileContext, lease: Lease) -> Iterator[Transaction]:
    """Read under the lease. In a restored journal, the job's row ids may be another user's."""
    with context.database.read() as tx:
        if not streams.is_held_by(tx, lease):
            raise LeaseLost
        yield tx


def _history(
    context: ProfileContext, lease: Lease, delivery: Delivery, kind: Kind, other: Kind
) -> list[Turn]:
    with _reading(context, lease) as tx:
        return events.turns_before(tx, delivery.event_id, delivery.session_id, kind, other)
