"""A worker's periodic writes for one profile."""

import time

from memspool.journal.queue import requests, stalls, streams, workers
from memspool.journal.records import copies, inbox
from memspool.journal.search import mentions, recall_state
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.periodic_task import Health

_CLEANUP_SECONDS = 3600


class Maintenance:
    """Renews one profile's leases, records its faults, and deletes its expired rows."""

    def __init__(
        self, context: ProfileContext, worker_id: str, dispatcher: WorkerDispatcher
    ) -> None:
        self.watched: list[Health] = []
        """The work whose faults `status` is to show, beside those of tasks."""
        self.store: tuple[str, str, str] | None = None
        """The profile, provider and disk of a fleet's local store, if this worker owns it."""
        self._reopenings = context.database.reopenings
        self._context = context
        self._worker_id = worker_id
        self._dispatcher = dispatcher
        self._next_report = self._next_renewal = self._next_cleanup = 0.0

    def tick(self) -> None:
        """Run each step that is due. While all is well, that writes only once an hour."""
        context, now = self._context, time.monotonic()
        faults = [*(each.fault for each in self.watched), self._dispatcher.fault(context.route)]
        if now >= self._next_report and (fault := next(filter(None, faults), None)):
            self._next_report = now + workers.HEARTBEAT_SECONDS
            with context.database.write(lock="rows", durable=False) as tx:
                stalls.record_fault(tx, context.name, fault)
        if (reopenings := context.database.reopenings) != self._reopenings:
            self._invalidate_recall()
            self._reopenings = reopenings
        if now >= self._next_cleanup:
            self._next_cleanup = now + _CLEANUP_SECONDS
            with context.database.write(lock="records", durable=False) as tx:
                mentions.expire(tx)
                context.cache.expire(tx)
                recall_state.expire_notes(tx, context.name)
                copies.drop_unused(tx, context.name)
                inbox.expire_write_ids(tx, context.name)

    def keep_stores(self) -> None:
        """Take the local store if it is free. While it is ours, the heartbeat renews the claim."""
        context, name = self._context, self._context.profile.settings.provider
        context.keep_stores()
        provider = context.usable_provider(name)
        if not (context.database.shared and context.listens and provider and provider.local):
            self.store = None
        elif not self.store or self.store[1] != name:
            with context.database.read() as tx:
                owner = workers.store_owner(tx, context.name, name)
            self.store = (context.name, name, owner.disk) if owner else None

    def renew_leases(self) -> None:
        """Extend the leases in hand, if a quarter of their time has passed."""
        context, now = self._context, time.monotonic()
        if now >= self._next_renewal and (leases := context.leases.copy()):
            seconds = context.profile.settings.lease_seconds
            self._next_renewal = now + seconds / 4
            with context.database.write(lock="rows", durable=False) as tx:
                streams.renew_all(tx, leases, seconds)

    def expire_requests(self) -> None:
        """Delete the requests that have outlived their lifetime."""
        with self._context.database.write(lock="rows", durable=False) as tx:
            requests.expire(tx, self._context.name)

    def leave(self) -> None:
        """Give up the leases and remove the heartbeat, so that no worker has to wait for them."""
        with self._context.database.write(lock="rows", durable=False, timeout=1) as tx:
            for lease in sorted(self._context.leases.copy(), key=lambda each: each.stream_id):
                streams.abandon(tx, lease)
            workers.leave(tx, self._worker_id, self._context.name)

    def _invalidate_recall(self) -> None:
        """Drop the cached answers and copies after a restore, as they are of another history."""
        context = self._context
        with context.database.write() as tx:
            recall_state.invalidate(tx, context.name, context.profile.settings.provider)
            copies.drop_all(tx, context.name)
        context.cache.purge()
