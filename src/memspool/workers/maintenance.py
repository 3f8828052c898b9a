"""A worker's periodic writes to a journal."""

import time

from memspool.journal.queue import requests, stalls, streams, workers
from memspool.journal.records import copies, events
from memspool.journal.search import recall_state
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.periodic_task import PeriodicTask

_CLAIM_SECONDS = 1
_CLEANUP_SECONDS = 3600


class Maintenance:
    """Renews one profile's leases, records the heartbeat, and deletes expired rows."""

    def __init__(
        self, context: ProfileContext, worker_id: str, dispatcher: WorkerDispatcher
    ) -> None:
        self.scheduler: PeriodicTask | None = None
        self._reopenings = context.database.reopenings
        self._context = context
        self._worker_id = worker_id
        self._dispatcher = dispatcher
        self._next_beat = self._next_renewal = self._next_claim = self._next_cleanup = 0.0

    def tick(self) -> None:
        """Run each step whose interval has passed."""
        context, now = self._context, time.monotonic()
        if now >= self._next_renewal and (leases := context.leases.copy()):
            seconds = context.profile.settings.lease_seconds
            self._next_renewal = now + seconds / 4
            with context.database.write(durable=False) as tx:
                for lease in leases:
                    streams.renew(tx, lease, seconds)
        if now >= self._next_beat:
            self._next_beat = now + workers.HEARTBEAT_SECONDS
            with context.database.write(durable=False) as tx:
                workers.beat(tx, self._worker_id, context.name, now - self._dispatcher.active_at)
                scheduling = self.scheduler.fault if self.scheduler else None
                if fault := scheduling or self._dispatcher.fault(context.route):
                    stalls.record_fault(tx, context.name, fault)
                requests.expire(tx, context.name)
                context.cache.expire(tx)
        if (reopenings := context.database.reopenings) != self._reopenings:
            self._invalidate_recall()
            self._reopenings, self._next_beat = reopenings, now
        if now >= self._next_claim:
            self._next_claim = now + _CLAIM_SECONDS
            context.keep_stores()
        if now >= self._next_cleanup:
            self._next_cleanup = now + _CLEANUP_SECONDS
            with context.database.write(durable=False) as tx:
                recall_state.expire_notes(tx, context.name)
                copies.drop_unused(tx, context.name)
                events.expire_write_ids(tx, context.name)

    def _invalidate_recall(self) -> None:
        """Drop the cached answers and copies after a restore, as they are of another history."""
        context = self._context
        with context.database.write() as tx:
            recall_state.invalidate(tx, context.name, context.profile.settings.provider)
            copies.drop_all(tx, context.name)
        context.cache.purge()

    def leave(self) -> None:
        """Remove the heartbeat and give up the leases, so that no worker has to wait for them."""
        with self._context.database.write(durable=False, timeout=1) as tx:
            for lease in self._context.leases.copy():
                streams.abandon(tx, lease)
            workers.leave(tx, self._worker_id, self._context.name)
