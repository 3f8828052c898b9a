"""A worker's regular duties to one journal: its leases, its heartbeat, and expired rows."""

import time

from memspool.journal import cache
from memspool.journal.queue import notes, providers, requests, stalls, streams, workers
from memspool.journal.records import applied_writes
from memspool.journal.search import passages
from memspool.tasks.context import Site
from memspool.workers.dispatcher import WorkerBell
from memspool.workers.duty import Duty

_CLAIM_SECONDS = 1
_TIDY_SECONDS = 3600


class Upkeep:
    def __init__(self, site: Site, worker_id: str, bell: WorkerBell) -> None:
        self.sweeper: Duty | None = None
        self._reopenings = site.database.reopenings
        self._site = site
        self._worker_id = worker_id
        self._bell = bell
        self._next_beat = self._next_renewal = self._next_claim = self._next_tidying = 0.0

    def tick(self) -> None:
        site, now = self._site, time.monotonic()
        if now >= self._next_renewal and (leases := site.leases.copy()):
            seconds = site.profile.settings.lease_seconds
            self._next_renewal = now + seconds / 4
            with site.database.write(durable=False) as tx:
                for lease in leases:
                    streams.renew(tx, lease, seconds)
        if now >= self._next_beat:
            self._next_beat = now + workers.HEARTBEAT_SECONDS
            with site.database.write(durable=False) as tx:
                workers.beat(tx, self._worker_id, site.name, now - self._bell.active_at)
                sweeping = self.sweeper.fault if self.sweeper else None
                if fault := sweeping or self._bell.fault(site.route):
                    stalls.record_fault(tx, site.name, fault)
                requests.expire(tx, site.name)
                cache.expire(tx, site.name)
                passages.fill_audiences(tx, site.name)
        if (reopenings := site.database.reopenings) != self._reopenings:
            self._forget_recall()
            self._reopenings, self._next_beat = reopenings, now
        if now >= self._next_claim:
            self._next_claim = now + _CLAIM_SECONDS
            site.keep_stores()
        if now >= self._next_tidying:
            self._next_tidying = now + _TIDY_SECONDS
            with site.database.write(durable=False) as tx:
                notes.expire(tx, site.name)
                applied_writes.expire(tx, site.name)

    def _forget_recall(self) -> None:
        """The journal was restored, and the cached answers belong to the history that is gone."""
        site = self._site
        with site.database.write() as tx:
            providers.expire_recall(tx, site.name, site.profile.settings.provider)
        site.cache.purge()

    def leave(self) -> None:
        """A lease still in hand ends now, so that no worker has to wait for it."""
        with self._site.database.write(durable=False, patience=1) as tx:
            for lease in self._site.leases.copy():
                streams.abandon(tx, lease)
            workers.leave(tx, self._worker_id, self._site.name)
