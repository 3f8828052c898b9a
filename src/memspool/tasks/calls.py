"""Hands a batch to an adapter. This is the outer edge, where any exception becomes an outcome."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memspool.errors import InvalidInput, JournalError, describe
from memspool.events import Kind, Origin, Turn
from memspool.journal import Transaction
from memspool.journal.queue import batches, jobs, streams
from memspool.journal.queue.batches import Delivery
from memspool.journal.queue.jobs import Lease
from memspool.journal.queue.streams import LeaseLost
from memspool.journal.records import audiences, entries, erasures, events, versions
from memspool.providers.contract import Adapter, Job
from memspool.providers.outcomes import ProviderError, Receipt, Rejected, Unknown
from memspool.tasks import erasure, mirroring
from memspool.tasks.context import ProfileContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _JournalSteps:
    context: ProfileContext
    lease: Lease
    delivery: Delivery

    def get(self, name: str) -> Any:
        return self.delivery.steps.get(name)

    def record(self, name: str, value: Any) -> None:
        self.delivery.steps[name] = value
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
    try:
        with context.adapter(lease.provider) as adapter:
            if _needs_scope(batch[0]):
                batch = context.record(partial(_scoped, context, lease, batch))
            calls = [_job(context, lease, item) for item in batch]
            if forget := erasures.in_payload(batch[0].payload):
                return erasure.carry_out(context, lease, adapter, replace(calls[0], payload=forget))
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
    """Say whether an earlier release accepted it from a gateway, and none of it has been sent."""
    names_earlier_write = first.kind is Kind.TOOL and first.retracts
    begun = first.in_doubt or first.steps
    return audiences.is_unscoped_gateway(first.origin) and not (begun or names_earlier_write)


def _scoped(
    context: ProfileContext, lease: Lease, batch: Sequence[Delivery], tx: Transaction
) -> list[Delivery]:
    """Keep its group and platform apart. A shared store stays shared, as when it was accepted."""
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
            earlier = _at_provider(context, lease, _earlier_origin(context, lease, first))
            return mirroring.mirror(context.provider(lease.provider), adapter, calls[0], earlier)
        case _:
            receipt = adapter.write_tool(calls[0])
            if first.retracts and not versions.is_refusal(receipt.result or {}):
                context.record(partial(_link_tool_write, context, lease, first))
            return receipt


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
