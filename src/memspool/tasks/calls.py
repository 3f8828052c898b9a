"""Hands a batch to an adapter. This is the outer edge, where any exception becomes an outcome."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memspool.errors import InvalidInput, JournalError, describe
from memspool.events import Kind, Turn
from memspool.journal import Transaction, deliveries, erasures, events, streams
from memspool.journal.deliveries import Delivery
from memspool.journal.streams import Lease, LeaseLost
from memspool.providers.contract import Adapter, Job
from memspool.providers.outcomes import ProviderError, Receipt, Rejected, Unknown
from memspool.tasks import erasure
from memspool.tasks.site import Site

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _JournalSteps:
    site: Site
    lease: Lease
    delivery: Delivery

    def get(self, name: str) -> Any:
        return self.delivery.steps.get(name)

    def record(self, name: str, value: Any) -> None:
        self.delivery.steps[name] = value
        if not self.site.record(self._save):
            raise Unknown("a write was stopped half-way, as it has been forgotten", running=False)

    def _save(self, tx: Transaction) -> bool:
        streams.fence(tx, self.lease, self.site.profile.settings.lease_seconds)
        deliveries.record_steps(tx, self.delivery, self.delivery.steps)
        if not erasures.overtook(tx, [self.delivery.id]):
            return True
        erasures.amend(tx, self.lease.stream_id, self.delivery.batch_key, steps=self.delivery.steps)
        return False


def send(site: Site, lease: Lease, batch: Sequence[Delivery]) -> Receipt | ProviderError:
    try:
        with site.adapter(lease.provider) as adapter:
            jobs = [_job(site, lease, item) for item in batch]
            if forget := erasures.in_payload(batch[0].payload):
                return erasure.carry_out(site, lease, adapter, replace(jobs[0], payload=forget))
            return _dispatch(adapter, batch[0].kind, jobs)
    except (LeaseLost, JournalError):
        raise
    except ProviderError as error:
        if error.detail and site.record(lambda tx: erasures.overtook(tx, [d.id for d in batch])):
            error.detail = None  # it may quote what has been forgotten
        return error
    except InvalidInput as error:
        return Rejected(str(error))
    except Exception as error:  # noqa: BLE001
        log.error("The %s adapter failed: %s", lease.provider, describe(error))
        return Unknown(f"the {lease.provider} adapter failed: {describe(error)}", running=False)


def _dispatch(adapter: Adapter, kind: Kind, jobs: list[Job[Any]]) -> Receipt:
    match kind:
        case Kind.TURN:
            return adapter.sync_turns(jobs)
        case Kind.END:
            return adapter.session_end(jobs[0])
        case Kind.PRE_COMPRESS:
            return adapter.pre_compress(jobs[0])
        case Kind.MIRROR:
            return adapter.mirror(jobs[0])
        case _:
            return adapter.write_tool(jobs[0])


def _job(site: Site, lease: Lease, delivery: Delivery) -> Job[Any]:
    ref = None
    if delivery.subject:
        with site.database.read() as tx:
            ref = deliveries.last_ref(tx, lease, delivery.subject)
    return Job(
        key=delivery.uid,
        batch_key=delivery.batch_key,
        origin=delivery.origin,
        created_at=delivery.created_at,
        payload=delivery.payload,
        steps=_JournalSteps(site, lease, delivery),
        in_doubt=delivery.in_doubt,
        subject=delivery.subject,
        ref=ref,
        history=partial(_history, site, delivery, delivery.kind, delivery.kind),
        recent=partial(_history, site, delivery, Kind.END, Kind.PRE_COMPRESS),
    )


def _history(site: Site, delivery: Delivery, kind: Kind, other: Kind) -> list[Turn]:
    with site.database.read() as tx:
        return events.turns_before(tx, delivery.event_id, delivery.session_id, kind, other)
